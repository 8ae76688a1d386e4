//! A TCP relay that can go silent or break. A killed process closes its sockets; a lost network does not.

use std::net::SocketAddr;

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy)]
struct State {
    target: SocketAddr,
    accepted: u64,
    /// Connections are numbered from 0. Those below this number forward nothing.
    silent_below: u64,
    cut_below: u64,
}

pub struct Relay {
    address: SocketAddr,
    state: watch::Sender<State>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn start(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state = watch::Sender::new(State { target, accepted: 0, silent_below: 0, cut_below: 0 });
        let address = listener.local_addr().unwrap();
        Self { address, _task: AbortOnDropHandle::new(tokio::spawn(accept(listener, state.clone()))), state }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn connections(&self) -> u64 {
        self.state.borrow().accepted
    }

    pub fn point_at(&self, target: SocketAddr) {
        self.state.send_modify(|state| state.target = target);
    }

    /// New connections still work, as when a NAT forgets its table.
    pub fn silence_open_connections(&self) {
        self.state.send_modify(|state| state.silent_below = state.accepted);
    }

    pub fn silence(&self) {
        self.state.send_modify(|state| state.silent_below = u64::MAX);
    }

    /// What was held up arrives late.
    pub fn resume(&self) {
        self.state.send_modify(|state| state.silent_below = 0);
    }

    pub fn cut(&self) {
        self.state.send_modify(|state| state.cut_below = state.accepted);
    }
}

async fn accept(listener: TcpListener, state: watch::Sender<State>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let number = state.borrow().accepted;
        state.send_modify(|state| state.accepted += 1);
        connections.spawn(forward(socket, number, state.subscribe()));
    }
}

async fn forward(mut caller: TcpStream, number: u64, mut state: watch::Receiver<State>) -> anyhow::Result<()> {
    let target = state.borrow().target;
    let mut server = TcpStream::connect(target).await?;
    caller.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut copy = std::pin::pin!(copy_bidirectional(&mut caller, &mut server));
    loop {
        let State { silent_below, cut_below, .. } = *state.borrow_and_update();
        if number < cut_below {
            return Ok(());
        }
        tokio::select! {
            biased;
            changed = state.changed() => changed?,
            _ = &mut copy, if number >= silent_below => return Ok(()),
        }
    }
}
