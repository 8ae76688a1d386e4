//! Listening sockets.

use std::{net::SocketAddr, time::Duration};

use anyhow::Context;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tracing::{info, warn};

const BACKLOG: u32 = 4096;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// `name` says in the log what is served here, and `flag` in an error how to move it.
pub(crate) fn listen(name: &str, flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let listener = bind().with_context(|| format!("cannot listen on {address} (choose another with {flag})"))?;
    info!(on = %name, address = %listener.local_addr()?, "listening");
    Ok(listener)
}

/// Outlasts errors, such as having no file descriptor left.
pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                // It fails only on a connection that is already gone.
                let _ = socket.set_nodelay(true);
                return (socket, peer);
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}
