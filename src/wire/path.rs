//! Paths of field ids, such as `1.2`: the field 2 of the argument 1.

use std::str::FromStr;

use super::{Kind, Value};
use crate::Error;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Path(pub Vec<i16>);

impl FromStr for Path {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let ids = text.split('.').map(|id| id.trim().parse()).collect::<Result<_, _>>();
        ids.map(Self).map_err(|_| {
            Error::setting(format!("{text:?} is not a path of Thrift field ids, such as \"1.2\""))
        })
    }
}

impl Path {
    /// Gives `found` each value at this path, or `None` where a field on the way is unset.
    /// A list or a set on the way leads to each element, and a map to each value.
    pub fn visit<'a>(&self, root: Value<'a>, found: &mut impl FnMut(Option<Value<'a>>)) {
        visit(&self.0, root, found);
    }

    /// Appends `value` without the fields that `paths` lead to through structs.
    pub fn omit(paths: &[&[i16]], value: Value<'_>, out: &mut Vec<u8>) {
        for (id, field) in value.fields() {
            let below = paths.iter().filter_map(|path| path.strip_prefix(&[id]));
            let below: smallvec::SmallVec<[_; 4]> = below.collect();
            if below.iter().any(|path| path.is_empty()) {
                continue;
            }
            if below.is_empty() || field.kind() != Kind::Struct {
                field.write_field(id, out);
            } else {
                Value::of_struct(&[]).write_field(id, out);
                Self::omit(&below, field, out);
            }
        }
        out.push(0);
    }
}

fn visit<'a>(ids: &[i16], value: Value<'a>, found: &mut impl FnMut(Option<Value<'a>>)) {
    let Some((&id, below)) = ids.split_first() else { return found(Some(value)) };
    if matches!(value.kind(), Kind::List | Kind::Set | Kind::Map) {
        return value.members().for_each(|(key, mapped)| visit(ids, mapped.unwrap_or(key), found));
    }
    // Decoders disagree about a repeated field, so every occurrence counts.
    let mut fields = value.fields().filter(|(field_id, _)| *field_id == id).peekable();
    if fields.peek().is_none() {
        found(None);
    }
    fields.for_each(|(_, field)| visit(below, field, found));
}
