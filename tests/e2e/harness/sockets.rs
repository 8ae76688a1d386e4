//! Small helpers for TCP and HTTP/2 connections.

use std::net::SocketAddr;

use bytes::Bytes;
use h2::client::SendRequest;
use tokio::{
    net::{TcpSocket, TcpStream},
    task::JoinHandle,
};

use super::{until, with_timeout};

/// Binds a port without listening on it, so that it refuses connections and no other test can take it.
pub fn reserved_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

pub async fn connect(server: SocketAddr) -> TcpStream {
    with_timeout("a connection", TcpStream::connect(server)).await.unwrap()
}

/// Opens an HTTP/2 connection. The returned task ends when the connection does.
pub async fn http2(server: SocketAddr) -> (SendRequest<Bytes>, JoinHandle<Result<(), h2::Error>>) {
    let (sender, connection) = h2::client::handshake(connect(server).await).await.unwrap();
    (sender, tokio::spawn(connection))
}

pub async fn until_not_listening(server: SocketAddr) {
    until(&format!("{server} to stop listening"), async || TcpStream::connect(server).await.is_err()).await;
}
