//! When a version is published, which ones are kept, and where a rollback leads.

use std::{cmp::Reverse, collections::BTreeSet, num::NonZeroU32};

use serde_json::{Value, json};

use crate::{
    catalog::sequence_of,
    contract::{AliasTarget, Key},
    deploy::changed_fields,
};

/// How many former versions of an alias are remembered.
pub(super) const MAX_HISTORY: usize = 10;
/// The Package is compared by its digest instead, and a snapshot has no `versioning`.
const NEVER_COMPARED: [&str; 2] = ["spec.package.packageref", "spec.versioning"];
/// These say how a function is kept warm or offered, and not what it does.
const NOT_PUBLISHED_AUTOMATICALLY: [&str; 4] =
    ["spec.idletimeout", "spec.retainpods", "spec.provisionedconcurrency", "spec.tool"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Publisher {
    Automatic,
    User,
}

impl Publisher {
    /// Whether the spec makes a new version, although its code is that of the snapshot.
    pub(super) fn sees_change(self, snapshot: &Value, spec: &Value) -> bool {
        let ignored = NOT_PUBLISHED_AUTOMATICALLY.iter().filter(|_| self == Self::Automatic).chain(&NEVER_COMPARED);
        let is_ignored = |path: &String| ignored.clone().any(|prefix| path.to_ascii_lowercase().starts_with(prefix));
        !changed_fields(&json!({"spec": snapshot}), &json!({"spec": spec})).iter().all(is_ignored)
    }
}

pub(crate) struct Publication {
    pub version: String,
    /// False if the newest version was already the same.
    pub is_new: bool,
}

/// What was last recorded of an alias.
pub(crate) struct AliasSummary {
    /// Qualified.
    pub key: Key,
    pub serving: Option<AliasTarget>,
    /// Why that is not what its spec asks for.
    pub pending: Option<String>,
    /// Its primary version before each move or split, newest last.
    pub history: Vec<String>,
}

pub(crate) struct VersionSummary {
    /// Qualified.
    pub key: Key,
    pub published_at: String,
    pub package_digest: String,
    pub description: String,
}

pub(super) fn snapshot_of(spec: &Value) -> Value {
    let mut snapshot = spec.clone();
    if let Some(fields) = snapshot.as_object_mut() {
        fields.retain(|name, _| !name.eq_ignore_ascii_case("versioning"));
    }
    snapshot
}

/// The versions that are neither among the newest nor in use.
pub(super) fn expired(mut versions: Vec<Key>, retain: NonZeroU32, in_use: &BTreeSet<Key>) -> Vec<Key> {
    versions.sort_by_key(|version| Reverse(sequence_of(version)));
    versions.into_iter().skip(retain.get() as usize).filter(|version| !in_use.contains(version)).collect()
}

/// The version to which an alias goes back. `is_pending` says that its spec asks for something else than it serves.
pub(crate) fn rollback_target(serving: &AliasTarget, is_pending: bool, history: &[String]) -> Option<String> {
    let primary = serving.primary.qualifier()?;
    let previous = history.iter().rev().map(String::as_str).find(|version| *version != primary);
    let version = match &serving.split {
        // A split ends in favour of the side that the alias had before it.
        Some(split) if split.secondary.qualifier() == history.last().map(String::as_str) => previous,
        Some(_) => Some(primary),
        None if is_pending => Some(primary),
        None => previous,
    };
    version.map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::key;

    #[test]
    fn only_a_change_of_meaning_is_published() {
        let package = |name| json!({"functionName": "main", "packageref": {"name": name, "resourceversion": name}});
        let snapshot = json!({"package": package("f-v1-pkg"), "resources": {}, "secrets": null, "idletimeout": 120});
        let changes = |field: &str, value: Value| {
            let mut spec = json!({"package": package("f"), "versioning": {"retain": 3}, "idletimeout": 120});
            spec[field] = value;
            [Publisher::Automatic, Publisher::User].map(|it| it.sees_change(&snapshot, &spec))
        };
        assert_eq!(changes("onceOnly", json!(false)), [false, false]);
        assert_eq!(changes("idletimeout", json!(5)), [false, true]);
        assert_eq!(changes("retainPods", json!(1)), [false, true]);
        assert_eq!(changes("functionTimeout", json!(5)), [true, true]);
        assert_eq!(changes("package", json!({"functionName": "other"})), [true, true]);
    }

    #[test]
    fn the_newest_are_kept_by_their_number_and_so_are_those_in_use() {
        let version = |sequence| key(&format!("f:f-v{sequence}"));
        let all = [1, 10, 2, 9, 11].map(version).to_vec();
        assert_eq!(expired(all, NonZeroU32::new(2).unwrap(), &[version(2)].into()), [9, 1].map(version));
    }

    #[test]
    fn a_rollback_undoes_the_last_thing_that_was_asked_for() {
        for (serving, is_pending, history, expected) in [
            ("f-v3", false, "f-v1 f-v2", Some("f-v2")),
            ("f-v3", true, "f-v1 f-v2", Some("f-v3")),
            ("f-v3", false, "f-v2 f-v3", Some("f-v2")),
            ("90% f-v2, 10% f-v3", false, "f-v1", Some("f-v2")),
            ("10% f-v3, 90% f-v2", false, "f-v1 f-v2", Some("f-v2")),
            ("90% f-v1, 10% f-v2", false, "f-v1 f-v2 f-v1", Some("f-v1")),
            ("f-v1", false, "", None),
        ] {
            let target = AliasTarget::parse(&key("f"), serving).unwrap();
            let history: Vec<_> = history.split_whitespace().map(str::to_owned).collect();
            assert_eq!(rollback_target(&target, is_pending, &history).as_deref(), expected, "{serving} {history:?}");
        }
    }
}
