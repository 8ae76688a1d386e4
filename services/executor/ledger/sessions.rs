//! Handles the routers' control streams: the hello that opens a session, later messages, and the session's end.

use std::{
    collections::{BTreeSet, HashSet},
    time::{Duration, Instant},
};

use super::{
    Ledger,
    command::{Command, RetireReason},
    context::{Context, Router, leases_of},
    demand::{RouterDemand, WaitingRequests},
    function::{Function, Scaler},
    pod::Lease,
};
use crate::contract::{
    Error, Fault, FromRouter, FunctionUsage, Hello, Holding, Key, LeaseEvent, LeaseId, LeaseNumber, PodName, RouterId,
    Session, ToRouter,
};

impl Ledger {
    /// Ends the router's current session in favour of `new`. Fails if `new` is not the newer of the two.
    pub fn end_previous_session(&mut self, now: Instant, new: &Session) -> Result<(), Error> {
        if self.cx.routers.get(&new.router).is_some_and(|known| known.session >= new.number) {
            return Err(Error::StaleSession);
        }
        self.end_session(now, &new.router);
        Ok(())
    }

    /// Opens a session. The hello lists every lease that the router holds: those continue, and its others are freed.
    pub fn hello(&mut self, now: Instant, hello: Hello) -> Result<(), Error> {
        let Hello { session, holdings, term, remembered_routers, pod } = hello;
        self.end_previous_session(now, &session)?;
        let router = &session.router;
        if self.cx.routers.is_empty() {
            // No checks ran while there were no routers, and that gap must not be taken for a pause.
            self.last_heartbeat_check = now;
        }
        let known = Router {
            session: session.number,
            is_connected: true,
            last_heard: now,
            disconnected_at: now,
            is_overdue: false,
            pod,
            has_pod_ended: false,
            follows_terms: term.is_some(),
        };
        self.cx.routers.insert(router.clone(), known);
        self.cx.send_control(router, ToRouter::Welcome);
        if self.cx.is_term_expired {
            self.cx.send_control(router, ToRouter::TermChanged { is_expired: true });
        }

        let listed: HashSet<_> = holdings.iter().flat_map(|it| &it.leases).map(|(number, _)| *number).collect();
        self.update_functions_of_router(now, router, |function, cx| {
            function.release_if(cx, router, |it| !listed.contains(it))
        });
        for Holding { function: key, leases } in holdings {
            let resumed = self.update(now, &key, |function, cx| {
                leases.iter().for_each(|(number, pod)| function.resume_lease(cx, LeaseId::of(router, *number), pod));
            });
            if resumed.is_none() {
                for (number, _) in leases {
                    self.cx.send_control(router, ToRouter::Recalled { function: key.clone(), number });
                }
            }
        }
        self.router_resumed(now, router, &remembered_routers);
        self.merge_remembered_routers(router, remembered_routers);
        Ok(())
    }

    /// Handles a message that follows the hello. Any message counts as a heartbeat.
    pub fn router_message(&mut self, now: Instant, session: &Session, message: FromRouter) {
        if !self.cx.is_open(session) {
            return;
        }
        let router = &session.router;
        if let Some(known) = self.cx.routers.get_mut(router) {
            known.last_heard = now;
            known.has_pod_ended = false;
        }
        match message {
            FromRouter::Usage { functions, .. } => {
                for usage in functions {
                    self.update(now, &usage.function, |function, cx| function.record_usage(cx, router, &usage));
                }
            }
            FromRouter::Answer(answer) => {
                let held: HashSet<_> = answer.numbers.iter().collect();
                self.update(now, &answer.function, |function, cx| {
                    // The releases of the leases that the answer leaves out may still be on their way.
                    function.release_if(cx, router, |number| *number <= answer.last_number && !held.contains(number));
                    if let Scaler::Pooled(scaler) = &mut function.scaler {
                        scaler.poll_answered(cx, router, &answer);
                    }
                });
            }
            FromRouter::PodFault { number, fault } => {
                let id = LeaseId::of(router, number);
                if let Some(key) = self.cx.function_of_lease.get(&id).cloned() {
                    self.update(now, &key, |function, cx| function.pod_fault(cx, &id, fault));
                }
            }
            FromRouter::Released { number, idle } => self.release(now, &LeaseId::of(router, number), idle),
            FromRouter::RoutersRemembered { serial } => self.admit_remembered_routers(serial),
            FromRouter::Traffic(_) => {}
            FromRouter::Goodbye => {
                self.end_session(now, router);
                self.update_functions_of_router(now, router, |function, cx| function.release_if(cx, router, |_| true));
                self.cx.routers.remove(router);
            }
        }
    }

    pub fn control_stream_ended(&mut self, now: Instant, session: &Session) {
        if self.cx.is_open(session) {
            self.end_session(now, &session.router);
        }
    }

    /// Drops the router's waiters. Its leases stay taken, because its requests may still be running.
    pub(super) fn end_session(&mut self, now: Instant, router: &RouterId) {
        let Some(known) = self.cx.routers.get_mut(router).filter(|known| known.is_connected) else { return };
        known.is_connected = false;
        known.disconnected_at = now;
        self.cx.commands.push(Command::EndSession(router.clone()));
        self.update_functions_of_router(now, router, |Function { state, .. }, cx| {
            let Some(demand) = state.routers.0.get_mut(router) else { return };
            demand.reset_session();
            for number in demand.acquires().collect::<Vec<_>>() {
                state.release(cx, &LeaseId::of(router, number), Duration::ZERO);
            }
        });
    }

    /// Updates every function for which the router has a lease, an acquire or waiting requests.
    pub(super) fn update_functions_of_router(
        &mut self,
        now: Instant,
        router: &RouterId,
        mut change: impl FnMut(&mut Function, &mut Context),
    ) {
        let leased = self.cx.function_of_lease.range(leases_of(router)).map(|(_, key)| key);
        let reported = self.functions.iter().filter(|(_, function)| function.state.routers.0.contains_key(router));
        for key in leased.chain(reported.map(|(key, _)| key)).cloned().collect::<BTreeSet<Key>>() {
            self.update(now, &key, &mut change);
        }
    }
}

impl Function {
    /// Ends those of the router's leases and waiters that match.
    fn release_if(&mut self, cx: &mut Context, router: &RouterId, matches: impl Fn(&LeaseNumber) -> bool) {
        let leased = self.state.leases.range(leases_of(router)).map(|(id, _)| id.number);
        let queued = self.state.routers.0.get(router).into_iter().flat_map(RouterDemand::acquires);
        for number in leased.chain(queued).filter(matches).collect::<Vec<_>>() {
            self.state.release(cx, &LeaseId::of(router, number), Duration::ZERO);
        }
    }

    /// Continues a lease that a hello listed. After a fail-over, this is how the ledger first learns of it.
    fn resume_lease(&mut self, cx: &mut Context, id: LeaseId, pod: &PodName) {
        let slots = self.slots_per_pod();
        let state = &mut self.state;
        if let Some(lease) = state.leases.get_mut(&id) {
            // The lease now lives on the control stream, so its own stream is ended.
            if std::mem::take(&mut lease.has_stream) {
                cx.commands.push(Command::Lease(id.clone(), LeaseEvent::Ended(Ok(()))));
            }
        } else if !cx.function_of_lease.contains_key(&id) {
            let lease = Lease::new(pod.clone(), state.config.meta.clone(), cx.now);
            state.insert_lease(cx, id.clone(), Lease { has_stream: false, ..lease });
        }
        let pod = state.leases.get(&id).and_then(|lease| state.pods.get_key_value(&lease.pod));
        match pod.filter(|(_, pod)| !pod.is_draining()) {
            // The pod is unknown or draining. An earlier recall may have been lost with the old session.
            None => state.recall(cx, &id),
            Some((name, pod)) if slots.is_some_and(|slots| pod.leases.len() > slots) => {
                state.drain(cx, &name.clone(), RetireReason::Overbooked);
            }
            Some(_) => {}
        }
    }

    fn pod_fault(&mut self, cx: &mut Context, id: &LeaseId, fault: Fault) {
        let Some(lease) = self.state.leases.get_mut(id) else { return };
        lease.has_timed_out |= fault == Fault::TimedOut;
        let pod = lease.pod.clone();
        match (&mut self.scaler, fault) {
            (Scaler::Pooled(_), Fault::Unreachable) => self.state.drain(cx, &pod, RetireReason::Unreachable),
            (Scaler::Pooled(_), Fault::TimedOut) => self.state.drain(cx, &pod, RetireReason::TimedOut),
            (Scaler::Replicated(scaler), _) => scaler.eject(&mut self.state, cx, id, pod),
        }
    }

    fn record_usage(&mut self, cx: &Context, router: &RouterId, usage: &FunctionUsage) {
        if let Scaler::Pooled(scaler) = &mut self.scaler {
            scaler.start_policy.requests_finished(usage.finished.requests, usage.finished.time);
            scaler.underuse.record(Some(router), usage.most_busy_slots as usize);
        }
        let state = &mut self.state;
        state.has_been_called |= usage.requests > 0;
        state.requests = state.requests.saturating_add(usage.requests);
        let (waited, trace) = usage.longest_wait.unwrap_or_default();
        let waiting =
            WaitingRequests { count: usage.waiters, since: cx.now.checked_sub(waited).unwrap_or(cx.now), trace };
        state.routers.0.entry(router.clone()).or_default().reported = (usage.waiters > 0).then_some(waiting);
        for report in &usage.leases {
            if let Some(lease) = state.leases.get_mut(&LeaseId::of(router, report.number)) {
                lease.busy = report.busy;
                lease.since = cx.now.checked_sub(report.lasted).unwrap_or(lease.since);
                lease.requests = report.requests;
                lease.trace = report.trace;
            }
        }
    }
}
