//! A pod's life outside the ledger: its start or adoption, and the news of its end.

use std::{
    convert::Infallible,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
    time::Instant,
};

use futures_util::{FutureExt, StreamExt};
use tracing::{error, info, warn};

use super::{
    admin::USAGE_TIMEOUT,
    backend::{Inheritance, InheritedPod, MakeRoom, StartError, StartHooks, StartedPod, Warning},
    driver::{Driver, State},
    ledger::{Adoptee, RetireReason, StartId, StartReason},
    trace,
};
use crate::{
    catalog::Code,
    contract::{Event, EventKind, FunctionRoute, Key, PodName, TraceId},
    supervisor,
    telemetry::traces::{self, Span},
};

impl Driver {
    /// A task of its own, so that a start outlives the caller that caused it.
    pub async fn run_pod(
        self: Arc<Self>,
        id: StartId,
        route: Arc<FunctionRoute>,
        code: Result<Code, String>,
        why: StartReason,
        trace_id: Option<TraceId>,
        span: Span,
    ) {
        let function = route.meta.key();
        let resource_version = route.meta.resource_version();
        if code.is_err() {
            self.await_references(function).await;
        }
        let began = Instant::now();
        let hooks = self.clone().hooks_for(function.clone(), id);
        let start = async { self.backend.start(route.clone(), code.map_err(StartError::Load)?, hooks).await };
        // A start that never reported back would count against `concurrency` for ever.
        let (outcome, span) = traces::within(span, AssertUnwindSafe(start).catch_unwind()).await;
        let outcome = outcome.unwrap_or_else(|_| Err(StartError::NoPod("the back end panicked".to_owned())));
        trace::start_ended(span, &outcome);
        let logged_trace = trace_id.map(tracing::field::display);
        let event = |kind, pod: Option<&PodName>| Event {
            took: Some(began.elapsed()),
            trace_id,
            ..Event::new(kind, (&why).into()).of(function, pod)
        };
        match outcome {
            Ok(pod) => {
                let took = format!("{:.0?}", began.elapsed());
                let reason = why.to_string();
                info!(%function, %resource_version, pod = %pod.name, %took, reason, trace_id = logged_trace, "started a pod");
                self.event(|state, now| {
                    state.start_ended(&route, id, None);
                    state.events.record(event(EventKind::Started, Some(&pod.name)));
                    state.count_start(function, &pod.name, &why, began.elapsed());
                    state.ledger.started(now, function, id, pod.name.clone(), pod.endpoint.clone());
                });
                self.watch(function.clone(), pod).await;
            }
            Err(cause) => {
                let is_news = self.event(|state, now| {
                    state.count_failed_start(function);
                    state.ledger.start_failed(now, function, id, cause.clone());
                    let is_news = state.start_ended(&route, id, Some(cause.clone()));
                    if is_news {
                        state
                            .events
                            .record(Event { error: Some(cause.to_string()), ..event(EventKind::StartFailed, None) });
                    }
                    is_news
                });
                if is_news {
                    error!(%function, %resource_version, trace_id = logged_trace, "cannot start a pod: {cause}");
                    self.backend.warn(&route, Warning::from(&cause), &cause.to_string());
                }
            }
        }
    }

    /// What a new function names may still be on its way. Its arrival cancels this start, and makes another.
    pub async fn await_references(&self, function: &Key) {
        let changed_at = self.state.lock().functions.get(function).map(|listed| listed.changed_at);
        if let Some(changed_at) = changed_at {
            tokio::time::sleep_until((changed_at + self.backend.catalog_lag()).into()).await;
        }
    }

    pub async fn watch(self: Arc<Self>, function: Key, pod: StartedPod) {
        let term = self.state.lock().term.clone();
        // The process outlives a term, and this task would keep the term's whole ledger in memory.
        let cause = match term {
            Some(term) => tokio::select! {
                cause = pod.gone => cause,
                () = term.over() => return,
            },
            None => pod.gone.await,
        };
        self.event(|state, now| state.ledger.drain(now, &function, &pod.name, RetireReason::Lost(cause)));
    }

    pub async fn report_crashes(&self) -> Infallible {
        let mut crashes = self.backend.crashes();
        while let Some(crash) = crashes.next().await {
            warn!(function = %crash.function, "{}", crash.cause);
            if let Some(listed) = self.state.lock().functions.get_mut(&crash.function) {
                self.backend.warn(&listed.function.route, crash.warning, &crash.cause);
                listed.last_crash = Some(crash.cause);
            }
        }
        std::future::pending().await
    }

    fn hooks_for(self: Arc<Self>, function: Key, start: StartId) -> StartHooks {
        StartHooks {
            make_room: self.clone().room_for(function.clone(), start),
            began: Box::new(move || self.event(|state, _| state.ledger.start_began(&function, start))),
        }
    }

    fn room_for(self: Arc<Self>, function: Key, start: StartId) -> MakeRoom {
        let asked = OnceLock::new();
        Box::new(move |pods| {
            self.event(|state, now| {
                state.ledger.may_claim_room(&function, start) && {
                    // Only the routers know which pods are idle.
                    let &(serial, at) = asked.get_or_init(|| (state.ask_for_usage(), now));
                    let must_wait = !state.has_usage(serial) && now - at < USAGE_TIMEOUT;
                    must_wait || state.ledger.make_room(now, &function, pods)
                }
            })
        })
    }

    pub fn adopt(self: &Arc<Self>, Inheritance { pods, routers }: Inheritance) {
        if !pods.is_empty() {
            info!(pods = pods.len(), routers = routers.len(), "adopting pods, once their routers have resumed");
        }
        self.event(|state, now| {
            let mut adoptees = Vec::new();
            for inherited in pods {
                if state.unread.contains(&inherited.function.namespace)
                    && !state.functions.contains_key(&inherited.function)
                {
                    state.unplaced.push(inherited);
                    continue;
                }
                let InheritedPod { pod, function, revision, function_timeout } = inherited;
                let adoptee =
                    Adoptee { name: pod.name.clone(), endpoint: pod.endpoint.clone(), revision, function_timeout };
                state.events.record(
                    Event::new(EventKind::Adopted, (&StartReason::Adopted).into()).of(&function, Some(&pod.name)),
                );
                adoptees.push((function.clone(), adoptee));
                supervisor::spawn("pod watch", self.clone().watch(function, pod));
            }
            state.ledger.inherit(now, routers, adoptees);
        });
    }

    /// Their leases were recalled unrecorded, so nothing says when they will be idle.
    pub fn retire_unplaced(&self, state: &mut State) {
        for inherited in state.unplaced.extract_if(.., |it| !state.unread.contains(&it.function.namespace)) {
            let function = &inherited.function;
            let pod = &inherited.pod.name;
            let reason = RetireReason::Lost("its namespace was read too late to adopt it".to_owned());
            info!(%function, %pod, reason = reason.to_string(), "retiring a pod");
            state.events.record(Event::new(EventKind::Retired, (&reason).into()).of(function, Some(pod)));
            self.backend.retire(pod, inherited.function_timeout);
        }
    }
}

impl State {
    fn start_ended(&mut self, route: &FunctionRoute, start: StartId, failure: Option<StartError>) -> bool {
        self.starts.remove(&start);
        // How code that has since been replaced fared says nothing of the function.
        let function = route.meta.key();
        let is_replaced = self.functions.get(function).is_some_and(|it| it.function.route.revision != route.revision);
        !is_replaced && self.note_outcome(function, failure)
    }

    /// Whether it differs from the function's last. At a full quota the same failure comes again and again.
    pub fn note_outcome(&mut self, function: &Key, failure: Option<StartError>) -> bool {
        let Some(listed) = self.functions.get_mut(function) else { return true };
        std::mem::replace(&mut listed.last_failure, failure) != listed.last_failure
    }
}
