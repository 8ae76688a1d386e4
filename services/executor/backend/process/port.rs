//! Hands out loopback ports to workers.

use std::{
    collections::VecDeque,
    io,
    net::{Ipv4Addr, SocketAddr},
    ops::RangeInclusive,
    sync::LazyLock,
};

use parking_lot::Mutex;
use tokio::net::TcpSocket;

/// These are above both the registered ports and Linux's ephemeral range, so a free one is likely to stay free.
const PORTS: RangeInclusive<u16> = 61_000..=65_535;

/// Shuffled, so that two executors seldom pick the same. A returned port goes last, so that an address which a router
/// still remembers does not soon lead to another function.
static UNUSED: LazyLock<Mutex<VecDeque<u16>>> = LazyLock::new(|| {
    let mut ports: Vec<u16> = PORTS.collect();
    fastrand::shuffle(&mut ports);
    Mutex::new(ports.into())
});

/// A port that no other worker of this process is given until it is dropped. Other programs can still take it.
pub(super) struct Port(u16);

impl Port {
    pub fn reserve() -> io::Result<Self> {
        for _ in PORTS {
            let Some(port) = UNUSED.lock().pop_front().map(Self) else { break };
            if TcpSocket::new_v4()?.bind(port.address()).is_ok() {
                return Ok(port);
            }
        }
        Err(io::Error::other(format!("no port from {} to {} is free", PORTS.start(), PORTS.end())))
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.0).into()
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        UNUSED.lock().push_back(self.0);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_port_is_handed_out_twice() {
        let ports: Vec<_> = (0..500).map(|_| Port::reserve().unwrap()).collect();
        assert_eq!(ports.iter().map(Port::address).collect::<HashSet<_>>().len(), 500);
    }
}
