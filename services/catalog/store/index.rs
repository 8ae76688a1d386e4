//! Records which objects each Environment or Function depends on, and the reverse.

use std::collections::{HashMap, HashSet};

use crate::catalog::objects::Id;

#[derive(Default, PartialEq)]
pub(super) struct ReverseIndex {
    reads: HashMap<Id, Vec<Id>>,
    readers: HashMap<Id, HashSet<Id>>,
}

impl ReverseIndex {
    pub fn readers(&self, id: &Id) -> impl Iterator<Item = &Id> {
        self.readers.get(id).into_iter().flatten()
    }

    pub fn reads(&self, reader: &Id) -> &[Id] {
        self.reads.get(reader).map_or(&[], Vec::as_slice)
    }

    /// Sets all that `reader` depends on.
    pub fn replace(&mut self, reader: &Id, reads: Vec<Id>) {
        for read in self.reads.remove(reader).unwrap_or_default() {
            if let Some(readers) = self.readers.get_mut(&read) {
                readers.remove(reader);
                if readers.is_empty() {
                    self.readers.remove(&read);
                }
            }
        }
        for read in &reads {
            self.readers.entry(read.clone()).or_default().insert(reader.clone());
        }
        if !reads.is_empty() {
            self.reads.insert(reader.clone(), reads);
        }
    }
}
