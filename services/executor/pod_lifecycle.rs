//! Starts pods on the back end when the ledger asks for them, and tells the ledger when they are ready or gone.

use std::{
    convert::Infallible,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
    time::Instant,
};

use futures_util::{FutureExt, StreamExt};
use opentelemetry::KeyValue;
use tracing::{Span, error, info, warn};

use super::{
    backend::{StartError, StartHooks, StartedPod, Warning},
    driver::{Driver, State, USAGE_TIMEOUT},
    ledger::{RetireReason, Start, StartId},
};
use crate::{
    catalog::Code,
    contract::{Event, EventKind, FunctionConfig, Key, LeaseEvent, PodName},
    supervisor,
    telemetry::traces,
};

impl Driver {
    /// Carries out `Command::Start` in a task of its own, so that the start outlives the caller that caused it.
    pub fn spawn_start(self: &Arc<Self>, state: &mut State, mut start: Start) {
        let (span, is_newly_traced) = state.traces.start(start.cause.as_ref(), &start.config.meta, &start.reason);
        if let Some(cause) = start.cause.as_ref().filter(|_| is_newly_traced) {
            state.send_on_lease(cause, LeaseEvent::Traced);
        }
        start.trace = traces::trace_parent(&span).map(|parent| parent.trace_id).or(start.trace);
        span.record("trace_id", start.trace.map(tracing::field::display));
        let code = match state.functions.get(start.config.meta.key()) {
            Some(entry) => entry.function.code.clone().map_err(|cause| StartError::Load(cause.to_string())),
            None => Err(StartError::Load("it was deleted".to_owned())),
        };
        let id = start.id;
        let task = supervisor::spawn("pod start", self.clone().start_pod(start, code, span));
        state.starts.insert(id, task.abort_handle());
    }

    /// Starts the pod, reports the outcome to the ledger, and then watches the pod until it is gone.
    async fn start_pod(self: Arc<Self>, start: Start, code: Result<Code, StartError>, span: Span) {
        let Start { id, config, reason, trace: trace_id, .. } = start;
        let function = config.meta.key();
        if code.is_err() {
            self.wait_for_references(function).await;
        }
        let began = Instant::now();
        let start = async {
            let start = async { self.backend.start(config.clone(), code?, self.start_hooks(function, id)).await };
            // A panic is caught, because a start that never reported back would count against `concurrency` for ever.
            let outcome = AssertUnwindSafe(start).catch_unwind().await;
            let pod = outcome.unwrap_or_else(|_| Err(StartError::NoPod("the back end panicked".to_owned())))?;
            traces::set(&Span::current(), || [KeyValue::new("tapline.pod", pod.name.to_string())]);
            Ok::<_, StartError>(pod)
        };
        let outcome = traces::step(span, start).await;

        let took = began.elapsed();
        let resource_version = config.meta.resource_version();
        let logged_trace = trace_id.map(tracing::field::display);
        let event = |kind, pod: Option<&PodName>| {
            Event { took: Some(took), trace_id, ..Event::new(kind, (&reason).into()) }.of(function, pod)
        };
        match outcome {
            Ok(pod) => {
                info!(
                    %function, %resource_version, pod = %pod.name, took = %format!("{took:.0?}"),
                    reason = reason.to_string(), trace_id = logged_trace, "started a pod"
                );
                self.update(|state, now| {
                    state.finish_start(&config, id, None);
                    self.record(state, event(EventKind::Started, Some(&pod.name)));
                    if let Some(counters) = state.counters(function) {
                        counters.pod_started(&pod.name, &reason, took);
                    }
                    state.ledger.pod_started(now, function, id, pod.name.clone(), pod.endpoint.clone());
                });
                self.watch_pod(function.clone(), pod).await;
            }
            Err(cause) => self.update(|state, now| {
                if let Some(counters) = state.counters(function) {
                    counters.totals.start_errors += 1;
                }
                state.ledger.start_failed(now, function, id, cause.clone());
                if state.finish_start(&config, id, Some(cause.clone())) {
                    error!(%function, %resource_version, trace_id = logged_trace, "cannot start a pod: {cause}");
                    self.record(state, Event { error: Some(cause.to_string()), ..event(EventKind::StartFailed, None) });
                    self.backend.warn(&config, Warning::from(&cause), &cause.to_string());
                }
            }),
        }
    }

    /// Delays the failure of a function that has just changed, since a Package or Environment that was applied with it
    /// may not have been seen yet. If one arrives, the function changes again and the caller's task is aborted.
    pub async fn wait_for_references(&self, function: &Key) {
        let changed_at = self.state.lock().functions.get(function).map(|entry| entry.changed_at);
        if let Some(changed_at) = changed_at {
            tokio::time::sleep_until((changed_at + self.backend.catalog_lag()).into()).await;
        }
    }

    /// Drains the pod when the back end reports that it is gone.
    pub async fn watch_pod(self: Arc<Self>, function: Key, pod: StartedPod) {
        // The watch ends with the term. The process lives on, and the task would keep the old ledger in memory.
        let cause = tokio::select! {
            cause = pod.gone => cause,
            () = self.term_over() => return,
        };
        self.update(|state, now| state.ledger.drain(now, &function, &pod.name, RetireReason::Lost(cause)));
    }

    pub async fn report_crashes(&self) -> Infallible {
        let mut crashes = self.backend.crashes();
        while let Some(crash) = crashes.next().await {
            warn!(function = %crash.function, "{}", crash.cause);
            if let Some(entry) = self.state.lock().functions.get_mut(&crash.function) {
                self.backend.warn(&entry.function.config, crash.warning, &crash.cause);
                entry.last_crash = Some(crash.cause);
            }
        }
        std::future::pending().await
    }

    fn start_hooks(self: &Arc<Self>, function: &Key, start: StartId) -> StartHooks {
        let driver = self.clone();
        let key = function.clone();
        let on_pod_taken = move || driver.update(|state, _| state.ledger.start_took_pod(&key, start));

        let driver = self.clone();
        let key = function.clone();
        let usage_request = OnceLock::new();
        let evict_pod = move |candidates: &[(Key, PodName)]| {
            driver.update(|state, now| {
                if !state.ledger.may_evict(&key, start) {
                    return false;
                }
                // Only the routers know which pods are idle. Until they have answered, the back end asks again.
                let &(serial, asked_at) = usage_request.get_or_init(|| (state.request_usage(), now));
                let is_waiting = !state.has_usage(serial) && now - asked_at < USAGE_TIMEOUT;
                is_waiting || state.ledger.evict_one(now, &key, candidates)
            })
        };
        StartHooks { evict_pod: Box::new(evict_pod), on_pod_taken: Box::new(on_pod_taken) }
    }
}

impl State {
    /// Returns whether the outcome is worth reporting. It is not if it repeats the last, or the code has been replaced.
    fn finish_start(&mut self, config: &FunctionConfig, start: StartId, failure: Option<StartError>) -> bool {
        self.starts.remove(&start);
        let function = config.meta.key();
        let is_replaced = self.functions.get(function).is_some_and(|it| it.function.config.revision != config.revision);
        !is_replaced && self.set_last_failure(function, failure)
    }
}
