//! Adds up what the routers report of their requests, and counts how long each function's pods are busy and idle.

mod function;
mod pods;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    time::SystemTime,
};

use self::{function::FunctionRequests, pods::PodTimes};
use crate::contract::{
    Event, EventKind, FunctionTraffic, Key, Namespace, PodTime, RecentTraffic, RequestInfo, RouterId, TrafficSummary,
};

/// How many requests are kept in all. The functions that have had any share this equally, within the next two limits.
const MAX_REQUESTS: usize = 50_000;
const MAX_REQUESTS_PER_FUNCTION: usize = 5000;
const MIN_REQUESTS_PER_FUNCTION: usize = 5;
/// How many namespaces keep the cost of their deleted functions.
const MAX_NAMESPACES: usize = 10_000;

pub(super) struct Traffic {
    leader_since: SystemTime,
    functions: HashMap<Key, Function>,
    of_deleted_functions: HashMap<Namespace, PodTime>,
}

#[derive(Default)]
struct Function {
    requests: FunctionRequests,
    pods: PodTimes,
}

impl Traffic {
    pub fn new(now: SystemTime) -> Self {
        Self { leader_since: now, functions: HashMap::new(), of_deleted_functions: HashMap::new() }
    }

    fn share(&self) -> usize {
        (MAX_REQUESTS / self.functions.len().max(1)).clamp(MIN_REQUESTS_PER_FUNCTION, MAX_REQUESTS_PER_FUNCTION)
    }

    pub fn add(&mut self, now: SystemTime, router: &RouterId, report: FunctionTraffic) {
        let share = self.share();
        let FunctionTraffic { function, counts, ended, running, busy } = report;
        let function = self.functions.entry(function).or_default();
        function.requests.add(now, router, counts, ended, running);
        busy.into_iter().for_each(|time| function.pods.add_busy(now, time));
        function.shrink_to(share);
    }

    /// Starts or stops counting a pod's time, if the event calls for that.
    pub fn count_pod(&mut self, event: &Event) {
        let Some(((namespace, name), pod)) = event.function.as_ref().zip(event.pod.as_ref()) else { return };
        let Ok(function) = Key::new(namespace, name) else { return };
        let pods = &mut self.functions.entry(function).or_default().pods;
        match event.kind {
            EventKind::Started | EventKind::Adopted => pods.add(event.time, pod, event.kind == EventKind::Started),
            EventKind::Retired => pods.remove(event.time, pod),
            _ => {}
        }
    }

    /// Forgets what is too old. Only the cost remains of a function that no longer `exists` and has no pod left.
    pub fn expire(&mut self, now: SystemTime, exists: impl Fn(&Key) -> bool) {
        for (key, function) in self.functions.extract_if(|key, function| function.pods.is_empty() && !exists(key)) {
            let costs = &mut self.of_deleted_functions;
            if costs.len() < MAX_NAMESPACES || costs.contains_key(&key.namespace) {
                costs.entry(key.namespace).or_default().add(function.pods.time(now));
            }
        }
        let share = self.share();
        for function in self.functions.values_mut() {
            function.requests.expire(now);
            function.shrink_to(share);
        }
    }

    pub fn summary(&self, now: SystemTime, function: &Key) -> Option<TrafficSummary> {
        let Function { requests, pods } = self.functions.get(function)?;
        let summary = requests.summary(now, self.leader_since);
        Some(TrafficSummary { new_pods: pods.new_pods(now), pod_time: pods.time(now), ..summary })
    }

    pub fn pod_time(&self, now: SystemTime, function: &Key) -> PodTime {
        self.functions.get(function).map(|function| function.pods.time(now)).unwrap_or_default()
    }

    pub fn costs(&self, now: SystemTime) -> Vec<(Namespace, PodTime)> {
        let mut costs = BTreeMap::from_iter(self.of_deleted_functions.clone());
        for (key, function) in &self.functions {
            costs.entry(key.namespace.clone()).or_default().add(function.pods.time(now));
        }
        costs.into_iter().collect()
    }

    /// It says nothing about traces.
    pub fn recent(&self, function: &Key) -> RecentTraffic {
        let unused = Function::default();
        let Function { requests, pods } = self.functions.get(function).unwrap_or(&unused);
        RecentTraffic {
            points: requests.points().collect(),
            requests: requests.listed(),
            busy: pods.busy_times.iter().cloned().collect(),
            busy_since: pods.busy_times_since.unwrap_or(self.leader_since),
            leader_since: self.leader_since,
            trace_url: None,
        }
    }

    /// Every request that is kept of a function, and the time from which none is missing.
    pub fn requests(&self, function: &Key) -> Option<(impl Iterator<Item = &RequestInfo>, SystemTime)> {
        let requests = &self.functions.get(function)?.requests;
        Some((requests.all(), requests.complete_since.unwrap_or(self.leader_since)))
    }

    /// Finds a request of a function or of one of its versions, by its id or its trace's. It may have had several attempts.
    pub fn find(&self, function: &Key, id: &str) -> Vec<RequestInfo> {
        let functions = self.functions.iter().filter(|(key, _)| function.includes(key));
        functions.flat_map(|(_, function)| function.requests.all()).filter(|it| it.is_named(id)).cloned().collect()
    }
}

impl Function {
    fn shrink_to(&mut self, share: usize) {
        self.requests.shrink_to(share);
        self.pods.shrink_to(share);
    }
}
