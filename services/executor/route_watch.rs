//! Serves `WatchRoutes`: keeps the current routes, and sends each router a snapshot followed by the changes.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{StreamExt, stream, stream::BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::contract::{AliasTarget, FunctionConfig, Key, RouteChange, RouteUpdate, Trigger};

const CHANGES_PER_MESSAGE: usize = 256;
/// A watcher that falls more than this many messages behind is disconnected, and starts again from a snapshot.
const MAX_LAG: usize = 1024;

#[derive(Default)]
pub(super) struct RouteWatchers {
    functions: BTreeMap<Key, Arc<FunctionConfig>>,
    pub aliases: BTreeMap<Key, Arc<AliasTarget>>,
    pub triggers: BTreeMap<Key, Arc<Trigger>>,
    /// The changes of a batch that is still being applied.
    pub queued: Vec<RouteChange>,
    watchers: Vec<mpsc::Sender<RouteUpdate>>,
}

impl RouteWatchers {
    /// Sends the queued changes, in an order in which nothing is ever missing that another route names.
    pub fn flush(&mut self) {
        let mut changes = std::mem::take(&mut self.queued);
        changes.sort_by_key(|change| match change {
            RouteChange::Function(_) => 0,
            RouteChange::Alias(..) => 1,
            RouteChange::Trigger(_) | RouteChange::TriggerRemoved(_) => 2,
            RouteChange::AliasRemoved(_) => 3,
            RouteChange::FunctionRemoved(_) => 4,
        });
        self.publish(changes);
    }

    fn publish(&mut self, changes: Vec<RouteChange>) {
        for change in &changes {
            match change {
                RouteChange::Function(config) => drop(self.functions.insert(config.meta.key().clone(), config.clone())),
                RouteChange::FunctionRemoved(key) => drop(self.functions.remove(key)),
                RouteChange::Alias(key, target) => drop(self.aliases.insert(key.clone(), target.clone())),
                RouteChange::AliasRemoved(key) => drop(self.aliases.remove(key)),
                RouteChange::Trigger(trigger) => drop(self.triggers.insert(trigger.key.clone(), trigger.clone())),
                RouteChange::TriggerRemoved(key) => drop(self.triggers.remove(key)),
            }
        }
        self.watchers.retain(|watcher| messages(&changes).all(|message| watcher.try_send(message).is_ok()));
    }

    pub fn subscribe(&mut self) -> BoxStream<'static, RouteUpdate> {
        let functions = self.functions.values().cloned().map(RouteChange::Function);
        let aliases = self.aliases.iter().map(|(key, target)| RouteChange::Alias(key.clone(), target.clone()));
        let triggers = self.triggers.values().cloned().map(RouteChange::Trigger);
        let all: Vec<_> = functions.chain(aliases).chain(triggers).collect();
        let snapshot: Vec<_> = messages(&all).chain([RouteUpdate::Synced]).collect();
        let (watcher, changes) = mpsc::channel(MAX_LAG);
        self.watchers.retain(|watcher| !watcher.is_closed());
        self.watchers.push(watcher);
        stream::iter(snapshot).chain(ReceiverStream::new(changes)).boxed()
    }
}

fn messages(changes: &[RouteChange]) -> impl Iterator<Item = RouteUpdate> {
    changes.chunks(CHANGES_PER_MESSAGE).map(|chunk| RouteUpdate::Changes(chunk.to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{config, key, limits};

    fn function(name: &str) -> RouteChange {
        RouteChange::Function(config(name, 1, limits(1, 1)))
    }

    #[tokio::test]
    async fn a_watcher_gets_what_exists_in_chunks_and_then_only_changes() {
        let mut watchers = RouteWatchers::default();
        watchers.publish((0..301).map(|number| function(&format!("f{number}"))).collect());
        watchers.publish(vec![RouteChange::FunctionRemoved(key("f0"))]);
        let watcher = watchers.subscribe();
        watchers.publish(vec![function("late")]);
        drop(watchers);
        let sizes = watcher.map(|update| if let RouteUpdate::Changes(changes) = update { changes.len() } else { 0 });
        assert_eq!(sizes.collect::<Vec<_>>().await, [256, 44, 0, 1]);
    }

    #[tokio::test]
    async fn a_watcher_that_does_not_read_is_cut_off_without_a_gap() {
        let mut watchers = RouteWatchers::default();
        let watcher = watchers.subscribe();
        (0..MAX_LAG + 5).for_each(|_| watchers.publish(vec![function("f")]));
        assert_eq!(watcher.count().await, 1 + MAX_LAG);
    }
}
