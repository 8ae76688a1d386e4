//! Starts a function's pods ahead of its requests, and waits for them.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use tracing::info;

use super::driver::Driver;
use crate::contract::{Error, FunctionInfo, FunctionKind, Key};

const MAX_WARMED_PODS: u32 = 1000;
const WARMING_POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Driver {
    /// Returns once the function has this many pods, or as many as its `concurrency` allows.
    pub async fn warm(self: &Arc<Self>, key: &Key, pods: u32, asker: &str) -> Result<FunctionInfo, Error> {
        let limits = self.config(key)?.limits;
        let FunctionKind::Replicated { min_scale } = limits.kind else {
            return self.warm_pooled(key, pods.min(MAX_WARMED_PODS), asker).await;
        };
        let warming = self.warm_replicated(key, min_scale, pods, asker);
        timeout(limits.specialization_timeout, warming).await.unwrap_or_else(|_| {
            let limit = humantime::format_duration(limits.specialization_timeout);
            Err(Error::NoPod(format!("fewer than {pods} replicas of {key} were ready within {limit}")))
        })
    }

    async fn warm_pooled(self: &Arc<Self>, function: &Key, pods: u32, asker: &str) -> Result<FunctionInfo, Error> {
        let target = self.update(|state, now| state.ledger.warm(now, function, pods as usize))?;
        info!(%function, pods, asker, "warming a function");
        while self.state.lock().ledger.is_warming(function) {
            sleep(WARMING_POLL_INTERVAL).await;
        }
        let state = self.state.lock();
        let info = state.ledger.function(function).ok_or_else(|| Error::no_function(function))?;
        match state.why_no_pod(function) {
            Some(error) if target > info.pods as usize => Err(error),
            _ => Ok(info),
        }
    }

    /// Waking a function gives it its `MinScale`, or one replica. Only its autoscaler adds more.
    async fn warm_replicated(
        self: &Arc<Self>,
        key: &Key,
        min_scale: u32,
        pods: u32,
        asker: &str,
    ) -> Result<FunctionInfo, Error> {
        let least = min_scale.max(1);
        self.update(|state, now| {
            let ready = state.ledger.function(key).map_or(0, |info| info.pods);
            if pods > least.max(ready) {
                return Err(Error::Invalid(format!(
                    "pods: {key} runs as replicas, and warming gives it {least}; raise its MinScale to have {pods}"
                )));
            }
            state.ledger.warm(now, key, 1)
        })?;
        info!(function = %key, pods, asker, "warming a function");
        loop {
            {
                let state = self.state.lock();
                let info = state.ledger.function(key).ok_or_else(|| Error::no_function(key))?;
                match state.why_no_pod(key) {
                    _ if info.pods >= pods => return Ok(info),
                    Some(error) if info.pods == 0 && !state.ledger.is_warming(key) => return Err(error),
                    _ => {}
                }
            }
            sleep(WARMING_POLL_INTERVAL).await;
        }
    }
}
