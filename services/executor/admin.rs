//! `tapline.v1.Admin`.

use std::time::{Duration, Instant, SystemTime};

use super::{Executor, driver::State, ledger::Clock};
use crate::contract::{Error, FunctionInfo, LeaseInfo, Page, Query, ToRouter, server::AdminApi};

pub(super) const USAGE_TIMEOUT: Duration = Duration::from_millis(250);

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
        let _ = tokio::time::timeout(USAGE_TIMEOUT, all_answered).await;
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
