//! Fetches what `tapline status` shows, and groups it by function.

use std::{collections::BTreeMap, time::SystemTime};

use super::queue;
use crate::{
    catalog::sequence_of,
    contract::{
        Client, Error, Event, Filter, FunctionInfo, Key, LeaseInfo, LeaseState, Namespace, PodInfo, PodState, PodTime,
        QueueStatus, RecentTraffic, RequestInfo, TraceId, WaiterInfo,
    },
};

const RECENT_EVENTS: u32 = 20;
const LAST_ERRORS: usize = 10;

pub(super) struct Report {
    pub time: SystemTime,
    /// Whether a function was asked for by name. Only then are leases, waiters and events fetched.
    pub is_detailed: bool,
    pub functions: Vec<Function>,
    pub queue: QueueStatus,
    /// Empty if a function was asked for by name.
    pub costs: Vec<(Namespace, PodTime)>,
}

pub(super) struct Function {
    pub info: FunctionInfo,
    pub pods: Vec<PodInfo>,
    pub leases: Vec<LeaseInfo>,
    pub waiters: Vec<WaiterInfo>,
    /// Oldest first.
    pub events: Vec<Event>,
    /// Fetched only for a function that was asked for by name.
    pub recent: Option<RecentTraffic>,
    /// Its published versions, oldest first.
    pub versions: Vec<Function>,
}

impl Report {
    pub async fn fetch(client: &Client, named: Option<&Filter>) -> Result<Self, Error> {
        let filter = Filter { versions: true, ..named.cloned().unwrap_or_default() };
        let holders = async {
            if named.is_none() {
                return Ok(Default::default());
            }
            tokio::try_join!(client.leases_in(&filter), client.waiters(&filter))
        };
        let (listed, pods, (leases, waiters), mut queue) =
            tokio::try_join!(client.functions_in(&filter), client.pods(&filter), holders, client.queue_status())?;
        queue::retain(&mut queue, &filter);
        let mut pods = by_function(pods, |pod| pod.function.key());
        let mut leases = by_function(leases, |lease| lease.function.key());
        let mut waiters = by_function(waiters, |waiter| waiter.function.key());

        let mut functions = BTreeMap::<Key, Function>::new();
        for info in listed {
            let key = &info.meta.key().clone();
            let mut events = Vec::new();
            let mut recent = None;
            if named.is_some() {
                recent = match client.traffic(key).await {
                    // A router's certificate may see the rest.
                    Err(Error::Denied) => None,
                    traffic => traffic?,
                };
                let own = Filter::function(key.namespace.as_str(), key.name.as_str());
                events.extend(client.events(&own, RECENT_EVENTS).await?.into_iter().rev());
            }
            let mut pods = pods.remove(key).unwrap_or_default();
            pods.sort_by_key(|pod| pod.since);
            let leases = leases.remove(key).unwrap_or_default();
            let waiters = waiters.remove(key).unwrap_or_default();
            let function = Function { info, pods, leases, waiters, events, recent, versions: Vec::new() };
            // A function is listed before its versions.
            match functions.get_mut(&key.unqualified()) {
                Some(live) => {
                    live.versions.push(function);
                    live.versions.sort_by_key(|version| sequence_of(version.info.meta.key()));
                }
                None => drop(functions.insert(key.clone(), function)),
            }
        }
        let functions = functions.into_values().collect();
        let costs = if named.is_some() { Vec::new() } else { client.costs().await? };
        Ok(Self { time: SystemTime::now(), is_detailed: named.is_some(), functions, queue, costs })
    }
}

fn by_function<Row>(rows: Vec<Row>, function: impl Fn(&Row) -> &Key) -> BTreeMap<Key, Vec<Row>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        groups.entry(function(&row).clone()).or_default().push(row);
    }
    groups
}

impl Function {
    /// Itself, and those of its versions about which there is something to say.
    pub fn with_used_versions(&self) -> impl Iterator<Item = &Self> + Clone {
        let is_used = |it: &&Self| !it.pods.is_empty() || it.info.requests > 0 || it.info.last_error.is_some();
        [self].into_iter().chain(self.versions.iter().filter(is_used))
    }

    /// Slots that could take a request now, whether they are free or a router keeps them.
    pub fn idle_slots(&self) -> u64 {
        let serving = self.pods.iter().filter(|pod| pod.state == PodState::Serving);
        serving.map(|pod| u64::from(pod.slots.saturating_sub(pod.busy_leases))).sum()
    }

    /// Newest first.
    pub fn last_errors(&self) -> impl Iterator<Item = &RequestInfo> {
        let requests = self.recent.iter().flat_map(|recent| &recent.requests);
        requests.filter(|request| request.error.is_some()).take(LAST_ERRORS)
    }

    /// The link to a request's trace, or without `--trace-url` its id. `None` unless the trace was exported.
    pub fn trace(&self, id: Option<TraceId>) -> Option<String> {
        let (recent, id) = self.recent.as_ref().zip(id).filter(|(recent, id)| recent.is_exported(*id))?;
        Some(recent.link_to(id).unwrap_or_else(|| id.to_string()))
    }

    /// The share of requests that needed no new pod.
    pub fn reuse(&self) -> Option<f64> {
        let FunctionInfo { requests, cold_starts, .. } = self.info;
        (requests > 0).then(|| requests.saturating_sub(cold_starts) as f64 / requests as f64)
    }
}

pub(super) fn pod_state(state: PodState) -> &'static str {
    match state {
        PodState::Starting => "starting",
        PodState::Serving => "serving",
        PodState::Draining => "draining",
        PodState::Recovering => "recovering",
    }
}

pub(super) fn lease_state(state: LeaseState) -> &'static str {
    match state {
        LeaseState::Busy => "busy",
        LeaseState::Idle => "idle",
        LeaseState::Parked => "parked",
    }
}
