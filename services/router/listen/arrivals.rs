//! The new connections of one listener, in the order in which they are to be given room.
//!
//! Near the connection limit, one that has sent nothing yet waits here, where it costs little more than its file.
//! Inside the limit, it would hold up the connections behind it for as long as its caller is slow.

use std::{mem::MaybeUninit, net::IpAddr, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use socket2::SockRef;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::limit::ConnectionLimit;
use crate::{net::accept, router::stats::RouterStats};

const MAX_SILENCE: Duration = Duration::from_secs(2);

pub(super) struct Arrivals {
    listener: TcpListener,
    /// Each resolves when its caller has sent something, or to `None` after [`MAX_SILENCE`].
    silent: FuturesUnordered<BoxFuture<'static, Option<(TcpStream, IpAddr)>>>,
}

impl Arrivals {
    pub fn new(listener: TcpListener) -> Self {
        Self { listener, silent: FuturesUnordered::new() }
    }

    pub async fn next(&mut self, limit: &ConnectionLimit, stats: &RouterStats) -> (TcpStream, IpAddr) {
        loop {
            tokio::select! {
                // These were accepted earlier.
                biased;
                Some(waited) = self.silent.next() => {
                    if let Some(arrival) = waited {
                        return arrival;
                    }
                    stats.evicted_connections.fetch_add(1, Relaxed);
                }
                (socket, peer) = accept(&self.listener) => {
                    let may_wait = limit.is_nearly_reached() && self.silent.len() < limit.max_silent();
                    if !may_wait || has_sent_or_closed(&socket) {
                        return (socket, peer.ip());
                    }
                    self.silent.push(Box::pin(async move {
                        timeout(MAX_SILENCE, socket.readable()).await.ok()?.ok()?;
                        Some((socket, peer.ip()))
                    }));
                }
            }
        }
    }
}

fn has_sent_or_closed(socket: &TcpStream) -> bool {
    SockRef::from(socket).peek(&mut [MaybeUninit::uninit()]).is_ok()
}
