//! Reads the ledger for the `Admin` service: pages of functions, leases, pods and waiters.

use std::{
    collections::BTreeMap,
    ops::Bound,
    time::{Instant, SystemTime},
};

use super::{
    Ledger,
    command::RetireReason,
    context::{Context, saturating_u32},
    demand::WaitingRequests,
    function::{Function, Scaler},
    pod::{Origin, Phase, Pod, holder_name},
};
use crate::contract::{
    FunctionInfo, FunctionKind, Key, LeaseId, LeaseInfo, LeaseState, Page, PodInfo, PodName, PodState, PolicyInfo,
    Query, Reason, WaiterInfo,
};

/// The current time on both the monotonic and the wall clock, to show the ledger's instants as dates.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub instant: Instant,
    pub date: SystemTime,
}

impl Clock {
    fn date_of(self, past: Instant) -> SystemTime {
        self.date.checked_sub(self.instant.saturating_duration_since(past)).unwrap_or(self.date)
    }
}

const MAX_NAMED_HOLDERS: usize = 10;

/// What an acquire finds when it joins the queue.
pub(crate) struct QueuePlace {
    /// From 1.
    pub position: usize,
    pub reason: Reason,
    pub kind: FunctionKind,
    /// The first few, each with its number of slots.
    pub holders: Vec<(String, usize)>,
}

impl Ledger {
    /// For the newest acquire. `None` if it has been answered already.
    pub fn queue_place(&self, id: &LeaseId) -> Option<QueuePlace> {
        let function = self.functions.get(self.cx.function_of_lease.get(id)?)?;
        let state = Some(&function.state).filter(|state| !state.leases.contains_key(id))?;
        let leases = Vec::from_iter(&state.leases);
        let by_holder = leases.chunk_by(|(one, _), (other, _)| one.router.is_some() && one.router == other.router);
        let holders = by_holder.map(|leases| (holder_name(leases[0].0, leases[0].1.peer), leases.len()));
        Some(QueuePlace {
            position: state.queue.len() + state.sticky.len(),
            reason: function.wait_reason(),
            kind: state.config.limits.kind,
            holders: holders.take(MAX_NAMED_HOLDERS).collect(),
        })
    }

    /// The pods that a change of the function would put out of service.
    pub fn active_pods(&self, key: &Key) -> Vec<PodName> {
        let pods = self.functions.get(key).into_iter().flat_map(|function| &function.state.pods);
        pods.filter(|(_, pod)| !pod.is_draining()).map(|(name, _)| name.clone()).collect()
    }

    pub fn function(&self, key: &Key) -> Option<FunctionInfo> {
        self.functions.get(key)?.info(&self.cx, self.cx.now)
    }

    pub fn functions(&self, query: &Query, clock: Clock) -> Page<FunctionInfo> {
        let functions = self.resume_listing(query).filter(|(_, last_row)| last_row.is_none());
        let rows = functions.filter_map(|(function, _)| function.info(&self.cx, clock.instant));
        query.page(rows, |info| (info.meta.key().clone(), String::new()))
    }

    pub fn leases(&self, query: &Query, clock: Clock) -> Page<LeaseInfo> {
        let rows = self.resume_listing(query).flat_map(|(Function { state, .. }, last_row)| {
            let after = last_row.and_then(|id| id.parse::<LeaseId>().ok()).map_or(Bound::Unbounded, Bound::Excluded);
            state.leases.range((after, Bound::Unbounded)).filter_map(move |(id, lease)| {
                let pod = state.pods.get(&lease.pod)?;
                let (lease_state, since) = lease.state(&self.cx, id);
                Some(LeaseInfo {
                    lease_id: id.to_string(),
                    function: lease.function.clone(),
                    pod: lease.pod.to_string(),
                    address: pod.endpoint.address,
                    holder: holder_name(id, lease.peer),
                    state: lease_state,
                    since: clock.date_of(since),
                    requests: lease.requests,
                    recalled: pod.is_draining(),
                    trace_id: lease.trace,
                })
            })
        });
        let rows = rows.filter(|info| query.filter.matches_pod(&info.pod) && query.filter.matches_holder(&info.holder));
        query.page(rows, |info| (info.function.key().clone(), info.lease_id.clone()))
    }

    pub fn pods(&self, query: &Query, clock: Clock) -> Page<PodInfo> {
        self.page_of_named_rows(query, |function| {
            let mut rows = BTreeMap::new();
            if let (Scaler::Pooled(scaler), None) = (&function.scaler, &query.filter.pod) {
                // A starting pod has no name yet. The space sorts it first, and no real name contains one.
                let starts = scaler.starts.in_progress.iter();
                rows.extend(starts.map(|(id, origin)| (format!(" {id:020}"), function.start_info(origin, clock))));
            }
            let pods = function.state.pods.iter().filter(|(name, _)| query.filter.matches_pod(name.as_str()));
            rows.extend(pods.map(|(name, pod)| (name.to_string(), function.pod_info(&self.cx, name, pod, clock))));
            rows
        })
    }

    pub fn waiters(&self, query: &Query, clock: Clock) -> Page<WaiterInfo> {
        self.page_of_named_rows(query, |function| {
            let row = |(holder, waiting): (String, WaitingRequests)| {
                let info = WaiterInfo {
                    function: function.state.config.meta.clone(),
                    holder: holder.clone(),
                    requests: waiting.count,
                    since: clock.date_of(waiting.since),
                    trace_id: waiting.trace,
                    reason: function.wait_reason(),
                };
                (holder, info)
            };
            let holders = function.waiters_by_holder().into_iter();
            holders.filter(|(holder, _)| query.filter.matches_holder(holder)).map(row).collect()
        })
    }

    pub fn find_pod(&self, name: &PodName, clock: Clock) -> Option<PodInfo> {
        let mut functions = self.functions.values();
        functions.find_map(|function| Some(function.pod_info(&self.cx, name, function.state.pods.get(name)?, clock)))
    }

    /// The functions that the query selects, from the one in which the previous page ended. That one comes with the
    /// name of the page's last row.
    fn resume_listing<'a>(&'a self, query: &'a Query) -> impl Iterator<Item = (&'a Function, Option<&'a String>)> {
        let from = query.after.as_ref().map_or(Bound::Unbounded, |(key, _)| Bound::Included(key));
        let selected =
            self.functions.range::<Key, _>((from, Bound::Unbounded)).filter(|(key, _)| query.filter.matches(key));
        selected.map(|(key, function)| (function, query.after.as_ref().filter(|(it, _)| it == key).map(|(_, row)| row)))
    }

    fn page_of_named_rows<R>(&self, query: &Query, rows_of: impl Fn(&Function) -> BTreeMap<String, R>) -> Page<R> {
        let rows = self.resume_listing(query).flat_map(|(function, last_row)| {
            let rows = rows_of(function).into_iter().filter(move |(name, _)| Some(name) > last_row);
            rows.map(|(name, row)| ((function.state.key().clone(), name), row))
        });
        let Page { rows, next } = query.page(rows, |(position, _)| position.clone());
        Page { rows: rows.into_iter().map(|(_, row)| row).collect(), next }
    }
}

impl Function {
    /// `None` for a deleted function.
    fn info(&self, cx: &Context, now: Instant) -> Option<FunctionInfo> {
        let stats = self.stats(cx);
        let last_error = match &self.scaler {
            Scaler::Pooled(scaler) => scaler.starts.last_failure().map(|failure| &failure.error),
            Scaler::Replicated(scaler) => scaler.last_error.as_ref(),
        };
        (!self.state.is_deleted).then(|| FunctionInfo {
            meta: self.state.config.meta.clone(),
            pods: saturating_u32(stats.serving_pods),
            starting_pods: saturating_u32(stats.starting_pods),
            draining_pods: saturating_u32(stats.draining_pods),
            leases: saturating_u32(self.state.leases.len()),
            busy_leases: saturating_u32(stats.busy_leases + stats.parked_leases),
            waiters: saturating_u32(stats.waiters),
            requests: stats.requests,
            cold_starts: self.state.cold_starts,
            last_error: self.last_refusal.as_ref().map(ToString::to_string).or(last_error.map(ToString::to_string)),
            policy: self.policy_info(now),
            aliases: Vec::new(),
            traffic: None,
        })
    }

    fn policy_info(&self, now: Instant) -> Option<PolicyInfo> {
        let Scaler::Pooled(scaler) = &self.scaler else { return None };
        let idle_timeout = self.state.config.limits.idle_timeout;
        let (learned_cost, fixed_cost) = scaler.keep_alive.costs(now, idle_timeout);
        Some(PolicyInfo {
            waits_for_slots: self.state.policies.waits_for_slots,
            run_time: scaler.start_policy.run_time,
            start_time: scaler.start_policy.start_time,
            provisioned_pods: saturating_u32(self.state.provisioned_pods()),
            keep_alive: self.state.policies.keep_alive,
            idle_timeout,
            warm_ranges: scaler.keep_alive.warm_ranges(),
            learned_cost,
            fixed_cost,
        })
    }

    fn start_info(&self, origin: &Origin, clock: Clock) -> PodInfo {
        PodInfo {
            function: self.state.config.meta.clone(),
            pod: None,
            address: None,
            state: PodState::Starting,
            since: clock.date_of(origin.since),
            reason: Reason::from(&origin.reason),
            trace_id: origin.trace,
            drain_reason: None,
            slots: self.slots_per_pod().map_or(0, saturating_u32),
            leases: 0,
            busy_leases: 0,
            idle_since: None,
        }
    }

    fn pod_info(&self, cx: &Context, name: &PodName, pod: &Pod, clock: Clock) -> PodInfo {
        let is_idle = |id| self.state.leases.get(id).is_some_and(|lease| lease.state(cx, id).0 == LeaseState::Idle);
        let (state, drain_reason) = match &pod.phase {
            Phase::Draining(reason) => (PodState::Draining, Some(reason)),
            Phase::Outdated(_) => (PodState::Draining, Some(&RetireReason::Changed)),
            _ if self.state.is_recovering => (PodState::Recovering, None),
            Phase::Serving | Phase::Spent => (PodState::Serving, None),
        };
        PodInfo {
            pod: Some(name.to_string()),
            address: Some(pod.endpoint.address),
            state,
            drain_reason: drain_reason.map(Reason::from),
            leases: saturating_u32(pod.leases.len()),
            busy_leases: saturating_u32(pod.leases.iter().filter(|id| !is_idle(id)).count()),
            idle_since: self.state.idle_since(cx, pod).map(|since| clock.date_of(since)),
            ..self.start_info(&pod.origin, clock)
        }
    }

    fn waiters_by_holder(&self) -> BTreeMap<String, WaitingRequests> {
        let mut holders = BTreeMap::new();
        for waiter in self.state.queue.iter().chain(self.state.sticky.iter()).filter(|_| self.queue_holds_requests()) {
            let first = WaitingRequests { count: 0, since: waiter.since, trace: waiter.trace };
            holders.entry(holder_name(&waiter.id, waiter.peer)).or_insert(first).count += 1;
        }
        // A router's own report takes precedence, because it may have more waiting requests than acquires.
        holders.extend(self.state.routers.0.iter().filter_map(|(id, router)| Some((id.to_string(), router.reported?))));
        holders
    }

    fn wait_reason(&self) -> Reason {
        if self.state.is_recovering {
            let text = "the executor restarted, and waits for the routers to say what they hold";
            return Reason::new("recovering", text);
        }
        if let Some(blocked) = &self.blocked {
            return blocked.obstacle.reason();
        }
        let Scaler::Pooled(scaler) = &self.scaler else { return Reason::new("starting", "no replica is ready") };
        if scaler.starts.len() > 0 {
            Reason::new("starting", format!("pods are starting: {}", scaler.starts.len()))
        } else if scaler.free_concurrency(&self.state) == 0 {
            let pods = scaler.limits.concurrency;
            let slots = scaler.limits.requests_per_pod;
            Reason::new("at_limit", format!("every slot is taken, at concurrency {pods} and requestsPerPod {slots}"))
        } else if let Some(error) = scaler.starts.last_failure().map(|failure| &failure.error) {
            Reason::new("start_failed", format!("every slot is taken, and another pod cannot be started: {error}"))
        } else if scaler.is_holding_back(&self.state) {
            Reason::new("slot_is_sooner", scaler.start_policy.estimate(scaler.load(&self.state)))
        } else if self.state.config.sticky.is_some() && self.state.queue.is_empty() {
            Reason::new("sticky", "the pods of their keys are busy")
        } else {
            Reason::new("asking", "the holders are being asked for an idle slot, before a pod is started")
        }
    }
}
