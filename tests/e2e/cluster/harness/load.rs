//! Callers that each send one request after another, all of which must get a 200.

use std::{net::SocketAddr, time::Duration};

use tokio::{sync::watch, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::harness::{Call, with_timeout};

/// Leaves processor time for the cluster.
const PAUSE: Duration = Duration::from_millis(10);

#[must_use = "only `stop` reports a failed request"]
pub struct Load {
    callers: Vec<(AbortOnDropHandle<()>, watch::Receiver<u32>)>,
    stopping: CancellationToken,
}

impl Load {
    /// One caller for each address.
    pub fn start(servers: &[SocketAddr], target: &str) -> Self {
        let stopping = CancellationToken::new();
        let callers = servers.iter().map(|&server| {
            let target = target.to_owned();
            let stopping = stopping.clone();
            let (count, answered) = watch::channel(0);
            let caller = tokio::spawn(async move {
                while !stopping.is_cancelled() {
                    Call::new(server, "GET", &target).await.ok();
                    count.send_modify(|count| *count += 1);
                    sleep(PAUSE).await;
                }
            });
            (AbortOnDropHandle::new(caller), answered)
        });
        Self { callers: callers.collect(), stopping }
    }

    /// Waits until every caller has had this many more answers.
    pub async fn advance(&mut self, answers: u32) {
        for (_, answered) in &mut self.callers {
            let goal = *answered.borrow() + answers;
            with_timeout("more answers", answered.wait_for(|count| *count >= goal)).await.expect("a request failed");
        }
    }

    pub async fn stop(self) {
        self.stopping.cancel();
        for (caller, _) in self.callers {
            caller.await.expect("a request failed");
        }
    }
}
