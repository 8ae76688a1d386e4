//! Finds the function for a request. A lookup costs by the path's length, not by the number of routes.

#[cfg(test)]
mod fuzz;
mod route;
#[cfg(test)]
mod tests;
mod tree;

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

use hashbrown::{Equivalent, HashMap};
use http::Method;

pub(super) use self::route::{Expressions, Route};
use self::tree::Tree;
use super::function::Function;
use crate::contract::{Cors, FunctionRoute, Key, Trigger};

const INTERNAL: &str = "/fission-function/";
const DEFAULT_NAMESPACE: &str = "default";

#[derive(Default)]
pub(super) struct Table {
    pub functions: HashMap<Key, Listed>,
    triggers: HashMap<Key, Arc<Route>>,
    /// By lower-case host name.
    hosts: HashMap<String, Tree>,
    any_host: Tree,
}

/// Most functions of a large installation are never called through a given router, and need no more than their route.
pub(super) struct Listed {
    pub route: Arc<FunctionRoute>,
    pub function: OnceLock<Arc<Function>>,
}

impl Listed {
    pub fn called(&self, first_time: impl FnOnce(Arc<FunctionRoute>) -> Arc<Function>) -> Arc<Function> {
        self.function.get_or_init(|| first_time(self.route.clone())).clone()
    }
}

pub(super) struct Match<F> {
    pub function: F,
    /// `None` for an internal route.
    pub route: Option<Arc<Route>>,
    /// How many bytes of the path the function does not see.
    pub stripped: usize,
}

/// Hashes as a [`Key`] does, which would take two allocations to make.
#[derive(Hash)]
struct Names<'a>(&'a str, &'a str);

impl Equivalent<Key> for Names<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        (self.0, self.1) == (key.namespace.as_str(), key.name.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Miss {
    NoRoute,
    WrongMethod,
}

/// One way to call a function.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entrance {
    pub path: String,
    pub host: String,
    /// Empty for any.
    pub methods: Vec<String>,
    pub functions: Vec<Key>,
}

pub(super) fn internal_path(function: &Key) -> String {
    match function.namespace.as_str() {
        DEFAULT_NAMESPACE => format!("{INTERNAL}{}", function.name),
        _ => format!("{INTERNAL}{function}"),
    }
}

impl Table {
    /// Every trigger, and the internal route of each function that has none.
    pub fn entrances(&self) -> Vec<Entrance> {
        let routes = || self.triggers.values().filter(|route| self.has_functions_of(route));
        let routed: HashSet<_> = routes().flat_map(|route| route.functions()).collect();
        let triggers = routes().map(|route| Entrance {
            path: route.trigger.path.template().to_owned(),
            host: route.trigger.host.clone(),
            methods: route.trigger.methods.iter().map(Method::to_string).collect(),
            functions: route.functions().cloned().collect(),
        });
        let internal = self.functions.keys().filter(|key| !routed.contains(key)).map(|key| Entrance {
            path: internal_path(key),
            host: String::new(),
            methods: Vec::new(),
            functions: vec![key.clone()],
        });
        let mut entrances: Vec<_> = triggers.chain(internal).collect();
        entrances.sort();
        entrances
    }

    pub fn called(&self) -> impl Iterator<Item = &Arc<Function>> {
        self.functions.values().filter_map(|listed| listed.function.get())
    }

    pub fn trigger_keys(&self) -> impl Iterator<Item = &Key> {
        self.triggers.keys()
    }

    pub fn set_trigger(&mut self, route: Arc<Route>) {
        self.remove_trigger(&route.trigger.key);
        self.triggers.insert(route.trigger.key.clone(), route.clone());
        let host = route.trigger.host.to_ascii_lowercase();
        let tree = if host.is_empty() { &mut self.any_host } else { self.hosts.entry(host).or_default() };
        tree.insert(route);
    }

    pub fn remove_trigger(&mut self, key: &Key) {
        let Some(route) = self.triggers.remove(key) else { return };
        let host = route.trigger.host.to_ascii_lowercase();
        let tree = self.hosts.get_mut(&host).unwrap_or(&mut self.any_host);
        tree.remove(&route);
        if tree.is_empty() {
            self.hosts.remove(&host);
        }
    }

    /// `None` if the path is not under `/fission-function/`, where no trigger is looked for.
    pub fn find_internal(&self, path: &str) -> Option<Result<Match<&Listed>, Miss>> {
        let mut segments = path.strip_prefix(INTERNAL)?.split('/');
        let first = segments.next()?;
        let second = segments.next();
        let find = |namespace, name, length| {
            let function = self.functions.get(&Names(namespace, name))?;
            Some(Match { function, route: None, stripped: INTERNAL.len() + length })
        };
        let in_namespace = second.filter(|_| first != DEFAULT_NAMESPACE);
        let found = in_namespace.and_then(|name| find(first, name, first.len() + 1 + name.len()));
        Some(found.or_else(|| find(DEFAULT_NAMESPACE, first, first.len())).ok_or(Miss::NoRoute))
    }

    pub fn find_trigger(&self, host: &str, method: &Method, path: &str) -> Result<Match<&Listed>, Miss> {
        let route = self.best(host, path, |trigger| trigger.methods.contains(method))?;
        let function = route.draw().and_then(|key| self.functions.get(key)).ok_or(Miss::NoRoute)?;
        Ok(Match { function, route: Some(route.clone()), stripped: route.stripped(path) })
    }

    /// The policy that answers a preflight: that of the trigger which would be called, if there is one.
    pub fn find_cors(&self, host: &str, method: &Method, path: &str) -> Option<&Cors> {
        let called = self.best(host, path, |trigger| trigger.methods.contains(method));
        called.or_else(|_| self.best(host, path, |trigger| trigger.cors.is_some())).ok()?.trigger.cors.as_deref()
    }

    fn best(&self, host: &str, path: &str, is_fit: impl Fn(&Trigger) -> bool) -> Result<&Arc<Route>, Miss> {
        let mut miss = Miss::NoRoute;
        for tree in self.trees_of(host).into_iter().flatten().chain([&self.any_host]) {
            let mut best: Option<&Arc<Route>> = None;
            tree.visit(path, &mut |route| {
                if best.is_some_and(|best| best.rank(path) < route.rank(path)) || !self.has_functions_of(route) {
                    return;
                }
                if is_fit(&route.trigger) {
                    best = Some(route);
                } else if !route.trigger.methods.is_empty() {
                    miss = Miss::WrongMethod;
                }
            });
            if let Some(route) = best {
                return Ok(route);
            }
        }
        Err(miss)
    }

    /// v1.27 compares the host with its port and v1.22 without, so both are tried.
    fn trees_of(&self, host: &str) -> [Option<&Tree>; 2] {
        if self.hosts.is_empty() {
            return [None, None];
        }
        let host = host.to_ascii_lowercase();
        [self.hosts.get(&host), host.rsplit_once(':').and_then(|(name, _)| self.hosts.get(name))]
    }

    fn has_functions_of(&self, route: &Route) -> bool {
        route.functions().all(|key| self.functions.contains_key(key))
    }
}
