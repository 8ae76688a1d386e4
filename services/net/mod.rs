//! Listening sockets, and the HTTP server and client that everything off the router's hot path shares.

mod server;

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use anyhow::Context;
use reqwest::{ClientBuilder, redirect};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};
use tracing::info;

pub(crate) use self::server::{ConnectionTasks, ServerLimits, serve, serve_connection, serve_until};
pub(crate) use crate::contract::server::accept;

const BACKLOG: u32 = 4096;

/// Starts building a client for pods and other services of the cluster. It ignores the proxy variables, follows no
/// redirect, and trusts no certificate authority, so building it reads no file.
pub(crate) fn client() -> ClientBuilder {
    internet_client().no_proxy().tls_certs_only([])
}

/// Like [`client`], but it obeys the proxy variables, and building it blocks while it reads the system's certificates.
pub(crate) fn internet_client() -> ClientBuilder {
    crate::crypto::install();
    // If a caller turns redirects on, a `Referer` would show their target the query string, which may be a secret.
    ClientBuilder::new().redirect(redirect::Policy::none()).referer(false)
}

/// Binds `address` and logs it under `name`. An error names `flag` as the way to choose another address.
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

/// The address at which this machine reaches a listener.
pub(crate) fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

fn socket_for(address: SocketAddr) -> io::Result<(TcpSocket, SocketAddr)> {
    if address.ip() != Ipv6Addr::UNSPECIFIED {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        return Ok((socket, address));
    }
    let Ok(socket) = TcpSocket::new_v6() else {
        return Ok((TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, address.port()).into()));
    };
    // Whether an IPv6 socket also accepts IPv4 by default depends on the system's settings.
    SockRef::from(&socket).set_only_v6(false)?;
    Ok((socket, address))
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use tokio::net::TcpStream;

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
