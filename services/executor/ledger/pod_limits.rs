//! Optional limits on the pods of each namespace and each Environment.
//!
//! They count as `concurrency` does: pods that are starting or serving. A function that has a pod and may not have
//! another keeps its waiters queued. One that has none takes the place of an idle pod, or else refuses them.

use std::{collections::BTreeMap, fmt};

use crate::contract::{Key, Namespace, PerName};

#[derive(Clone, Debug, Default)]
pub(crate) struct PodLimits {
    pub namespaces: PodLimit<Namespace>,
    pub environments: PodLimit<Key>,
}

pub(crate) type PodLimit<Name> = PerName<Name, usize>;

/// A namespace or an Environment that has a limit, with that limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Group {
    Namespace(Namespace, usize),
    Environment(Key, usize),
}

impl Group {
    pub fn limit(&self) -> usize {
        match self {
            Self::Namespace(_, limit) | Self::Environment(_, limit) => *limit,
        }
    }
}

/// Says that the group is full.
impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace(name, limit) => {
                write!(f, "namespace {name} is at its limit of {limit} pods (--max-namespace-pods)")
            }
            Self::Environment(key, limit) => {
                write!(f, "environment {key} is at its limit of {limit} pods (--max-environment-pods)")
            }
        }
    }
}

#[derive(Default)]
pub(super) struct PodCounts {
    pub limits: PodLimits,
    groups: BTreeMap<Group, Members>,
}

/// The functions of a group that have pods.
#[derive(Default)]
struct Members {
    pods: BTreeMap<Key, usize>,
    total: usize,
}

impl PodCounts {
    pub fn groups_of(&self, function: &Key, environment: Option<&Key>) -> Vec<Group> {
        let namespace = &function.namespace;
        let namespace = self.limits.namespaces.of(namespace).map(|limit| Group::Namespace(namespace.clone(), limit));
        let environment =
            environment.and_then(|key| Some(Group::Environment(key.clone(), self.limits.environments.of(key)?)));
        namespace.into_iter().chain(environment).collect()
    }

    pub fn set(&mut self, function: &Key, groups: &[Group], pods: usize) {
        for group in groups {
            let members = self.groups.entry(group.clone()).or_default();
            let before =
                if pods == 0 { members.pods.remove(function) } else { members.pods.insert(function.clone(), pods) };
            members.total = members.total + pods - before.unwrap_or(0);
            if members.pods.is_empty() {
                self.groups.remove(group);
            }
        }
    }

    /// The group's functions that have pods.
    pub fn members(&self, group: &Group) -> impl Iterator<Item = &Key> {
        self.groups.get(group).into_iter().flat_map(|members| members.pods.keys())
    }

    pub fn total(&self, group: &Group) -> usize {
        self.groups.get(group).map_or(0, |members| members.total)
    }

    /// The most pods that the function may have beside those of the others, and the group that allows it the fewest.
    pub fn allowance(&self, function: &Key, groups: &[Group]) -> Option<(usize, Group)> {
        let others = |members: &Members| members.total - members.pods.get(function).unwrap_or(&0);
        let allowance = |group: &Group| group.limit().saturating_sub(self.groups.get(group).map_or(0, others));
        // Of two that allow as few, the Environment is named. Evicting one of its pods usually makes room in both.
        groups.iter().rev().map(|group| (allowance(group), group.clone())).min_by_key(|(pods, _)| *pods)
    }
}
