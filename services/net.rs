//! Listening sockets.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::Context;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tracing::{info, warn};

const BACKLOG: u32 = 4096;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// `name` says in the log what is served here, and `flag` in an error how to move it.
/// `[::]` stands for every address of both families, or of IPv4 alone on a host without IPv6.
pub(crate) fn listen(name: &str, flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let (socket, address) = socket_for(address)?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let listener = bind().with_context(|| format!("cannot listen on {address} (choose another with {flag})"))?;
    info!(on = %name, address = %listener.local_addr()?, "listening");
    Ok(listener)
}

fn socket_for(address: SocketAddr) -> io::Result<(TcpSocket, SocketAddr)> {
    if address.ip() != Ipv6Addr::UNSPECIFIED {
        return Ok((if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?, address));
    }
    let Ok(socket) = TcpSocket::new_v6() else {
        return Ok((TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, address.port()).into()));
    };
    // The default depends on the system's settings.
    SockRef::from(&socket).set_only_v6(false)?;
    Ok((socket, address))
}

/// Outlasts errors, such as having no file descriptor left.
pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                // It fails only on a connection that is already gone.
                let _ = socket.set_nodelay(true);
                // A dual-stack listener sees an IPv4 peer as `::ffff:a.b.c.d`.
                return (socket, SocketAddr::new(peer.ip().to_canonical(), peer.port()));
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    #[tokio::test]
    async fn the_unspecified_address_takes_callers_of_every_family_that_the_host_has() {
        let listener = listen("test", "--listen", (Ipv6Addr::UNSPECIFIED, 0).into()).unwrap();
        let port = listener.local_addr().unwrap().port();
        let loopbacks = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
        for ip in loopbacks.into_iter().filter(|&ip| ip.is_ipv4() || std::net::TcpListener::bind((ip, 0)).is_ok()) {
            let caller = TcpStream::connect((ip, port)).await.unwrap();
            assert_eq!(accept(&listener).await.1, caller.local_addr().unwrap());
        }
    }
}
