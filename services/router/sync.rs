//! Applies one `WatchRoutes` stream to the route table.

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
};

use tracing::warn;

use super::{
    Router,
    slots::Slots,
    table::{Expressions, Listed, Route},
};
use crate::contract::{FunctionRoute, Key, RouteChange, RouteUpdate, Trigger};

pub(super) struct RouteSync<'a> {
    router: &'a Router,
    expressions: Expressions,
    /// What the snapshot has yet to mention. It keeps serving until the snapshot is complete.
    unconfirmed_functions: HashSet<Key>,
    unconfirmed_triggers: HashSet<Key>,
}

impl<'a> RouteSync<'a> {
    pub fn new(router: &'a Router) -> Self {
        let table = router.table.read();
        Self {
            router,
            expressions: Expressions::default(),
            unconfirmed_functions: table.functions.keys().cloned().collect(),
            unconfirmed_triggers: table.trigger_keys().cloned().collect(),
        }
    }

    pub fn apply(&mut self, update: RouteUpdate) {
        match update {
            RouteUpdate::Changes(changes) => changes.into_iter().for_each(|change| self.change(change)),
            RouteUpdate::Synced => {
                let triggers = std::mem::take(&mut self.unconfirmed_triggers).into_iter();
                let functions = std::mem::take(&mut self.unconfirmed_functions).into_iter();
                let gone = triggers.map(RouteChange::TriggerRemoved).chain(functions.map(RouteChange::FunctionRemoved));
                gone.for_each(|change| self.change(change));
                self.router.has_routes.store(true, Relaxed);
                self.router.routes_came.cancel();
            }
        }
        self.router.routes_changed.notify_one();
    }

    fn change(&mut self, change: RouteChange) {
        match change {
            RouteChange::Function(route) => self.set_function(route),
            RouteChange::FunctionRemoved(key) => {
                // First, so that no scrape misses its share of a path's counters.
                self.router.function(&key).inspect(|function| self.router.traffic.function_removed(function));
                let listed = self.router.table.write().functions.remove(&key);
                listed
                    .and_then(|listed| listed.function.into_inner())
                    .iter()
                    .for_each(|function| function.event(Slots::remove));
            }
            RouteChange::Trigger(trigger) => self.set_trigger(trigger),
            RouteChange::TriggerRemoved(key) => self.router.table.write().remove_trigger(&key),
        }
    }

    fn set_function(&mut self, route: Arc<FunctionRoute>) {
        let router = self.router;
        let key = route.meta.key().clone();
        self.unconfirmed_functions.remove(&key);
        // Held throughout, so that no first call comes between.
        let mut table = router.table.write();
        let called = table.functions.remove(&key).and_then(|listed| listed.function.into_inner());
        // A deleted function of this name may still hold leases, and an answer must list them all.
        let function = called.or_else(|| router.active.lock().get(&key).cloned());
        function.iter().for_each(|function| function.set_route(route.clone()));
        table.functions.insert(key, Listed { route, function: function.map(OnceLock::from).unwrap_or_default() });
    }

    fn set_trigger(&mut self, trigger: Arc<Trigger>) {
        let key = trigger.key.clone();
        self.unconfirmed_triggers.remove(&key);
        match Route::compile(trigger, &mut self.expressions, &self.router.traffic) {
            Ok(route) => self.router.table.write().set_trigger(route),
            Err(error) => {
                warn!(trigger = %key, "leaving out a trigger because of its path: {error}");
                self.router.table.write().remove_trigger(&key);
            }
        }
    }
}
