//! Tag templates, such as `item:{1.1}`.

use crate::{
    Error,
    key::{ScopeId, Scopes},
    limits::{MAX_TAG_BYTES, MAX_TAGS},
    wire::{Kind, Path, Value},
};

/// A call names more than [`MAX_TAGS`] scopes, or more than [`MAX_TAG_BYTES`] of them.
#[derive(Debug)]
pub(crate) struct TooManyScopes;

#[derive(Debug)]
pub(crate) struct Template {
    /// Each placeholder, behind the text that comes before it.
    slots: Vec<(String, Placeholder)>,
    tail: String,
}

#[derive(Debug)]
struct Placeholder {
    in_result: bool,
    path: Path,
    /// Stands in for a field that is not set.
    default: String,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let fault = |why: &str| Error::setting(format!("the tag {text:?} {why}"));
        if text.is_empty() {
            return Err(fault("is empty"));
        }
        let (mut slots, mut literal, mut rest) = (Vec::new(), String::new(), text);
        while let Some(at) = rest.find(['{', '}']) {
            literal.push_str(&rest[..at]);
            let (brace, after) = rest[at..].split_at(1);
            if let Some(after) = after.strip_prefix(brace) {
                literal.push_str(brace);
                rest = after;
            } else if let ("{", Some((inside, after))) = (brace, after.split_once('}')) {
                slots.push((std::mem::take(&mut literal), Placeholder::parse(inside)?));
                rest = after;
            } else {
                return Err(fault("has an unmatched brace; double it to mean a brace"));
            }
        }
        Ok(Self { slots, tail: literal + rest })
    }

    pub fn needs_result(&self) -> bool {
        self.slots.iter().any(|(_, placeholder)| placeholder.in_result)
    }

    /// The text that all this template's tags start with.
    pub fn stem(&self) -> &str {
        self.slots.first().map_or(&self.tail, |(literal, _)| literal)
    }

    /// Adds one tag for each combination of the placeholders' values. `result` is the method's
    /// result struct.
    pub fn render(
        &self,
        args: Value<'_>,
        result: Value<'_>,
        out: &mut Scopes,
    ) -> Result<(), TooManyScopes> {
        let mut tags = vec![Vec::new()];
        for (literal, placeholder) in &self.slots {
            let texts = placeholder.texts(if placeholder.in_result { result } else { args });
            tags = combine(&tags, &texts, |text, tag| {
                tag.extend_from_slice(literal.as_bytes());
                tag.extend_from_slice(text);
            })?;
        }
        out.extend(tags.into_iter().map(|mut tag| {
            tag.extend_from_slice(self.tail.as_bytes());
            ScopeId::tag(&tag)
        }));
        Ok(())
    }
}

/// Every start continued with every ending.
pub(super) fn combine<T>(
    starts: &[Vec<u8>],
    endings: &[T],
    append: impl Fn(&T, &mut Vec<u8>),
) -> Result<Vec<Vec<u8>>, TooManyScopes> {
    if starts.len().saturating_mul(endings.len()) > MAX_TAGS {
        return Err(TooManyScopes);
    }
    let pairs = starts.iter().flat_map(|start| endings.iter().map(move |ending| (start, ending)));
    let mut room = MAX_TAG_BYTES;
    let joined = pairs.map(|(start, ending)| {
        let mut bytes = start.clone();
        append(ending, &mut bytes);
        room = room.checked_sub(bytes.len()).ok_or(TooManyScopes)?;
        Ok(bytes)
    });
    joined.collect()
}

impl Placeholder {
    fn parse(text: &str) -> Result<Self, Error> {
        let (path, default) = text.split_once('|').unwrap_or((text, ""));
        // A return value is the field 0 of the result struct.
        let in_result = path
            .trim()
            .strip_prefix("result")
            .filter(|rest| rest.is_empty() || rest.starts_with('.'));
        Ok(Self {
            in_result: in_result.is_some(),
            path: in_result.map_or_else(|| path.parse(), |rest| format!("0{rest}").parse())?,
            default: default.to_owned(),
        })
    }

    /// The distinct values, as text. It stops collecting once there are too many.
    fn texts(&self, root: Value<'_>) -> Vec<Vec<u8>> {
        fn leaves(value: Value<'_>, found: &mut impl FnMut(Option<Value<'_>>)) {
            match value.kind() {
                Kind::List | Kind::Set | Kind::Map => {
                    value.elements().for_each(|element| leaves(element, found));
                }
                _ => found(Some(value)),
            }
        }
        let mut texts = std::collections::BTreeSet::new();
        let mut add = |value: Option<Value<'_>>| {
            if texts.len() <= MAX_TAGS {
                let mut text = Vec::new();
                match value {
                    Some(value) => value.write_text(&mut text),
                    None => text.extend_from_slice(self.default.as_bytes()),
                }
                texts.insert(text);
            }
        };
        self.path.visit(root, &mut |value| match value {
            Some(value) => leaves(value, &mut add),
            None => add(None),
        });
        texts.into_iter().collect()
    }
}

/// A rule's templates.
#[derive(Debug)]
pub(crate) struct Tags(pub Vec<Template>);

impl Tags {
    pub fn parse(texts: &[String]) -> Result<Self, Error> {
        texts.iter().map(|text| Template::parse(text)).collect::<Result<_, _>>().map(Self)
    }

    pub fn need_result(&self) -> bool {
        self.0.iter().any(Template::needs_result)
    }

    pub fn stems(&self) -> Vec<String> {
        self.0.iter().map(|template| template.stem().to_owned()).collect()
    }

    /// Adds the tags that name the result if it is given, and the others if it is not.
    pub fn render(
        &self,
        args: Value<'_>,
        result: Option<Value<'_>>,
        out: &mut Scopes,
    ) -> Result<(), TooManyScopes> {
        let due = self.0.iter().filter(|template| template.needs_result() == result.is_some());
        for template in due {
            template.render(args, result.unwrap_or(args), out)?;
        }
        Self::settle(out)
    }

    /// Drops repeats and enforces the limit.
    pub fn settle(scopes: &mut Scopes) -> Result<(), TooManyScopes> {
        scopes.sort_unstable();
        scopes.dedup();
        if scopes.len() > MAX_TAGS { Err(TooManyScopes) } else { Ok(()) }
    }
}
