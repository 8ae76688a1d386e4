//! Finds the leader among the executors behind a URL, and finds it again when it has changed.

use std::{
    collections::HashSet,
    io,
    net::SocketAddr,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::{net::lookup_host, time::sleep};
use tonic::{Code, Status, body::Body, transport::Channel};
use tower::{BoxError, Service, ServiceExt};

use super::{ExecutorUrl, connect, redial::with_jitter};
use crate::contract::{Error, ExpiredTerms, TermStatus, tls, wire::pb};

/// While some address has not answered, the name is resolved and asked again this often, since the leader may change.
const ROUND_INTERVAL: Duration = Duration::from_millis(500);
const MAX_ADDRESSES: usize = 16;

/// A channel to the leader. A call that finds the leader gone fails, and the next call searches for the new one.
#[derive(Clone, Debug)]
pub(super) struct LeaderChannel(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    url: ExecutorUrl,
    search_timeout: Duration,
    fallbacks: ExpiredTerms,
    channel: Mutex<Option<Channel>>,
    searching: tokio::sync::Mutex<()>,
}

impl LeaderChannel {
    /// Also returns the executor's term, unless it is of a release that has none.
    pub async fn find(
        url: &ExecutorUrl,
        search_timeout: Duration,
        fallbacks: ExpiredTerms,
    ) -> Result<(Self, Option<TermStatus>), Error> {
        let (channel, term) = search(url, search_timeout, fallbacks).await?;
        let channel = Mutex::new(Some(channel));
        let searching = tokio::sync::Mutex::default();
        Ok((Self(Arc::new(Shared { url: url.clone(), search_timeout, fallbacks, channel, searching })), term))
    }
}

impl Shared {
    async fn channel(&self) -> Result<Channel, Error> {
        let _one_search = self.searching.lock().await;
        if let Some(channel) = self.channel.lock().clone() {
            return Ok(channel);
        }
        let (channel, _) = search(&self.url, self.search_timeout, self.fallbacks).await?;
        Ok(self.channel.lock().insert(channel).clone())
    }
}

impl Service<Request<Body>> for LeaderChannel {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let shared = self.0.clone();
        Box::pin(async move {
            let channel = shared.channel.lock().clone();
            let channel = match channel {
                Some(channel) => channel,
                None => shared.channel().boxed().await.map_err(Error::into_status)?,
            };
            let response = channel.oneshot(request).await;
            if response.as_ref().map_or(true, is_from_standby) {
                shared.channel.lock().take();
            }
            Ok(response?)
        })
    }
}

fn is_from_standby(response: &Response<Body>) -> bool {
    Status::from_header_map(response.headers()).is_some_and(|it| matches!(Error::from_status(it), Error::Standby(_)))
}

/// The result of resolving the name, or of asking one address.
enum Step {
    Resolved(io::Result<Vec<SocketAddr>>),
    Found(Channel, Option<TermStatus>),
    Expired(SocketAddr, Channel, TermStatus),
    Redirected { from: SocketAddr, leader: SocketAddr },
    Failed(SocketAddr, anyhow::Error),
}

/// Asks every address at once, so that a dead or frozen executor delays nothing. An address that has yet to answer is
/// not dialled again: a second handshake would only slow the first. The exception is a name's only address, which may
/// be a load balancer that has picked a frozen executor.
///
/// An executor whose term is one of the `fallbacks` is chosen if the others have had a round to answer, and none leads.
async fn search(
    url: &ExecutorUrl,
    timeout: Duration,
    fallbacks: ExpiredTerms,
) -> Result<(Channel, Option<TermStatus>), Error> {
    let mut deadline = pin!(sleep(timeout));
    // A long timeout means that handshakes are slow, so ask less often: each round costs every standby a handshake.
    let interval = ROUND_INTERVAL.max(timeout / 10);
    let mut next_round = pin!(sleep(with_jitter(interval)));
    let mut steps = FuturesUnordered::from_iter([resolve(url).boxed()]);
    let mut pending = HashSet::new();
    let mut cause = None;
    let mut named_leader = None;
    let mut fallback = None;
    loop {
        let step = tokio::select! {
            biased;
            step = steps.next() => step,
            () = &mut deadline => None,
            () = &mut next_round => {
                if fallback.is_some() {
                    break;
                }
                next_round.set(sleep(with_jitter(interval)));
                steps.push(resolve(url).boxed());
                continue;
            }
        };
        match step {
            Some(Step::Resolved(Ok(addresses))) => {
                let is_only_address = addresses.len() == 1;
                let new = addresses.into_iter().filter(|address| pending.insert(*address) || is_only_address);
                steps.extend(new.map(|address| ask(url, address, true).boxed()));
            }
            Some(Step::Resolved(Err(error))) => cause = Some(error.to_string()),
            Some(Step::Found(channel, term)) => return Ok((channel, term)),
            Some(Step::Expired(_, channel, term)) if fallbacks.contains(term.id) => {
                fallback = Some((channel, Some(term)))
            }
            Some(Step::Expired(address, ..)) => {
                pending.remove(&address);
                cause = Some("its term as leader has expired".to_owned());
            }
            Some(Step::Redirected { from, leader }) => {
                pending.remove(&from);
                named_leader = Some(leader);
                steps.extend(pending.insert(leader).then(|| ask(url, leader, false).boxed()));
            }
            Some(Step::Failed(address, error)) => {
                pending.remove(&address);
                cause = Some(error.root_cause().to_string());
            }
            None => break,
        }
    }
    if let Some(fallback) = fallback {
        return Ok(fallback);
    }
    let cause = cause.unwrap_or_else(|| format!("it did not answer in {timeout:?}"));
    Err(Error::Unreachable(match named_leader {
        Some(leader) => format!("cannot reach the leader at {leader}, which a standby at {url} names: {cause}"),
        None => format!("cannot reach the executor at {url}: {cause}"),
    }))
}

async fn resolve(url: &ExecutorUrl) -> Step {
    let host = url.uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let addresses = lookup_host((host, url.uri.port_u16().unwrap_or(80))).await;
    Step::Resolved(addresses.map(|addresses| addresses.take(MAX_ADDRESSES).collect()))
}

async fn ask(url: &ExecutorUrl, address: SocketAddr, may_redirect: bool) -> Step {
    let channel = match connect(url, address).await {
        Ok(channel) => channel,
        Err(error) => return Step::Failed(address, error.into()),
    };
    match get_term(channel.clone()).await {
        Ok(Some(term)) if term.is_expired => Step::Expired(address, channel, term),
        Ok(term) => Step::Found(channel, term),
        Err(Error::Standby(Some(leader))) if may_redirect => Step::Redirected { from: address, leader },
        Err(Error::Unreachable(_)) if url.tls.is_none() && tls::is_served_at(address).await => {
            let advice = "give --tls DIR (or call Client::connect_tls) with a tls.crt, tls.key and ca.crt";
            Step::Failed(address, anyhow::anyhow!("it serves TLS: {advice}"))
        }
        Err(error) => Step::Failed(address, error.into()),
    }
}

/// Gives `None` for a leader of a release that lacks the call. A standby of any release refuses it.
async fn get_term(channel: Channel) -> Result<Option<TermStatus>, Error> {
    match pb::executor_client::ExecutorClient::new(channel).get_term(pb::GetTermRequest {}).await {
        Ok(response) => {
            let term = response.into_inner().term;
            Ok(Some(TermStatus { id: term.id, is_expired: term.expired() }))
        }
        Err(status) if status.code() == Code::Unimplemented => Ok(None),
        Err(status) => Err(Error::from_status(status)),
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_silent_address_that_may_be_a_load_balancer_is_dialled_again() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = listener.local_addr().unwrap().to_string().parse().unwrap();
        let mut accepted = Vec::new();
        let accept = async {
            while accepted.len() < 2 {
                accepted.push(listener.accept().await.unwrap());
            }
        };
        tokio::select! {
            found = search(&url, ROUND_INTERVAL * 10, ExpiredTerms::Any) => panic!("it was dialled only once: {found:?}"),
            () = accept => {}
        }
    }
}
