//! `tapline.v1.Admin`.

use std::time::{Duration, Instant, SystemTime};

use super::{Executor, ledger::Clock};
use crate::contract::{Error, FunctionInfo, LeaseInfo, Page, Query, ToRouter, server::AdminApi};

const USAGE_TIMEOUT: Duration = Duration::from_millis(250);

impl AdminApi for Executor {
    async fn functions(&self, query: Query) -> Result<Page<FunctionInfo>, Error> {
        self.refresh_usage(&query).await;
        Ok(self.0.state.lock().ledger.functions(&query))
    }

    async fn leases(&self, query: Query) -> Result<Page<LeaseInfo>, Error> {
        self.refresh_usage(&query).await;
        let clock = Clock { instant: Instant::now(), date: SystemTime::now() };
        Ok(self.0.state.lock().ledger.leases(&query, clock))
    }
}

impl Executor {
    /// Only a router knows whether its leases are busy, and its last heartbeat may be a second old.
    async fn refresh_usage(&self, query: &Query) {
        if query.after.is_some() {
            return;
        }
        let serial = {
            let mut state = self.0.state.lock();
            state.usage_serial += 1;
            let serial = state.usage_serial;
            for link in state.routers.values() {
                let _ = link.messages.try_send(ToRouter::ReportUsage { serial });
            }
            serial
        };
        let all_answered = async {
            loop {
                let news = self.0.usage_came.notified();
                if self.0.state.lock().routers.values().all(|link| link.usage_serial >= serial) {
                    return;
                }
                news.await;
            }
        };
        let _ = tokio::time::timeout(USAGE_TIMEOUT, all_answered).await;
    }
}
