//! Groups triggers by host and path, to find those that lose their requests to another.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
};

use http::Method;

use crate::contract::{Key, Trigger, TriggerPath};

#[derive(Clone, PartialEq, Eq, Hash)]
struct Route {
    host: String,
    is_prefix: bool,
    path: String,
}

impl Route {
    fn of(trigger: &Trigger) -> Self {
        Self {
            host: trigger.host.to_ascii_lowercase(),
            is_prefix: matches!(trigger.path, TriggerPath::Prefix { .. }),
            path: without_names(trigger.path.template()),
        }
    }
}

#[derive(Default)]
pub(super) struct Routes {
    triggers: HashMap<Key, Arc<Trigger>>,
    /// Each route's triggers, in the order in which the router tries them.
    rivals: HashMap<Route, Vec<Arc<Trigger>>>,
    changed: HashSet<Route>,
}

impl Routes {
    pub fn set(&mut self, key: &Key, trigger: Option<Arc<Trigger>>) {
        if self.triggers.get(key) == trigger.as_ref() {
            return;
        }
        if let Some(before) = self.triggers.remove(key) {
            let route = Route::of(&before);
            if let Some(rivals) = self.rivals.get_mut(&route) {
                rivals.retain(|rival| rival.key != *key);
                if rivals.is_empty() {
                    self.rivals.remove(&route);
                }
            }
            self.changed.insert(route);
        }
        if let Some(trigger) = trigger {
            let route = Route::of(&trigger);
            let rivals = self.rivals.entry(route.clone()).or_default();
            rivals.insert(rivals.partition_point(|rival| rank(rival) < rank(&trigger)), trigger.clone());
            self.triggers.insert(key.clone(), trigger);
            self.changed.insert(route);
        }
    }

    /// The triggers of the routes that have changed since the last call.
    pub fn take_affected(&mut self) -> Vec<Key> {
        let rivals = mem::take(&mut self.changed).into_iter().filter_map(|route| self.rivals.get(&route));
        rivals.flatten().map(|trigger| trigger.key.clone()).collect()
    }

    /// The trigger's methods, less those that another trigger takes on the same host and path.
    pub fn own_methods(&self, trigger: &Trigger) -> Vec<Method> {
        let rivals = self.rivals.get(&Route::of(trigger)).map(Vec::as_slice).unwrap_or_default();
        let is_own = |method: &&Method| {
            rivals.iter().find(|rival| rival.methods.contains(method)).is_none_or(|winner| winner.key == trigger.key)
        };
        trigger.methods.iter().filter(is_own).cloned().collect()
    }

    /// Says which trigger takes this one's requests of some method, if any does.
    pub fn conflict(&self, key: &Key) -> Option<String> {
        let trigger = self.triggers.get(key)?;
        let rivals = self.rivals.get(&Route::of(trigger))?;
        trigger.methods.iter().find_map(|method| {
            let winner = &rivals.iter().find(|rival| rival.methods.contains(method))?.key;
            if winner == key {
                None
            } else if winner.namespace == key.namespace {
                Some(format!("the trigger {} takes {method} on this host and path", winner.name))
            } else {
                // One tenant is not told another's names.
                Some(format!("a trigger of another namespace takes {method} on this host and path"))
            }
        })
    }
}

fn rank(trigger: &Trigger) -> (Reverse<Option<usize>>, i64, &Key) {
    let prefix_length = matches!(trigger.path, TriggerPath::Prefix { .. }).then(|| trigger.path.template().len());
    (Reverse(prefix_length), trigger.created, &trigger.key)
}

/// The template without the names of its variables.
fn without_names(template: &str) -> String {
    let mut depth = 0_usize;
    let mut is_in_name = false;
    let is_kept = |&character: &char| {
        match character {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            ':' => {}
            _ => return !is_in_name,
        }
        is_in_name = character == '{' && depth == 1;
        true
    };
    template.chars().filter(is_kept).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn variables_lose_their_names_but_keep_their_patterns() {
        assert_eq!(super::without_names("/a:b/{id}/{file:[a-z]{3}}.x"), "/a:b/{}/{:[a-z]{3}}.x");
    }
}
