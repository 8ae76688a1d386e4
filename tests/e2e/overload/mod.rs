//! The limits of docs/limits.md, and what one function's trouble leaves of its neighbours.

mod buffers;
mod callers;
mod listeners;
mod neighbours;

use std::{fs, net::SocketAddr};

use bytes::Bytes;
use h2::client::SendRequest;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use tokio::{io::AsyncReadExt, net::TcpStream, task::JoinHandle};

use crate::harness::{Service, Stage, in_time};

/// An allocation that takes a service so far past its size at start fails, which ends the service.
const MEMORY_TO_GROW: u64 = 256 << 20;

fn limit(service: &Service, resource: Resource, most: u64) {
    let pid = Pid::from_raw(service.process.pid().0);
    prlimit(pid, resource, Rlimit { current: Some(most), maximum: Some(most) }).unwrap();
}

fn cap_memory(service: &Service) {
    let status = fs::read_to_string(format!("/proc/{}/status", service.process.pid().0)).unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmData:")).unwrap();
    let kibibytes: u64 = size.trim_end_matches("kB").trim().parse().unwrap();
    limit(service, Resource::Data, (kibibytes << 10) + MEMORY_TO_GROW);
}

/// An executor, and a router under a memory cap.
async fn serve(stage: &Stage, router_flags: &[&str]) -> (Service, Service) {
    allow_many_sockets();
    let executor = stage.executor(&[]).await;
    let router = executor.add_router(router_flags).await;
    cap_memory(&router);
    (executor, router)
}

fn allow_many_sockets() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(8192);
    setrlimit(Resource::Nofile, Rlimit { current: current.map(|it| it.max(wanted)), maximum }).unwrap();
}

async fn connect(server: SocketAddr) -> TcpStream {
    in_time("a connection", TcpStream::connect(server)).await.unwrap()
}

/// The task ends with the connection.
async fn http2(server: SocketAddr) -> (SendRequest<Bytes>, JoinHandle<Result<(), h2::Error>>) {
    let (sender, connection) = h2::client::handshake(connect(server).await).await.unwrap();
    (sender, tokio::spawn(connection))
}

/// What came before the other end closed or reset the connection.
async fn until_closed(socket: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = in_time("the connection to close", socket.read_to_end(&mut bytes)).await;
    bytes
}
