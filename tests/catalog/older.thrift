// The catalog as an older build knows it: an item has no labels.
namespace rs older

struct Item {
  1: required i64 id,
  2: required string name,
  3: required i64 version,
}

service Catalog {
  Item get_item(1: i64 id),
  void put_item(1: Item item),
}
