//! Waits until an alias serves what its spec asks for, which the executor reports in a condition.

use std::time::Duration;

use anyhow::{Context, bail};
use humantime::format_duration;
use tokio::time::{Instant, sleep};

use super::{
    cluster::Cluster,
    fields::text,
    kind::{Id, Kind},
};
use crate::catalog::READY_CONDITION;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A version that is missing may be about to be published, or not have reached the executor yet.
const VERSION_TIMEOUT: Duration = Duration::from_secs(15);
/// A first attempt fails if the version's Package or Secrets have not reached the executor yet.
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);

impl Cluster {
    pub async fn until_alias_ready(&self, namespace: &str, name: &str, limit: Duration) -> anyhow::Result<()> {
        let id = Id::new(Kind::FunctionAlias, namespace, name);
        let began = Instant::now();
        loop {
            let alias = self.get(&id).await.with_context(|| format!("cannot read {id}"))?;
            let alias = alias.with_context(|| format!("someone else has deleted {id} meanwhile"))?;
            let mut conditions = alias["status"]["conditions"].as_array().into_iter().flatten();
            let generation = &alias["metadata"]["generation"];
            let ready = conditions.find(|it| it["type"] == READY_CONDITION && it["observedGeneration"] == *generation);
            let patience = match ready.map(|ready| text(&ready["reason"])) {
                Some("Ready") => return Ok(()),
                Some("LoadFailed") => limit.min(LOAD_TIMEOUT),
                Some("Warming") | None => limit,
                Some(_) => limit.min(VERSION_TIMEOUT),
            };
            if began.elapsed() >= patience {
                let Some(ready) = ready else {
                    bail!(
                        "no executor has reported on {id} within {}; if none serves its namespace, pass --no-wait",
                        format_duration(limit)
                    );
                };
                bail!("{id} does not serve what its spec asks for: {}", text(&ready["message"]));
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}
