//! The controllers' copy of the stored Functions and triggers, which also finds the objects that a change affects.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::routes::Routes;
use crate::{
    catalog::{Function, StoredChanges, StoredObject, TenantState, TimeTrigger},
    contract::{Key, Namespace, Trigger},
};

#[derive(Default)]
pub(super) struct Objects {
    pub functions: HashMap<Key, StoredObject<Function>>,
    pub triggers: HashMap<Key, StoredObject<Trigger>>,
    pub time_triggers: HashMap<Key, StoredObject<TimeTrigger>>,
    pub tenants: HashMap<Key, StoredObject<TenantState>>,
    /// The namespaces that could not be read, so an object may exist there although it is missing here.
    pub unlisted: BTreeSet<Namespace>,
    /// The served triggers whose functions all exist.
    pub routes: Routes,
    /// The versions and aliases that a trigger can call.
    qualified: HashSet<Key>,
    /// The served triggers that name each function, whether or not it exists.
    triggers_by_function: HashMap<Key, HashSet<Key>>,
}

/// The objects that the controllers must look at again. Some may be gone.
#[derive(Default)]
pub(super) struct Affected {
    pub functions: BTreeSet<Key>,
    pub triggers: BTreeSet<Key>,
    pub time_triggers: BTreeSet<Key>,
    pub tenants: BTreeSet<Key>,
    pub has_listed_namespace: bool,
}

impl Objects {
    pub fn apply(&mut self, changes: StoredChanges) -> Affected {
        let mut affected = Affected::default();
        for (key, function) in changes.functions {
            let was_served = self.is_served(&key);
            set(&mut self.functions, &key, function);
            if self.is_served(&key) != was_served {
                affected.triggers.extend(self.triggers_by_function.get(&key).into_iter().flatten().cloned());
            }
            affected.functions.insert(key);
        }
        for (key, trigger) in changes.time_triggers {
            set(&mut self.time_triggers, &key, trigger);
            affected.time_triggers.insert(key);
        }
        for (key, tenant) in changes.tenants {
            set(&mut self.tenants, &key, tenant);
            affected.tenants.insert(key);
        }
        for (key, is_served) in changes.qualified {
            let has_changed = if is_served { self.qualified.insert(key.clone()) } else { self.qualified.remove(&key) };
            if has_changed {
                affected.triggers.extend(self.triggers_by_function.get(&key).into_iter().flatten().cloned());
            }
        }
        for (key, trigger) in changes.triggers {
            self.set_trigger(&key, trigger);
            affected.triggers.insert(key);
        }
        for key in &affected.triggers {
            let served = self.triggers.get(key).and_then(|trigger| trigger.served.clone());
            self.routes.set(key, served.filter(|trigger| self.missing_function(trigger).is_none()));
        }
        affected.triggers.extend(self.routes.take_affected());

        let listed: BTreeSet<_> = self.unlisted.difference(&changes.unlisted).collect();
        if !listed.is_empty() {
            affected.has_listed_namespace = true;
            affected.functions.extend(self.functions.keys().filter(|key| listed.contains(&key.namespace)).cloned());
            affected.triggers.extend(self.triggers.keys().filter(|key| listed.contains(&key.namespace)).cloned());
        }
        self.unlisted = changes.unlisted;
        affected
    }

    /// The first of the trigger's functions that does not exist.
    pub fn missing_function(&self, trigger: &Trigger) -> Option<Key> {
        functions_of(trigger).find(|function| !self.is_served(function))
    }

    fn is_served(&self, function: &Key) -> bool {
        self.functions.get(function).is_some_and(|function| function.served.is_some())
            || self.qualified.contains(function)
    }

    fn set_trigger(&mut self, key: &Key, trigger: Option<StoredObject<Trigger>>) {
        let before = self.triggers.get(key).and_then(|before| before.served.as_deref());
        for function in before.into_iter().flat_map(functions_of) {
            if let Some(triggers) = self.triggers_by_function.get_mut(&function) {
                triggers.remove(key);
                if triggers.is_empty() {
                    self.triggers_by_function.remove(&function);
                }
            }
        }
        for function in trigger.iter().filter_map(|trigger| trigger.served.as_deref()).flat_map(functions_of) {
            self.triggers_by_function.entry(function).or_default().insert(key.clone());
        }
        set(&mut self.triggers, key, trigger);
    }
}

fn functions_of(trigger: &Trigger) -> impl Iterator<Item = Key> {
    trigger.functions.iter().map(|(name, _)| Key { namespace: trigger.key.namespace.clone(), name: name.clone() })
}

fn set<T>(all: &mut HashMap<Key, T>, key: &Key, object: Option<T>) {
    match object {
        Some(object) => all.insert(key.clone(), object),
        None => all.remove(key),
    };
}
