//! Finds out whether Fission's own timer runs. Tapline fires TimeTriggers only while it knows that none does.

use std::{collections::HashSet, time::Duration};

use futures_util::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use kube::{Api, Client, runtime::watcher::Config};
use tokio::time::{sleep, timeout};

use super::{document::Document, source};
use crate::{
    contract::Namespace,
    kubernetes::{self, WatchEvent, api},
};

/// How long a batch with the first TimeTrigger waits to learn whether timers are on.
const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(3);
const RELIST_DELAY: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum TimersOff {
    #[error("left to Fission's timer, which runs in the namespace {0}")]
    FissionRuns(Namespace),
    #[error(
        "off, since the pods of the namespace {0} cannot be read, and Fission's timer may run there; \
         see --fission-namespace"
    )]
    Unknown(Namespace),
}

/// The watch starts with the first TimeTrigger, so that a cluster without any needs no right to it.
pub(super) struct FissionTimer {
    client: Client,
    namespace: Namespace,
    events: BoxStream<'static, WatchEvent<Document<true>, String>>,
    is_started: bool,
    /// `None` while they are not known.
    pods: Option<HashSet<String>>,
}

impl FissionTimer {
    pub fn new(client: Client, namespace: Namespace) -> Self {
        Self { client, namespace, events: stream::pending().boxed(), is_started: false, pods: None }
    }

    /// Does nothing the second time.
    pub async fn start(&mut self) {
        if !std::mem::replace(&mut self.is_started, true) {
            self.watch(Duration::ZERO);
            timeout(FIRST_ANSWER_WAIT, self.changed()).await.ok();
        }
    }

    /// Reads the pods without watching them.
    pub async fn read_once(mut self) -> Option<TimersOff> {
        let mut pods = HashSet::new();
        let listed = source::list(self.api(), selection(), |pod| pods.extend(name_of(&pod))).await;
        self.pods = listed.ok().map(|()| pods);
        self.timers_off()
    }

    /// Returns when `timers_off` may have changed. Cancelling it loses nothing.
    pub async fn changed(&mut self) {
        while let Some(event) = self.events.next().await {
            match (event, &mut self.pods) {
                (WatchEvent::ListStarted, _) => continue,
                (WatchEvent::Listed(names), pods) => *pods = Some(names.into_iter().collect()),
                (WatchEvent::Applied(name), Some(pods)) => drop(pods.insert(name)),
                (WatchEvent::Deleted(pod), Some(pods)) => drop(name_of(&pod.body).map(|name| pods.remove(&name))),
                // A watch that resumes after a refusal sends no new list, so another is started.
                (WatchEvent::Forbidden(_), Some(_)) => self.watch(RELIST_DELAY),
                (_, pods) => *pods = None,
            }
            return;
        }
        std::future::pending().await
    }

    pub fn timers_off(&self) -> Option<TimersOff> {
        match &self.pods {
            Some(pods) if pods.is_empty() => None,
            Some(_) => Some(TimersOff::FissionRuns(self.namespace.clone())),
            None => Some(TimersOff::Unknown(self.namespace.clone())),
        }
    }

    fn watch(&mut self, delay: Duration) {
        let what = format!("the pods of Fission's timer in the namespace {}", self.namespace);
        let events = kubernetes::watch(self.api(), selection(), what, |pod| name_of(&pod.body));
        self.events = sleep(delay).map(|()| events).flatten_stream().boxed();
        self.pods = None;
    }

    fn api(&self) -> Api<Document<true>> {
        api::dynamic(&self.client, "", "Pod", Some(&self.namespace))
    }
}

/// A pod that is starting or terminating counts too, so a restart of Fission's timer leaves no gap.
fn selection() -> Config {
    Config::default().labels("svc=timer").fields("status.phase!=Failed,status.phase!=Succeeded")
}

fn name_of(pod: &serde_json::Value) -> Option<String> {
    pod["metadata"]["name"].as_str().map(str::to_owned)
}
