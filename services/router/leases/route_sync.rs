//! Applies one `WatchRoutes` stream to the route table, and tells each called function of its changes.

use std::{collections::HashSet, mem::take};

use tracing::warn;

use super::functions::Functions;
use crate::{
    contract::{Key, RouteChange, RouteUpdate},
    router::{
        routes::{RegexCache, Route, Routes},
        stats::RouterStats,
    },
};

pub(super) struct RouteSync<'a> {
    routes: &'a Routes,
    functions: &'a Functions,
    stats: &'a RouterStats,
    regexes: RegexCache,
    /// What is left from the last stream and has not come again on this one. It is served until the list is complete.
    unconfirmed_functions: HashSet<Key>,
    unconfirmed_aliases: HashSet<Key>,
    unconfirmed_triggers: HashSet<Key>,
}

impl<'a> RouteSync<'a> {
    pub fn new(routes: &'a Routes, functions: &'a Functions, stats: &'a RouterStats) -> Self {
        let table = routes.table.read();
        Self {
            routes,
            functions,
            stats,
            regexes: RegexCache::default(),
            unconfirmed_functions: table.functions.keys().cloned().collect(),
            unconfirmed_aliases: table.aliases.keys().cloned().collect(),
            unconfirmed_triggers: table.trigger_keys().cloned().collect(),
        }
    }

    pub fn apply(&mut self, update: RouteUpdate) {
        match update {
            RouteUpdate::Changes(changes) => changes.into_iter().for_each(|change| self.change(change)),
            RouteUpdate::Synced => {
                let triggers = take(&mut self.unconfirmed_triggers).into_iter().map(RouteChange::TriggerRemoved);
                let aliases = take(&mut self.unconfirmed_aliases).into_iter().map(RouteChange::AliasRemoved);
                let functions = take(&mut self.unconfirmed_functions).into_iter().map(RouteChange::FunctionRemoved);
                triggers.chain(aliases).chain(functions).for_each(|change| self.change(change));
                self.routes.mark_synced();
            }
        }
        self.routes.mark_changed();
    }

    fn change(&mut self, change: RouteChange) {
        match change {
            RouteChange::Function(config) => {
                self.unconfirmed_functions.remove(config.meta.key());
                let mut table = self.routes.table.write();
                self.functions.set_config(&config);
                table.functions.insert(config.meta.key().clone(), config);
            }
            RouteChange::FunctionRemoved(key) => {
                // This comes first, so that no scrape misses the function's part of a path's counters.
                if let Some(function) = self.functions.get(&key) {
                    function.stats.move_to_paths(self.stats);
                }
                let mut table = self.routes.table.write();
                self.functions.remove(&key);
                table.functions.remove(&key);
            }
            RouteChange::Alias(key, target) => {
                self.unconfirmed_aliases.remove(&key);
                self.routes.table.write().aliases.insert(key, target);
            }
            RouteChange::AliasRemoved(key) => drop(self.routes.table.write().aliases.remove(&key)),
            RouteChange::Trigger(trigger) => {
                let key = trigger.key.clone();
                self.unconfirmed_triggers.remove(&key);
                match Route::compile(trigger, &mut self.regexes, self.stats) {
                    Ok(route) => self.routes.table.write().set_trigger(route),
                    Err(error) => {
                        warn!(trigger = %key, "leaving out a trigger because of its path: {error}");
                        self.routes.table.write().remove_trigger(&key);
                    }
                }
            }
            RouteChange::TriggerRemoved(key) => self.routes.table.write().remove_trigger(&key),
        }
    }
}
