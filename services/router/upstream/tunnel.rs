//! Copies bytes both ways for a WebSocket after its handshake. It holds the slot for as long as it lasts.

use std::{io, os::fd::AsFd, pin::pin, time::Duration};

use futures_util::future::{Either, select};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, split},
    time::{Instant, sleep_until, timeout},
};
use tracing::warn;

use super::{exchange::Exchange, time_limit::TimeLimit};

pub(super) const KEEPALIVE_TIME: Duration = Duration::from_secs(30);
pub(super) const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
/// After one direction has ended, how long the other may go on, so that a closing frame still gets through.
const LINGER: Duration = Duration::from_secs(5);

/// Makes the kernel detect a peer that has silently gone. The connections of a listener inherit this.
pub(crate) fn enable_tcp_keepalive(socket: &impl AsFd) {
    let probes = TcpKeepalive::new().with_time(KEEPALIVE_TIME).with_interval(KEEPALIVE_INTERVAL).with_retries(3);
    if let Err(error) = SockRef::from(socket).set_tcp_keepalive(&probes) {
        warn!("cannot turn on TCP keep-alive: {error}");
    }
}

pub(super) async fn run(caller: OnUpgrade, exchange: Exchange, limit: TimeLimit) {
    let Exchange { connection, slot, permit: _permit, .. } = exchange;
    let mut limit = limit.for_websocket(&slot);
    let copy_both_ways = async {
        let (pod, read_ahead) = connection.into_socket();
        enable_tcp_keepalive(&pod);
        let (from_pod, to_pod) = pod.into_split();
        let pod = tokio::io::join(AsyncReadExt::chain(&read_ahead[..], from_pod), to_pod);
        relay(TokioIo::new(caller.await.ok()?), pod).await;
        Some(())
    };
    let time_is_up = async {
        while let Ok(next) = limit.check(&slot, Instant::now()) {
            sleep_until(next).await;
        }
    };
    tokio::select! {
        _ = copy_both_ways => {}
        () = time_is_up => {}
    }
}

pub(super) async fn relay(one: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) {
    let (from_one, to_one) = split(one);
    let (from_other, to_other) = split(other);
    // Even after a write to one peer has failed, what that peer sent before it left is passed on.
    let _ = match select(pin!(copy_and_close(from_one, to_other)), pin!(copy_and_close(from_other, to_one))).await {
        Either::Left((_, rest)) => timeout(LINGER, rest).await,
        Either::Right((_, rest)) => timeout(LINGER, rest).await,
    };
}

async fn copy_and_close(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let copied = copy(&mut from, &mut to).await;
    copied.and(to.shutdown().await)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_listeners_connections_inherit_keepalive() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        enable_tcp_keepalive(&listener);
        let _caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let accepted = listener.accept().unwrap().0;
        assert!(SockRef::from(&accepted).keepalive().unwrap());
        assert_eq!(SockRef::from(&accepted).tcp_keepalive_time().unwrap(), KEEPALIVE_TIME);
    }
}
