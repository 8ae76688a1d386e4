//! Finds the leader among the executors behind a URL, and finds it again when it has changed.

use std::{
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::{
    net::lookup_host,
    time::{Instant, sleep_until},
};
use tonic::{Status, body::Body, transport::Channel};
use tower::{BoxError, Service, ServiceExt};

use super::{ExecutorUrl, connect};
use crate::contract::{Error, wire::pb};

const SEARCH_TIMEOUT: Duration = Duration::from_secs(5);
/// While some address is silent, all are asked again this often: the name, or the leader, may have changed.
const ROUND_INTERVAL: Duration = Duration::from_millis(500);
const MAX_ADDRESSES: usize = 16;

/// Sends each call to the leader. One that shows the leader to be gone fails, and the next searches anew.
#[derive(Clone, Debug)]
pub(super) struct Leader(Arc<Known>);

#[derive(Debug)]
struct Known {
    url: ExecutorUrl,
    channel: Mutex<Option<Channel>>,
    searching: tokio::sync::Mutex<()>,
}

impl Leader {
    pub async fn find(url: &ExecutorUrl) -> Result<Self, Error> {
        let channel = Mutex::new(Some(search(url).await?));
        Ok(Self(Arc::new(Known { url: url.clone(), channel, searching: tokio::sync::Mutex::default() })))
    }
}

impl Known {
    async fn channel(&self) -> Result<Channel, Error> {
        let _alone = self.searching.lock().await;
        if let Some(channel) = self.channel.lock().clone() {
            return Ok(channel);
        }
        let channel = search(&self.url).await?;
        Ok(self.channel.lock().insert(channel).clone())
    }
}

impl Service<Request<Body>> for Leader {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let known = self.0.clone();
        Box::pin(async move {
            let channel = known.channel.lock().clone();
            let channel = match channel {
                Some(channel) => channel,
                None => known.channel().boxed().await.map_err(Error::into_status)?,
            };
            let response = channel.oneshot(request).await;
            if response.as_ref().map_or(true, is_from_standby) {
                known.channel.lock().take();
            }
            Ok(response?)
        })
    }
}

fn is_from_standby(response: &Response<Body>) -> bool {
    Status::from_header_map(response.headers()).is_some_and(|it| matches!(Error::from_status(it), Error::Standby(_)))
}

enum Step {
    Resolved(Vec<SocketAddr>),
    /// A standby named this address.
    Referred(SocketAddr),
    Found(Channel),
    Failed(String),
}

/// Asks every address at once, so that a dead or frozen executor delays nothing.
async fn search(url: &ExecutorUrl) -> Result<Channel, Error> {
    let (began, mut steps) = (Instant::now(), FuturesUnordered::new());
    let (mut next_round, mut cause, mut named) = (began + ROUND_INTERVAL, None, None);
    steps.push(resolve(url).boxed());
    while next_round <= began + SEARCH_TIMEOUT {
        tokio::select! {
            biased;
            step = steps.next() => match step {
                Some(Step::Resolved(all)) => steps.extend(all.into_iter().map(|one| ask(url, one, true).boxed())),
                Some(Step::Referred(leader)) => {
                    named = Some(leader);
                    steps.push(ask(url, leader, false).boxed());
                }
                Some(Step::Found(channel)) => return Ok(channel),
                Some(Step::Failed(why)) => cause = Some(why),
                None => break,
            },
            () = sleep_until(next_round) => {
                next_round += ROUND_INTERVAL;
                steps.push(resolve(url).boxed());
            }
        }
    }
    let cause = cause.unwrap_or_else(|| format!("it did not answer in {SEARCH_TIMEOUT:?}"));
    Err(Error::Unreachable(match named {
        Some(leader) => format!("cannot reach the leader at {leader}, which a standby at {url} names: {cause}"),
        None => format!("cannot reach the executor at {url}: {cause}"),
    }))
}

async fn resolve(url: &ExecutorUrl) -> Step {
    let host = url.uri().host().unwrap_or_default().trim_matches(['[', ']']);
    match lookup_host((host, url.uri().port_u16().unwrap_or(80))).await {
        Ok(addresses) => Step::Resolved(addresses.take(MAX_ADDRESSES).collect()),
        Err(error) => Step::Failed(error.to_string()),
    }
}

async fn ask(url: &ExecutorUrl, address: SocketAddr, may_refer: bool) -> Step {
    let channel = match connect(url, address).await {
        Ok(channel) => channel,
        Err(error) => return Step::Failed(anyhow::Error::from(error).root_cause().to_string()),
    };
    // The cheapest call that every role may make.
    let request = pb::ListEventsRequest { page_size: Some(1), ..Default::default() };
    match pb::admin_client::AdminClient::new(channel.clone()).list_events(request).await.map_err(Error::from_status) {
        Err(Error::Standby(Some(leader))) if may_refer => Step::Referred(leader),
        Err(error @ (Error::Standby(_) | Error::Unreachable(_))) => Step::Failed(error.to_string()),
        _ => Step::Found(channel),
    }
}
