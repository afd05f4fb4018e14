//! A policy as servers publish it, and where published policies disagree.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Read, Rules, Target, Write};
use crate::key::ScopeId;

/// The part of a policy that decides whether two servers can share entries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub service: String,
    /// Its writes do not wait for readers.
    pub eventual: bool,
    /// Its writes do not even wait for the ledger.
    pub shadow: bool,
    /// Its results may inherit scopes, and no shared entry can tell a client of them.
    pub nests: bool,
    pub retention_ms: u64,
    pub reads: BTreeMap<String, ReadTerms>,
    writes: BTreeMap<String, WriteTerms>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReadTerms {
    /// Only ever compared.
    rule: serde_json::Value,
    shadow: bool,
    tag_stems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct WriteTerms {
    /// Only ever compared.
    rule: serde_json::Value,
    targets: Vec<Target>,
    tag_stems: Vec<String>,
}

fn ms(span: Duration) -> u64 {
    span.as_millis() as u64
}

impl Terms {
    pub fn of(rules: &Rules, eventual: bool) -> Self {
        let read = |(method, read): (&String, &std::sync::Arc<Read>)| {
            (method.clone(), ReadTerms::of(read, &rules.ignored_headers))
        };
        let write = |(method, write): (&String, &std::sync::Arc<Write>)| {
            (method.clone(), WriteTerms::of(&rules.service, write))
        };
        Self {
            service: rules.service.clone(),
            eventual,
            shadow: rules.shadow,
            nests: false,
            retention_ms: rules.reads.values().map(|read| ms(read.retention())).max().unwrap_or(0),
            reads: rules.reads.iter().map(read).collect(),
            writes: rules.writes.iter().map(write).collect(),
        }
    }

    pub fn nesting(&self) -> Self {
        Self { nests: true, ..self.clone() }
    }

    pub fn method_scopes(&self) -> impl Iterator<Item = ScopeId> {
        self.reads.keys().map(|method| ScopeId::method(&self.service, method))
    }

    /// The methods that cannot be cached safely while all these policies take calls.
    pub fn contested(policies: &[&Self]) -> BTreeSet<ScopeId> {
        let mut contested = BTreeSet::new();
        let mut unreliable = Vec::new();
        for one in policies {
            // Another version of the service shows any rule that this one lacks on its own turn.
            let rivals = || policies.iter().filter(|other| other.service == one.service);
            for (method, read) in &one.reads {
                if rivals().any(|other| other.reads.get(method) != Some(read)) {
                    contested.insert(ScopeId::method(&one.service, method));
                }
            }
            for (method, write) in &one.writes {
                let differs = rivals().any(|other| other.writes.get(method) != Some(write));
                if differs || one.shadow {
                    unreliable.push((write, differs));
                }
            }
        }
        for policy in policies {
            for (method, read) in &policy.reads {
                let endangers = |(write, differs): &(&WriteTerms, bool)| {
                    (*differs || !read.shadow) && write.reaches(&policy.service, method, read)
                };
                if unreliable.iter().any(endangers) {
                    contested.insert(ScopeId::method(&policy.service, method));
                }
            }
        }
        contested
    }
}

impl ReadTerms {
    fn of(read: &Read, ignored_headers: &[String]) -> Self {
        let ignored: BTreeSet<_> =
            ignored_headers.iter().map(|name| name.to_ascii_lowercase()).collect();
        let rule = &read.rule;
        let exceptions: Vec<_> = rule.exceptions.iter().map(|(id, ttl)| (id, ms(*ttl))).collect();
        Self {
            rule: json!({
                "ttl_ms": ms(rule.ttl),
                "tags": rule.tags,
                "vary": rule.vary,
                "ignored": ignored,
                "key": rule.extractor.as_ref().map(|extractor| extractor.version()),
                "grace_ms": ms(read.grace()),
                "exceptions": exceptions,
            }),
            shadow: rule.shadow,
            tag_stems: read.tags.stems(),
        }
    }
}

impl WriteTerms {
    fn of(service: &str, write: &Write) -> Self {
        let rule = &write.rule;
        let keyed =
            rule.keys.iter().map(|(method, _)| Target::Method(service.into(), method.clone()));
        Self {
            rule: json!({ "tags": rule.tags, "keys": rule.keys, "unwritten": rule.unwritten }),
            targets: write.targets().cloned().chain(keyed).collect(),
            tag_stems: write.tags.stems(),
        }
    }

    /// Whether this write could invalidate an entry of the method.
    fn reaches(&self, service: &str, method: &str, read: &ReadTerms) -> bool {
        let could_match = |stem: &String| {
            read.tag_stems.iter().any(|other| other.starts_with(stem) || stem.starts_with(other))
        };
        self.tag_stems.iter().any(could_match)
            || self.targets.iter().any(|target| match target {
                Target::Tag(tag) => could_match(tag),
                Target::Key(_) => true,
                _ => target.covers(service, method),
            })
    }
}
