//! The router's session with the executor: hello, heartbeats, control messages and routes.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{TryStreamExt, stream::BoxStream};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    Router,
    slots::{Slots, TICK},
    sync::RouteSync,
};
use crate::contract::{Client, Error, FromRouter, Hello, LeaseEvent, MAX_CONTROL_BACKLOG, Redial, Session, ToRouter};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a router that is stopping waits for an executor to say goodbye to. The chart's grace period allows for it.
const LAST_SESSION_TIMEOUT: Duration = Duration::from_secs(4);
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(500);
/// Functions in one report, which keeps it well below the limit on a message.
const USAGE_CHUNK: usize = 256;

/// One session, on a connection of its own.
pub(super) struct Link {
    pub client: Client,
    pub session: Session,
    control: mpsc::Sender<FromRouter>,
    ended: CancellationToken,
}

impl Link {
    pub fn tell(&self, message: FromRouter) {
        if self.control.try_send(message).is_err() {
            self.end();
        }
    }

    pub fn end(&self) {
        self.ended.cancel();
    }
}

fn broken(what: &str) -> Error {
    Error::Unreachable(what.to_owned())
}

impl Router {
    pub(super) async fn stay_linked(&self) -> Infallible {
        let mut number = 0;
        let mut last_complaint = None;
        let mut redial = Redial::default();
        while !self.is_leaving.load(Relaxed) {
            number += 1;
            let Err(error) = self.run_session(number, &redial, &mut last_complaint).await;
            let had_connected = self.is_connected.swap(false, Relaxed);
            let link = self.link.lock().take();
            if let Some(link) = link {
                link.end();
                self.functions().iter().for_each(|function| function.leave());
            }
            let complaint = Some(error.to_string());
            if complaint != last_complaint && !self.is_leaving.load(Relaxed) {
                warn!("no executor; serving with the leases held, and trying again: {error}");
                last_complaint = complaint;
            }
            redial.pause(had_connected).await;
        }
        std::future::pending().await
    }

    async fn run_session(
        &self,
        number: u64,
        redial: &Redial,
        last_complaint: &mut Option<String>,
    ) -> Result<Infallible, Error> {
        let client = redial.dial(&self.options.executor).await?;
        let (control, queued) = mpsc::channel(MAX_CONTROL_BACKLOG);
        let session = Session { router: self.id.clone(), number };
        let link = Arc::new(Link { client, session: session.clone(), control, ended: CancellationToken::new() });
        *self.link.lock() = Some(link.clone());

        let holdings = self.functions().iter().filter_map(|function| function.join(&link)).collect();
        let hello = Hello { session, holdings };
        let greet = async {
            let mut messages = link.client.control(hello, ReceiverStream::new(queued)).await?;
            let is_welcome = messages.try_next().await? == Some(ToRouter::Welcome);
            if is_welcome { Ok(messages) } else { Err(broken("the executor sent no welcome")) }
        };
        let messages = timeout(redial.timeout(), greet).await.map_err(|_| broken("the executor does not answer"))??;
        self.is_connected.store(true, Relaxed);
        self.functions().iter().for_each(|function| function.event(Slots::welcomed));
        info!(router = %self.id, executor = %self.options.executor, "connected");
        *last_complaint = None;

        tokio::select! {
            result = self.obey(&link, messages) => result,
            result = self.follow_routes(&link) => result,
            never = self.beat(&link) => match never {},
            () = link.ended.cancelled() => Err(broken("a stream broke")),
        }
    }

    async fn obey(
        &self,
        link: &Link,
        mut messages: BoxStream<'_, Result<ToRouter, Error>>,
    ) -> Result<Infallible, Error> {
        while let Some(message) = messages.try_next().await? {
            match message {
                ToRouter::Wanted { function, demand, round } if let Some(function) = self.function(&function) => {
                    function.event(|slots, now| slots.wanted(now, demand, round));
                }
                ToRouter::Recalled { function, ticket } if let Some(function) = self.function(&function) => {
                    function.event(|slots, now| slots.lease_event(now, ticket, LeaseEvent::Recalled));
                }
                ToRouter::ReportUsage { serial } => self.report_usage(link, Some(serial)),
                ToRouter::Welcome | ToRouter::Wanted { .. } | ToRouter::Recalled { .. } => {}
            }
        }
        Err(broken("the executor ended the session"))
    }

    async fn follow_routes(&self, link: &Link) -> Result<Infallible, Error> {
        let mut updates = link.client.watch_routes().await?;
        let mut sync = RouteSync::new(self);
        while let Some(update) = updates.try_next().await? {
            sync.apply(update);
            // A long snapshot must not hold up the heartbeat, nor requests on this thread.
            tokio::task::yield_now().await;
        }
        Err(broken("the executor ended the route stream"))
    }

    async fn beat(&self, link: &Link) -> Infallible {
        loop {
            self.report_usage(link, None);
            sleep(HEARTBEAT).await;
        }
    }

    fn report_usage(&self, link: &Link, reply_to: Option<u64>) {
        let mut functions: Vec<_> = self.active().iter().filter_map(|function| function.event(Slots::usage)).collect();
        while functions.len() > USAGE_CHUNK {
            link.tell(FromRouter::Usage {
                functions: functions.split_off(functions.len() - USAGE_CHUNK),
                reply_to: None,
            });
        }
        link.tell(FromRouter::Usage { functions, reply_to });
    }

    /// Gives back all that is idle. A lease that is still busy stays parked, and its pod is retired.
    pub(super) async fn leave(&self) {
        // An upgrade replaces routers and executors together. Without a goodbye, the next leader would lend no adopted
        // pod for 10 s, and then retire them.
        let reconnected = async {
            while self.has_routes.load(Relaxed) && !self.is_connected.load(Relaxed) {
                sleep(TICK).await;
            }
        };
        let _ = timeout(LAST_SESSION_TIMEOUT, reconnected).await;
        self.is_leaving.store(true, Relaxed);
        let Some(link) = self.link.lock().clone() else { return };
        self.report_usage(&link, None);
        if self.is_busy() {
            self.active().iter().for_each(|function| function.event(Slots::release_idle));
        } else {
            link.tell(FromRouter::Goodbye);
        }
        let _ = timeout(GOODBYE_TIMEOUT, link.ended.cancelled()).await;
    }
}
