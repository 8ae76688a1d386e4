//! The start of a connection: its TLS handshake if the port has TLS, and a first look at what the caller speaks.

use std::{io, sync::atomic::Ordering::Relaxed, time::Duration};

use rustls::ContentType;
use tokio::{io::AsyncBufReadExt, time::timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tracing::debug;

use super::{scanner::HTTP2_FIRST_LINE, tcp::Tcp};
use crate::{contract::tls::PublicAcceptor, router::stats::RouterStats};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A browser sends about 2 KiB, but a first record of data, of over 16 KiB, may be read together with the handshake's
/// end. rustls alone would buffer 64 KiB for each connection.
const MAX_HANDSHAKE_BYTES: usize = 32 << 10;

pub(super) type Transport = Either<Tcp, Box<TlsStream<Tcp>>>;

pub(super) struct Opened {
    pub transport: Transport,
    pub may_be_http2: bool,
    /// The port has TLS, and the caller does not speak it.
    pub lacks_tls: bool,
}

/// Returns once the caller has sent its first bytes of HTTP.
pub(super) async fn open(mut tcp: Tcp, tls: Option<&PublicAcceptor>, stats: &RouterStats) -> io::Result<Opened> {
    let mut start = [0; HTTP2_FIRST_LINE.len()];
    let length = tcp.peek(&mut start).await?;
    let start = &start[..length];
    let Some(tls) = tls.filter(|_| start.first() == Some(&ContentType::Handshake.into())) else {
        return Ok(Opened {
            transport: Either::Left(tcp),
            may_be_http2: may_be_http2(start),
            lacks_tls: tls.is_some(),
        });
    };
    let peer = tcp.caller.peer.ip;
    // Boxed, so that the task of a connection without TLS stays small.
    let mut stream = Box::pin(handshake(tcp, tls)).await.inspect_err(|error| {
        stats.failed_handshakes.fetch_add(1, Relaxed);
        // Anyone can cause this, so it must not fill the log.
        debug!(%peer, "a TLS handshake failed: {error}");
    })?;
    let may_be_http2 = may_be_http2(stream.fill_buf().await?);
    Ok(Opened { transport: Either::Right(stream), may_be_http2, lacks_tls: false })
}

async fn handshake(mut tcp: Tcp, tls: &PublicAcceptor) -> io::Result<Box<TlsStream<Tcp>>> {
    tcp.read_allowance = Some(MAX_HANDSHAKE_BYTES);
    let mut stream = Box::new(timeout(HANDSHAKE_TIMEOUT, tls.accept(tcp)).await??);
    stream.get_mut().0.read_allowance = None;
    Ok(stream)
}

/// hyper also goes by these bytes, and not by what ALPN agreed on.
fn may_be_http2(start: &[u8]) -> bool {
    start.iter().zip(HTTP2_FIRST_LINE).all(|(sent, expected)| sent == expected)
}
