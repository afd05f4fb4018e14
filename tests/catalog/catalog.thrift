namespace rs catalog

struct Item {
  1: required i64 id,
  2: required string name,
  3: required i64 version,
  4: optional list<string> labels,
}

struct Query {
  1: required string text,
  2: optional map<string, string> filters,
  3: optional string request_id,
}

struct Listing {
  1: required Item item (pilota.rust_wrapper_arc = "true"),
}

exception NotFound { 1: required i64 id }
exception Rejected { 1: required string reason }

service Catalog {
  Item get_item(1: i64 id) throws (1: NotFound missing) (cache.ttl = "10m", cache.tags = "item:{id}"),
  Listing get_listing(1: i64 id) (cache.ttl = "10m", cache.tags = "item:{id}"),
  list<Item> search(1: Query query) (cache.ttl = "30s", cache.vary = "tenant"),
  void put_item(1: Item item) throws (1: Rejected rejected) (
    cache.invalidate_tags = "item:{item.id}",
    cache.invalidate_methods = "search"
  ),
  i64 count(),
  oneway void touch(1: i64 id),
}
