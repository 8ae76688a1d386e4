//! Holds the literals of a cluster's Packages, up to a limit. One that does not fit is read again when a pod needs it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;

use super::digest::Digest;
use crate::contract::{Key, ResourceVersion};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct LiteralId {
    /// It comes first, so that of the literals that no pod has needed the largest are dropped first.
    size: Reverse<usize>,
    package: Key,
    digest: Digest,
}

pub(super) struct LiteralCache {
    max_bytes: usize,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    /// Every literal to which a `StoredLiteral` refers.
    known: HashMap<LiteralId, Usage>,
    /// Those that are in memory, by their last use. The first is dropped first.
    held: BTreeMap<(u64, LiteralId), Bytes>,
    held_bytes: usize,
    uses: u64,
}

#[derive(Default)]
struct Usage {
    references: usize,
    /// The count of `uses` when a pod last needed it, or 0 if none has.
    last_use: u64,
}

/// Refers to a literal that the API server stores, and that may or may not be in memory.
pub(crate) struct StoredLiteral {
    id: LiteralId,
    /// A version of the Package that has this literal.
    pub(super) version: ResourceVersion,
    /// Held while the literal is read, so that pods which start together cause one read.
    pub(super) reading: tokio::sync::Mutex<()>,
    cache: Arc<LiteralCache>,
}

impl LiteralCache {
    pub fn new(max_bytes: usize) -> Arc<Self> {
        Arc::new(Self { max_bytes, entries: Mutex::default() })
    }

    pub fn add(
        self: &Arc<Self>,
        package: Key,
        version: ResourceVersion,
        digest: Digest,
        bytes: Bytes,
    ) -> StoredLiteral {
        let id = LiteralId { size: Reverse(bytes.len()), package, digest };
        let mut entries = self.entries.lock();
        entries.known.entry(id.clone()).or_default().references += 1;
        entries.hold(&id, bytes, self.max_bytes);
        StoredLiteral { id, version, reading: Default::default(), cache: self.clone() }
    }
}

impl Entries {
    fn hold(&mut self, id: &LiteralId, bytes: Bytes, max_bytes: usize) {
        let Some(usage) = self.known.get(id) else { return };
        if self.held.insert((usage.last_use, id.clone()), bytes).is_none() {
            self.held_bytes += id.size.0;
        }
        while self.held_bytes > max_bytes
            && let Some((_, dropped)) = self.held.pop_first()
        {
            self.held_bytes -= dropped.len();
        }
    }

    fn take(&mut self, id: &LiteralId) -> Option<Bytes> {
        let bytes = self.held.remove(&(self.known.get(id)?.last_use, id.clone()))?;
        self.held_bytes -= bytes.len();
        Some(bytes)
    }
}

impl StoredLiteral {
    pub(super) fn package(&self) -> &Key {
        &self.id.package
    }

    pub(super) fn digest(&self) -> Digest {
        self.id.digest
    }

    /// Returns the literal if it is in memory. Either way it counts as just used.
    pub(super) fn get(&self) -> Option<Bytes> {
        let entries = &mut *self.cache.entries.lock();
        let bytes = entries.take(&self.id);
        entries.uses += 1;
        entries.known.get_mut(&self.id)?.last_use = entries.uses;
        entries.hold(&self.id, bytes.clone()?, self.cache.max_bytes);
        bytes
    }

    /// Puts the literal back in memory, after it was read again.
    pub(super) fn set(&self, bytes: Bytes) {
        self.cache.entries.lock().hold(&self.id, bytes, self.cache.max_bytes);
    }
}

impl Drop for StoredLiteral {
    fn drop(&mut self) {
        let mut entries = self.cache.entries.lock();
        let Some(usage) = entries.known.get_mut(&self.id) else { return };
        usage.references -= 1;
        if usage.references == 0 {
            entries.take(&self.id);
            entries.known.remove(&self.id);
        }
    }
}

impl PartialEq for StoredLiteral {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl fmt::Debug for StoredLiteral {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::key;

    fn add(cache: &Arc<LiteralCache>, package: &str, size: usize) -> StoredLiteral {
        cache.add(key(package), ResourceVersion::new("1").unwrap(), Digest::of(package), vec![0; size].into())
    }

    fn held(cache: &LiteralCache) -> Vec<String> {
        let entries = cache.entries.lock();
        assert_eq!(entries.held.values().map(Bytes::len).sum::<usize>(), entries.held_bytes);
        entries.held.keys().map(|(_, id)| id.package.name.to_string()).collect()
    }

    #[test]
    fn unused_literals_go_first_by_size_and_then_the_least_recently_used() {
        let cache = LiteralCache::new(100);
        let [small, large, medium] =
            [("small", 10), ("large", 60), ("medium", 40)].map(|(name, size)| add(&cache, name, size));
        assert_eq!(held(&cache), ["medium", "small"]);
        assert_eq!(medium.get().unwrap().len(), 40);
        assert_eq!(large.get(), None);
        large.set(vec![0; 60].into());
        assert_eq!(held(&cache), ["medium", "large"]);
        let _new = add(&cache, "new", 1);
        assert_eq!(small.get(), None);
        small.set(vec![0; 10].into());
        assert_eq!(held(&cache), ["large", "small"]);
    }

    #[test]
    fn a_literal_is_held_once_and_only_while_something_refers_to_it() {
        let cache = LiteralCache::new(100);
        let listed = add(&cache, "a", 60);
        let listed_again = add(&cache, "a", 60);
        assert_eq!(listed, listed_again);
        drop(listed);
        assert_eq!(held(&cache), ["a"]);
        drop(listed_again);
        assert!(held(&cache).is_empty() && cache.entries.lock().known.is_empty());
    }
}
