//! Connects the executor to the queue of asynchronous calls.

use std::sync::Arc;

use super::{driver::Driver, election::Term};
use crate::{
    catalog::Function,
    contract::{AliasTarget, Key, Namespace},
    queue::Functions,
};

impl Functions for Driver {
    fn function(&self, key: &Key) -> Option<Arc<Function>> {
        Some(self.state.lock().functions.get(key)?.function.clone())
    }

    fn alias(&self, key: &Key) -> Option<Arc<AliasTarget>> {
        self.state.lock().route_watchers.aliases.get(key).cloned()
    }

    fn is_listed(&self, namespace: &Namespace) -> bool {
        !self.state.lock().unlisted_namespaces.contains(namespace)
    }

    fn is_leading(&self) -> bool {
        !self.term.as_ref().is_some_and(Term::is_expired)
    }
}
