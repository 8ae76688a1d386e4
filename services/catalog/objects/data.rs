//! Parses Secrets and ConfigMaps.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;

use super::field::{FILE_NAME_RULE, Field, Parsed, is_file_name};
use crate::{
    catalog::{
        DataSet,
        digest::{Digest, Hasher},
    },
    contract::Key,
};

/// The limit of Kubernetes, which counts the values alone.
const MAX_DATA_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(in crate::catalog) struct Data {
    pub set: Arc<DataSet>,
    pub digest: Digest,
    /// The keys of a ConfigMap's `binaryData`, which a kubelet never makes into variables.
    binary_keys: BTreeSet<String>,
}

impl Data {
    /// `encoded` names the field whose values are in base64, and `plain` the one whose values are text.
    pub(super) fn parse(key: &Key, root: &Field, encoded: &str, plain: &str) -> Parsed<Self> {
        let mut entries = BTreeMap::new();
        for (name, value) in files(&root.get(encoded)?)? {
            entries.insert(name.to_owned(), value.base64()?);
        }
        let binary_keys = entries.keys().filter(|_| encoded == "binaryData").cloned().collect();
        for (name, value) in files(&root.get(plain)?)? {
            entries.insert(name.to_owned(), Bytes::from(value.text()?));
        }
        if entries.values().map(Bytes::len).sum::<usize>() > MAX_DATA_BYTES {
            return Err(root.error("holds more than 1 MiB of data"));
        }
        let mut hasher = Hasher::default();
        for (name, value) in &entries {
            hasher.add(name).add(value);
        }
        Ok(Self { set: Arc::new(DataSet { key: key.clone(), entries }), digest: hasher.finish(), binary_keys })
    }

    /// The entries that can become variables.
    pub fn variables(&self) -> impl Iterator<Item = (&String, &Bytes)> {
        self.set.entries.iter().filter(|(key, _)| !self.binary_keys.contains(*key))
    }

    pub fn variable(&self, key: &str) -> Option<&Bytes> {
        self.set.entries.get(key).filter(|_| !self.binary_keys.contains(key))
    }
}

fn files<'a>(map: &Field<'a>) -> Parsed<Vec<(&'a str, Field<'a>)>> {
    let entries = map.entries()?;
    if entries.iter().all(|(name, _)| is_file_name(name)) {
        Ok(entries)
    } else {
        // The key is not quoted: after a typo such as `{password:hunter2}` it holds the value.
        Err(map.error(format!("has a key that is no safe file name ({FILE_NAME_RULE}, not beginning with '..')")))
    }
}
