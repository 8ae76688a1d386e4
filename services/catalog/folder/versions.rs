//! Assigns UIDs, generations and resource versions, as an API server would.

use std::collections::HashMap;

use crate::{
    catalog::{
        digest::Digest,
        objects::{Id, Version},
    },
    contract::{Generation, ResourceVersion, Uid},
};

/// How many deleted objects are remembered. A recreated one gets its old UID, so its generation must not restart.
const MAX_DELETED: usize = 100_000;

struct Entry {
    digest: Digest,
    spec_digest: Digest,
    generation: i64,
}

#[derive(Default)]
pub(super) struct Versions {
    present: HashMap<Id, Entry>,
    deleted: HashMap<Id, Entry>,
    writes: u64,
}

impl Versions {
    /// The object's next version, or `None` if it has not changed.
    pub fn write(&mut self, id: &Id, digest: Digest, spec_digest: Digest) -> Option<Version> {
        if self.present.get(id).is_some_and(|entry| entry.digest == digest) {
            return None;
        }
        let before = self.present.remove(id).or_else(|| self.deleted.remove(id));
        let generation = before.map_or(1, |entry| entry.generation + i64::from(entry.spec_digest != spec_digest));
        self.present.insert(id.clone(), Entry { digest, spec_digest, generation });
        self.writes += 1;
        let uid = uuid::Builder::from_custom_bytes(Digest::of(id.to_string()).0).into_uuid();
        Some(Version {
            uid: Uid::new(uid.to_string()).expect("a UUID is printable"),
            resource_version: ResourceVersion::new(self.writes.to_string()).expect("digits are printable"),
            generation: Generation::new(generation).expect("generations count up from 1"),
        })
    }

    /// Deletes the objects for which `exists` is false, and returns them.
    pub fn delete_unless(&mut self, exists: impl Fn(&Id) -> bool) -> Vec<Id> {
        if self.deleted.len() > MAX_DELETED {
            self.deleted.clear();
        }
        let gone: Vec<_> = self.present.extract_if(|id, _| !exists(id)).collect();
        let ids = gone.iter().map(|(id, _)| id.clone()).collect();
        self.deleted.extend(gone);
        ids
    }
}
