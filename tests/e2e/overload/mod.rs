//! The limits in docs/limits.md hold, and one function's overload does not harm the others.

mod buffers;
mod callers;
mod greedy;
mod limits;
mod listeners;
mod neighbours;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::harness::{Fixture, Service, with_timeout};

/// How much a service may grow after its start. Beyond that an allocation fails, which ends the service.
const MEMORY_TO_GROW: u64 = 256 << 20;

fn limit(service: &Service, resource: Resource, most: u64) {
    let pid = Pid::from_raw(service.process.pid().0);
    prlimit(pid, resource, Rlimit { current: Some(most), maximum: Some(most) }).unwrap();
}

fn cap_memory(service: &Service) {
    let kibibytes = service.process.memory_kib("VmData");
    limit(service, Resource::Data, (kibibytes << 10) + MEMORY_TO_GROW);
}

/// An executor, and a router under a memory cap.
async fn serve(fixture: &Fixture, router_flags: &[&str]) -> (Service, Service) {
    allow_many_sockets();
    let executor = fixture.executor(&[]).await;
    let router = executor.add_router(router_flags).await;
    cap_memory(&router);
    (executor, router)
}

fn allow_many_sockets() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(8192);
    setrlimit(Resource::Nofile, Rlimit { current: current.map(|it| it.max(wanted)), maximum }).unwrap();
}

/// What came before the other end closed or reset the connection.
async fn until_closed(socket: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = with_timeout("the connection to close", socket.read_to_end(&mut bytes)).await;
    bytes
}
