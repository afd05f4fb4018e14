//! The rule of a method that changes data.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Read, Scope, Target, TooManyScopes,
    template::{Tags, combine},
};
use crate::{
    Error,
    key::{ScopeId, Scopes},
    wire::{Path, Value},
};

/// What one method invalidates. It must name everything that the method changes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct WriteRule {
    pub(crate) tags: Vec<String>,
    pub(crate) methods: Vec<String>,
    pub(crate) keys: Vec<(String, Vec<(i16, String)>)>,
    pub(crate) scopes: Vec<Scope>,
    pub(crate) unwritten: Vec<i16>,
}

impl WriteRule {
    /// A rule that invalidates nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Invalidates the entries with this tag. Templates are those of
    /// [`ReadRule::tag`](crate::ReadRule::tag).
    pub fn tag(mut self, template: impl Into<String>) -> Self {
        self.tags.push(template.into());
        self
    }

    /// Invalidates every entry of a method that this policy caches.
    pub fn method(mut self, method: impl Into<String>) -> Self {
        self.methods.push(method.into());
        self
    }

    /// Invalidates one call of a method that this policy caches, whatever its headers.
    ///
    /// `args` gives each of that call's arguments as its field id and the path to its value in
    /// this call's arguments: `key("get_item", [(1, "1.1")])`. The types must be the same.
    /// Calls that have further arguments are invalidated too.
    pub fn key<P: Into<String>>(
        mut self,
        method: impl Into<String>,
        args: impl IntoIterator<Item = (i16, P)>,
    ) -> Self {
        let args = args.into_iter().map(|(id, path)| (id, path.into())).collect();
        self.keys.push((method.into(), args));
        self
    }

    /// Invalidates a fixed scope, such as a whole service or a method of another one.
    pub fn scope(mut self, scope: Scope) -> Self {
        self.scopes.push(scope);
        self
    }

    /// Says that the declared exception with this field id means that nothing was written.
    /// After any other failure the commit may still be on its way, so what the write names is
    /// not cached for a few seconds.
    pub fn unwritten_on(mut self, field_id: i16) -> Self {
        self.unwritten.push(field_id);
        self
    }
}

/// A checked [`WriteRule`].
pub(crate) struct Write {
    pub rule: WriteRule,
    pub tags: Tags,
    /// The scopes that do not depend on the call.
    pub fixed: Vec<Scope>,
    keys: Vec<KeyTemplate>,
}

struct KeyTemplate {
    read: Arc<Read>,
    args: BTreeMap<i16, Path>,
}

impl Write {
    pub(super) fn new(
        service: &str,
        mut rule: WriteRule,
        reads: &BTreeMap<String, Arc<Read>>,
    ) -> Result<Self, Error> {
        let cached = |method: &String| {
            reads.get(method).ok_or_else(|| {
                Error::setting(format!(
                    "it invalidates {method:?}, which the policy does not cache"
                ))
            })
        };
        rule.tags.sort();
        rule.keys.sort();
        rule.unwritten.sort_unstable();
        let mut fixed = rule.scopes.clone();
        for method in &rule.methods {
            fixed.push(Scope::method(service, cached(method)?.method.as_str()));
        }
        fixed.sort_by_key(Scope::id);
        let mut keys = Vec::new();
        for (method, args) in &rule.keys {
            let args = args.iter().map(|(id, path)| Ok((*id, path.parse()?)));
            keys.push(KeyTemplate {
                read: cached(method)?.clone(),
                args: args.collect::<Result<_, Error>>()?,
            });
        }
        if fixed.is_empty() && keys.is_empty() && rule.tags.is_empty() {
            return Err(Error::setting("the write rule invalidates nothing"));
        }
        Ok(Self { tags: Tags::parse(&rule.tags)?, fixed, keys, rule })
    }

    /// The scopes that are known before the handler runs.
    pub fn declared(&self, args: Value<'_>) -> Result<Scopes, TooManyScopes> {
        let mut scopes: Scopes = self.fixed.iter().map(Scope::id).collect();
        for key in &self.keys {
            // A write that names too many keys still names their method.
            match key.scopes(args) {
                Ok(found) => scopes.extend(found),
                Err(TooManyScopes) => scopes.push(key.read.method_scope),
            }
        }
        self.tags.render(args, None, &mut scopes)?;
        Ok(scopes)
    }

    /// The scopes that can be invalidated whole, for the index and for rollouts.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.fixed.iter().map(Scope::target)
    }
}

impl KeyTemplate {
    fn scopes(&self, args: Value<'_>) -> Result<Vec<ScopeId>, TooManyScopes> {
        let mut calls = vec![Vec::new()];
        for (&id, path) in &self.args {
            let mut values = Vec::new();
            path.visit(args, &mut |value| values.push(value));
            calls = combine(&calls, &values, |value, call| {
                value.iter().for_each(|value| value.write_field(id, call));
            })?;
        }
        let scopes = calls.into_iter().map(|mut call| {
            call.push(0);
            self.read.key_scope(&call)
        });
        Ok(scopes.collect())
    }
}
