//! A WebSocket after its handshake. It holds the slot for as long as it lasts.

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

use super::{body::Download, clock::Clock};

pub(super) const PROBE_AFTER: Duration = Duration::from_secs(30);
pub(super) const PROBE_EVERY: Duration = Duration::from_secs(10);
/// A WebSocket has no use for half a connection, so this is only for the other end's last words.
const LINGER: Duration = Duration::from_secs(5);

/// Has the kernel find out when a silent peer is gone. A listener passes it on to its connections.
pub(super) fn probe_when_silent(socket: &impl AsFd) {
    let probes = TcpKeepalive::new().with_time(PROBE_AFTER).with_interval(PROBE_EVERY).with_retries(3);
    if let Err(error) = SockRef::from(socket).set_tcp_keepalive(&probes) {
        warn!("cannot turn on TCP keep-alive: {error}");
    }
}

pub(super) async fn run(caller: OnUpgrade, Download { connection, slot }: Download, clock: Clock) {
    let mut clock = clock.for_tunnel(&slot);
    let talk = async {
        let (pod, read_ahead) = connection.into_socket();
        probe_when_silent(&pod);
        let (from_pod, to_pod) = pod.into_split();
        let pod = tokio::io::join(AsyncReadExt::chain(&read_ahead[..], from_pod), to_pod);
        relay(TokioIo::new(caller.await.ok()?), pod).await;
        Some(())
    };
    let time_is_up = async {
        while let Ok(next) = clock.check(&slot, Instant::now()) {
            sleep_until(next).await;
        }
    };
    tokio::select! {
        _ = talk => {}
        () = time_is_up => {}
    }
}

pub(super) async fn relay(one: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) {
    let (from_one, to_one) = split(one);
    let (from_other, to_other) = split(other);
    // After a failed write, what that peer sent before it left is still worth passing on.
    let _ = match select(pin!(pour(from_one, to_other)), pin!(pour(from_other, to_one))).await {
        Either::Left((_, rest)) => timeout(LINGER, rest).await,
        Either::Right((_, rest)) => timeout(LINGER, rest).await,
    };
}

async fn pour(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let copied = copy(&mut from, &mut to).await;
    copied.and(to.shutdown().await)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_listeners_connections_are_probed() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        probe_when_silent(&listener);
        let _caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let accepted = listener.accept().unwrap().0;
        assert!(SockRef::from(&accepted).keepalive().unwrap());
        assert_eq!(SockRef::from(&accepted).tcp_keepalive_time().unwrap(), PROBE_AFTER);
    }
}
