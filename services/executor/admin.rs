//! Implements the `tapline.v1.Admin` service: listings, events, traffic, logs, warming a function and draining a pod.

use std::time::{Duration, Instant, SystemTime};

use futures_util::{StreamExt, stream::BoxStream};
use tokio::time::{sleep, timeout};

use super::{
    Executor,
    driver::USAGE_TIMEOUT,
    ledger::{Clock, Ledger, RetireReason},
    stopping,
};
use crate::contract::{
    Error, Event, Filter, FunctionInfo, HistoryEntry, Key, LeaseInfo, LogBatch, LogQuery, Namespace, Page, PodInfo,
    PodName, PodState, PodTime, Query, RecentTraffic, Revision, WaiterInfo, server::AdminApi,
};

const LOAD_POLL_INTERVAL: Duration = Duration::from_millis(200);

impl AdminApi for Executor {
    async fn functions(&self, query: Query) -> Page<FunctionInfo> {
        let mut page = self.list(&query, Ledger::functions).await;
        let state = self.driver.state.lock();
        for info in page.rows.iter_mut().filter(|info| info.last_error.is_none()) {
            info.last_error = state.functions.get(info.meta.key()).and_then(|entry| entry.last_crash.clone());
        }
        for info in &mut page.rows {
            info.aliases = state.versions.alias_infos(info.meta.key());
        }
        drop(state);
        let now = SystemTime::now();
        for info in &mut page.rows {
            info.traffic = self.driver.traffic.lock().summary(now, info.meta.key());
        }
        page
    }

    async fn leases(&self, query: Query) -> Page<LeaseInfo> {
        self.list(&query, Ledger::leases).await
    }

    async fn pods(&self, query: Query) -> Page<PodInfo> {
        self.list(&query, Ledger::pods).await
    }

    async fn waiters(&self, query: Query) -> Page<WaiterInfo> {
        self.list(&query, Ledger::waiters).await
    }

    fn events(&self, query: &Query<u64>) -> Page<Event, u64> {
        self.driver.state.lock().events.page(query)
    }

    fn watch_events(&self, filter: Filter) -> BoxStream<'static, Result<Event, Error>> {
        self.driver.state.lock().events.watch(filter).take_until(self.driver.term_over()).boxed()
    }

    fn costs(&self) -> Vec<(Namespace, PodTime)> {
        self.driver.traffic.lock().costs(SystemTime::now())
    }

    fn history(&self, query: &Query<u64>, since: Option<SystemTime>) -> Page<HistoryEntry, u64> {
        self.driver.state.lock().history.page(query, since)
    }

    async fn traffic(&self, function: Key) -> Result<RecentTraffic, Error> {
        self.driver.config(&function)?;
        self.refresh_usage().await;
        Ok(RecentTraffic {
            trace_url: self.trace_url.as_deref().map(str::to_owned),
            ..self.driver.traffic.lock().recent(&function)
        })
    }

    async fn logs(&self, query: LogQuery) -> Result<BoxStream<'static, LogBatch>, Error> {
        self.read_logs(query).await
    }

    async fn warm(&self, function: Key, pods: u32, asker: String) -> Result<FunctionInfo, Error> {
        tokio::select! {
            result = self.driver.warm(&function, pods, &asker) => result,
            () = self.driver.term_over() => Err(stopping()),
        }
    }

    async fn drain(&self, pod: PodName, asker: String) -> Result<PodInfo, Error> {
        self.refresh_usage().await;
        self.driver.update(|state, now| {
            if state.ledger.is_term_expired() {
                // Another executor may lead by now, and would go on lending the pod.
                return Err(Error::Standby(None));
            }
            let found = state.ledger.find_pod(&pod, clock());
            let mut info = found.ok_or_else(|| Error::NotFound(format!("there is no pod {pod}")))?;
            let function = info.function.key();
            // Only a replica is listed with no slots. Its Deployment would keep it running.
            if info.slots == 0 {
                let advice = format!("{pod} is a replica of {function}: delete the pod to have it replaced");
                return Err(Error::Invalid(advice));
            }
            let reason = RetireReason::Drained(asker);
            info.state = PodState::Draining;
            info.drain_reason.get_or_insert((&reason).into());
            state.ledger.drain(now, function, &pod, reason);
            Ok(info)
        })
    }
}

fn clock() -> Clock {
    Clock { instant: Instant::now(), date: SystemTime::now() }
}

impl Executor {
    /// Returns once a pod has loaded this revision, starting one if there is none. No request is sent to it.
    /// It waits for ever for a revision that has been replaced, so the caller must then drop it.
    pub async fn load(self, key: Key, revision: Revision) -> Result<(), String> {
        let is_current = || self.driver.config(&key).is_ok_and(|config| config.revision == revision);
        loop {
            if *self.driver.is_ready.borrow() && is_current() {
                let outcome = self.driver.warm(&key, 1, "tapline deploy").await;
                match outcome.map(|info| info.pods) {
                    _ if !is_current() => {}
                    Ok(0) => {}
                    outcome => return outcome.map(drop).map_err(|error| error.to_string()),
                }
            }
            sleep(LOAD_POLL_INTERVAL).await;
        }
    }

    /// Reads one page. The first page of a listing waits for fresh usage reports.
    async fn list<Row>(&self, query: &Query, read: fn(&Ledger, &Query, Clock) -> Page<Row>) -> Page<Row> {
        if query.after.is_none() {
            self.refresh_usage().await;
        }
        read(&self.driver.state.lock().ledger, query, clock())
    }

    /// Only a router knows whether its leases are busy, and its last heartbeat may be a second old.
    ///
    /// Each answer covers all of a router's functions, so callers that come while one is awaited share the next.
    pub(super) async fn refresh_usage(&self) {
        let called = Instant::now();
        let mut last_asked = self.usage_asked.lock().await;
        if last_asked.is_some_and(|asked| asked > called) {
            return;
        }
        let asked = Instant::now();
        let serial = self.driver.state.lock().request_usage();
        let all_answered = async {
            loop {
                let reported = self.driver.usage_reported.notified();
                if self.driver.state.lock().has_usage(serial) {
                    return;
                }
                reported.await;
            }
        };
        let _ = timeout(USAGE_TIMEOUT, all_answered).await;
        *last_asked = Some(asked);
    }
}
