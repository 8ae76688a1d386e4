//! `tapline.v1.Admin`.

use std::time::{Duration, Instant, SystemTime};

use futures_util::stream::BoxStream;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::{
    Executor,
    backend::StartError,
    driver::State,
    ledger::{Clock, Ledger, RetireReason},
};
use crate::catalog::Function;
use crate::contract::{
    Error, Event, EventQuery, Filter, FunctionInfo, Key, LeaseInfo, Page, PodInfo, PodName, PodState, Query, ToRouter,
    WaiterInfo, server::AdminApi,
};

pub(super) const USAGE_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_WARMED_PODS: u32 = 1000;
const WARMING_POLL: Duration = Duration::from_millis(20);

impl AdminApi for Executor {
    async fn functions(&self, query: Query) -> Result<Page<FunctionInfo>, Error> {
        let mut page = self.list(&query, |ledger, query, _| ledger.functions(query)).await?;
        let state = self.0.state.lock();
        for info in page.rows.iter_mut().filter(|info| info.last_error.is_none()) {
            info.last_error = state.functions.get(info.meta.key()).and_then(|listed| listed.last_crash.clone());
        }
        Ok(page)
    }

    async fn leases(&self, query: Query) -> Result<Page<LeaseInfo>, Error> {
        self.list(&query, Ledger::leases).await
    }

    async fn pods(&self, query: Query) -> Result<Page<PodInfo>, Error> {
        self.list(&query, Ledger::pods).await
    }

    async fn waiters(&self, query: Query) -> Result<Page<WaiterInfo>, Error> {
        self.list(&query, Ledger::waiters).await
    }

    fn events(&self, query: &EventQuery) -> (Vec<Event>, bool) {
        self.0.state.lock().events.page(query)
    }

    fn watch_events(&self, filter: Filter) -> BoxStream<'static, Result<Event, Error>> {
        self.0.state.lock().events.watch(filter)
    }

    async fn warm(&self, function: Key, pods: u32, asker: String) -> Result<FunctionInfo, Error> {
        let pods = pods.min(MAX_WARMED_PODS);
        let listed = self.0.state.lock().functions.get(&function).map(|listed| listed.function.clone());
        if let Some(replicated) = listed.filter(|function| function.route.limits.is_replicated) {
            return self.warm_replicas(&replicated, pods, asker).await;
        }
        self.0.event(|state, now| state.ledger.warm(now, &function, pods as usize))?;
        info!(%function, pods, asker, "warming a function");
        // The function may become a replicated one meanwhile, for which the ledger starts no pods.
        let is_warming = |ledger: &Ledger| ledger.is_warming(&function) && !ledger.is_replicated(&function);
        while is_warming(&self.0.state.lock().ledger) {
            sleep(WARMING_POLL).await;
        }
        let state = self.0.state.lock();
        let (Some(info), Some(listed)) = (state.ledger.function(&function), state.functions.get(&function)) else {
            return Err(Error::no_function(&function));
        };
        let is_short = info.pods < pods.min(listed.function.route.limits.concurrency.get());
        match listed.last_failure.clone().filter(|_| is_short) {
            Some(failure) => Err(refusal(failure)),
            None => Ok(info),
        }
    }

    async fn drain(&self, pod: PodName, asker: String) -> Result<PodInfo, Error> {
        self.refresh_usage().await;
        self.0.event(|state, now| {
            let found = state.ledger.find_pod(&pod, clock());
            let (function, mut info) = found.ok_or_else(|| Error::NotFound(format!("there is no pod {pod}")))?;
            if state.ledger.is_replicated(&function) {
                return Err(Error::Invalid(format!(
                    "{pod} is a replica of {function}: delete the pod to have it replaced"
                )));
            }
            let reason = RetireReason::Drained(asker);
            info.state = PodState::Draining;
            info.drain_reason.get_or_insert((&reason).into());
            state.ledger.drain(now, &function, &pod, reason);
            Ok(info)
        })
    }
}

fn refusal(failure: StartError) -> Error {
    match failure {
        StartError::Load(cause) => Error::LoadFailed(cause),
        StartError::NoPod(cause) => Error::NoPod(cause),
    }
}

fn clock() -> Clock {
    Clock { instant: Instant::now(), date: SystemTime::now() }
}

impl Executor {
    /// Waking a function gives it its `MinScale`, or one replica. Only its autoscaler adds more.
    async fn warm_replicas(&self, function: &Function, pods: u32, asker: String) -> Result<FunctionInfo, Error> {
        let key = function.route.meta.key();
        let least = function.scaling.as_ref().map_or(1, |scaling| scaling.min.max(1));
        self.0.event(|state, now| {
            let ready = state.ledger.function(key).map_or(0, |info| info.pods);
            if pods > least.max(ready) {
                return Err(Error::Invalid(format!(
                    "pods: {key} runs as replicas, and warming gives it {least}; raise its MinScale to have {pods}"
                )));
            }
            state.ledger.warm(now, key, 1)
        })?;
        info!(function = %key, pods, asker, "warming a function");
        let look = || {
            let state = self.0.state.lock();
            let Some(info) = state.ledger.function(key) else { return Some(Err(Error::no_function(key))) };
            if info.pods >= pods {
                return Some(Ok(info));
            }
            let has_given_up = info.pods == 0 && !state.ledger.is_warming(key);
            state.functions.get(key)?.last_failure.clone().filter(|_| has_given_up).map(refusal).map(Err)
        };
        let outcome = async {
            loop {
                if let Some(outcome) = look() {
                    return outcome;
                }
                sleep(WARMING_POLL).await;
            }
        };
        let limit = function.route.limits.specialization_timeout;
        timeout(limit, outcome).await.unwrap_or_else(|_| {
            let limit = humantime::format_duration(limit);
            Err(Error::NoPod(format!("fewer than {pods} replicas of {key} were ready within {limit}")))
        })
    }

    async fn list<Row>(
        &self,
        query: &Query,
        read: fn(&Ledger, &Query, Clock) -> Page<Row>,
    ) -> Result<Page<Row>, Error> {
        if query.after.is_none() {
            self.refresh_usage().await;
        }
        Ok(read(&self.0.state.lock().ledger, query, clock()))
    }

    /// Only a router knows whether its leases are busy, and its last heartbeat may be a second old.
    async fn refresh_usage(&self) {
        let serial = self.0.state.lock().ask_for_usage();
        let all_answered = async {
            loop {
                let news = self.0.usage_came.notified();
                if self.0.state.lock().has_usage(serial) {
                    return;
                }
                news.await;
            }
        };
        let _ = timeout(USAGE_TIMEOUT, all_answered).await;
    }
}

impl State {
    pub fn ask_for_usage(&mut self) -> u64 {
        self.usage_serial += 1;
        for link in self.routers.values() {
            let _ = link.messages.try_send(ToRouter::ReportUsage { serial: self.usage_serial });
        }
        self.usage_serial
    }

    pub fn has_usage(&self, serial: u64) -> bool {
        self.routers.values().all(|link| link.usage_serial >= serial)
    }
}
