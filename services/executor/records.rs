//! Keeps the traffic and the history up to date, and the history stored for the next executor.

use std::{
    convert::Infallible,
    mem,
    time::{Duration, SystemTime},
};

use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};
use tracing::warn;

use super::driver::Driver;
use crate::contract::{FunctionTraffic, POINT_INTERVAL, RouterId, StoredHistory};

/// A ConfigMap holds 1 MiB.
const MAX_STORED_BYTES: usize = 900 << 10;
/// How often the history is stored while objects change, and while there are only events or storing fails.
const CHANGE_INTERVAL: Duration = Duration::from_secs(1);
const EVENT_INTERVAL: Duration = Duration::from_secs(10);

impl Driver {
    pub fn add_traffic(&self, router: &RouterId, mut reports: Vec<FunctionTraffic>) {
        let state = self.state.lock();
        reports.retain(|report| state.functions.contains_key(&report.function));
        drop(state);
        let now = SystemTime::now();
        let mut traffic = self.traffic.lock();
        reports.into_iter().for_each(|report| traffic.add(now, router, report));
    }

    pub async fn expire_traffic(&self) -> Infallible {
        loop {
            sleep(POINT_INTERVAL).await;
            let state = self.state.lock();
            self.traffic.lock().expire(SystemTime::now(), |function| state.functions.contains_key(function));
        }
    }

    /// Functions are served without the earlier history if that cannot be read.
    pub async fn restore_history(&self) {
        let read =
            async { anyhow::Ok(self.backend.read_history().await?.as_deref().map(StoredHistory::decode).transpose()?) };
        match read.await {
            Ok(Some(stored)) => self.state.lock().history.restore(stored),
            Ok(None) => {}
            Err(error) => warn!("the history starts empty, since the stored one cannot be read: {error:#}"),
        }
    }

    pub async fn keep_history_stored(&self) -> Infallible {
        let mut last_try = Instant::now();
        let mut is_failing = false;
        loop {
            sleep(CHANGE_INTERVAL).await;
            let has_changes = {
                let history = &self.state.lock().history;
                history.writes.changes != history.stored_writes.changes
            };
            if (has_changes && !is_failing) || last_try.elapsed() >= EVENT_INTERVAL {
                let stored = self.store_history().await;
                last_try = Instant::now();
                if let (false, Err(error)) = (mem::replace(&mut is_failing, stored.is_err()), stored) {
                    warn!("cannot store the history, and will keep trying: {error:#}");
                }
            }
        }
    }

    /// Does nothing if nothing has been recorded since the last time.
    pub async fn store_history(&self) -> anyhow::Result<()> {
        let (history, writes) = {
            let history = &self.state.lock().history;
            if history.writes == history.stored_writes {
                return Ok(());
            }
            (history.to_stored(SystemTime::now()), history.writes)
        };
        let bytes = spawn_blocking(move || history.encode(MAX_STORED_BYTES)).await??;
        self.backend.store_history(bytes).await?;
        self.state.lock().history.stored_writes = writes;
        Ok(())
    }
}
