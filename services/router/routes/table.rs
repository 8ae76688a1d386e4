//! Finds the route for a request. A lookup's cost depends on the path's length, not on the number of routes.

use std::{collections::HashSet, sync::Arc};

use hashbrown::{Equivalent, HashMap};
use http::Method;

use super::{route::Route, tree::Tree};
use crate::contract::{AliasTarget, FunctionConfig, Key, Trigger};

const INTERNAL: &str = "/fission-function/";
const DEFAULT_NAMESPACE: &str = "default";

#[derive(Default)]
pub(crate) struct Table {
    /// The functions and their versions.
    pub functions: HashMap<Key, Arc<FunctionConfig>>,
    pub aliases: HashMap<Key, Arc<AliasTarget>>,
    triggers: HashMap<Key, Arc<Route>>,
    /// By lower-case host name.
    pub(super) hosts: HashMap<String, Tree>,
    pub(super) any_host: Tree,
}

/// What a request's path matched.
pub(crate) enum Match {
    Trigger(Arc<Route>),
    /// A path under `/fission-function/`, whose first `prefix_bytes` name the function.
    Internal {
        function: Key,
        prefix_bytes: usize,
    },
}

impl Match {
    pub fn route(&self) -> Option<&Arc<Route>> {
        match self {
            Self::Trigger(route) => Some(route),
            Self::Internal { .. } => None,
        }
    }
}

/// A namespace and a name that hash like a [`Key`]. Making a `Key` for a lookup would take two allocations.
#[derive(Hash)]
struct Names<'a>(&'a str, &'a str);

impl Equivalent<Key> for Names<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        (self.0, self.1) == (key.namespace.as_str(), key.name.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Miss {
    NoRoute,
    /// An internal route names a version or an alias that is not served.
    NoVersion,
    WrongMethod,
}

/// A URL that reaches a function, for `tapline run` to print.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RouteSummary {
    pub path: String,
    pub host: String,
    /// Empty for any.
    pub methods: Vec<String>,
    pub functions: Vec<Key>,
}

pub(crate) fn internal_path(function: &Key) -> String {
    match function.namespace.as_str() {
        DEFAULT_NAMESPACE => format!("{INTERNAL}{}", function.name),
        _ => format!("{INTERNAL}{function}"),
    }
}

impl Table {
    /// Lists every trigger, and the internal route of each function and alias that has none.
    pub fn summaries(&self) -> Vec<RouteSummary> {
        let routes = || self.triggers.values().filter(|route| self.has_functions_of(route));
        let routed: HashSet<_> = routes().flat_map(|route| route.functions()).collect();
        let triggers = routes().map(|route| RouteSummary {
            path: route.trigger.path.template().to_owned(),
            host: route.trigger.host.clone(),
            methods: route.trigger.methods.iter().map(Method::to_string).collect(),
            functions: route.functions().cloned().collect(),
        });
        let live = self.functions.keys().filter(|key| key.qualifier().is_none());
        let internal = live.chain(self.aliases.keys()).filter(|key| !routed.contains(key)).map(|key| RouteSummary {
            path: internal_path(key),
            host: String::new(),
            methods: Vec::new(),
            functions: vec![key.clone()],
        });
        let mut summaries: Vec<_> = triggers.chain(internal).collect();
        summaries.sort();
        summaries
    }

    pub fn trigger_keys(&self) -> impl Iterator<Item = &Key> {
        self.triggers.keys()
    }

    pub fn trigger(&self, key: &Key) -> Option<&Arc<Route>> {
        self.triggers.get(key)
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
    pub fn find_internal(&self, path: &str) -> Option<Result<Match, Miss>> {
        let mut segments = path.strip_prefix(INTERNAL)?.split('/');
        let first = segments.next()?;
        let second = segments.next();
        let find = |namespace, name, length| {
            let names = Names(namespace, name);
            let function = self.functions.get_key_value(&names).map(|(key, _)| key);
            let function = function.or_else(|| Some(self.aliases.get_key_value(&names)?.0))?;
            Some(Match::Internal { function: function.clone(), prefix_bytes: INTERNAL.len() + length })
        };
        let is_qualified = |name: &str| name.contains(':');
        // As in Fission, the namespace `default` may be spelled out only before a version or an alias.
        let in_namespace = second.filter(|name| first != DEFAULT_NAMESPACE || is_qualified(name));
        let found = in_namespace.and_then(|name| find(first, name, first.len() + 1 + name.len()));
        Some(found.or_else(|| find(DEFAULT_NAMESPACE, first, first.len())).ok_or_else(|| {
            if is_qualified(first) || second.is_some_and(is_qualified) { Miss::NoVersion } else { Miss::NoRoute }
        }))
    }

    pub fn find_trigger(&self, host: &str, method: &Method, path: &str) -> Result<&Arc<Route>, Miss> {
        self.best(host, path, |trigger| trigger.methods.contains(method))
    }

    /// The trigger whose CORS policy answers a preflight. That is the one which the real request would match, or, if no
    /// trigger has the method, any one with a policy.
    pub fn find_for_preflight(&self, host: &str, method: &Method, path: &str) -> Option<&Arc<Route>> {
        let with_any_policy = |_| self.best(host, path, |trigger| trigger.cors.is_some());
        self.find_trigger(host, method, path).or_else(with_any_policy).ok().filter(|route| route.trigger.cors.is_some())
    }

    fn best(&self, host: &str, path: &str, accepts: impl Fn(&Trigger) -> bool) -> Result<&Arc<Route>, Miss> {
        let mut miss = Miss::NoRoute;
        for tree in self.trees_of(host).into_iter().flatten().chain([&self.any_host]) {
            let mut best: Option<&Arc<Route>> = None;
            tree.visit(path, &mut |route| {
                if best.is_some_and(|best| best.rank(path) < route.rank(path)) || !self.has_functions_of(route) {
                    return;
                }
                if accepts(&route.trigger) {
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

    /// Fission v1.27 compares the host with its port and v1.22 without, so both are tried.
    fn trees_of(&self, host: &str) -> [Option<&Tree>; 2] {
        if self.hosts.is_empty() {
            return [None, None];
        }
        let host = host.to_ascii_lowercase();
        [self.hosts.get(&host), host.rsplit_once(':').and_then(|(name, _)| self.hosts.get(name))]
    }

    fn has_functions_of(&self, route: &Route) -> bool {
        let has = |key: &Key| self.functions.contains_key(key);
        route.functions().all(|key| has(key) || self.aliases.get(key).is_some_and(|alias| alias.versions().all(has)))
    }
}
