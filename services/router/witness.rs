//! Asks a pod's fetcher whether the address is still that pod's, since Kubernetes gives a dead pod's to another.

use std::{
    io::{self, ErrorKind},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::{net::TcpStream, sync::Mutex};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    contract::Witness,
    fetcher::{WITNESS_PATH, testimony},
};

/// No address passes to another pod with a listening runtime this quickly.
const TRUST_FOR: Duration = Duration::from_secs(1);
const MAX_ANSWER_BYTES: usize = 8 << 10;

pub(super) struct Confirmation {
    witness: Witness,
    /// Locked during a check, so that a burst of new connections makes one.
    last: Mutex<Option<Check>>,
}

#[derive(Clone, Copy)]
struct Check {
    began: Instant,
    is_same_pod: bool,
}

impl Confirmation {
    pub fn new(witness: Witness) -> Self {
        Self { witness, last: Mutex::default() }
    }

    /// Whether a connection made at `connected` leads to the pod. The time limit is the caller's.
    pub async fn is_same_pod(&self, connected: Instant) -> io::Result<bool> {
        let mut last = self.last.lock().await;
        if let Some(check) = last.filter(|check| connected < check.began + TRUST_FOR) {
            return Ok(check.is_same_pod);
        }
        let check = Check { began: Instant::now(), is_same_pod: ask(&self.witness).await? };
        *last = Some(check);
        Ok(check.is_same_pod)
    }
}

async fn ask(witness: &Witness) -> io::Result<bool> {
    let mut random = [0; 16];
    SystemRandom::new().fill(&mut random).map_err(|_| io::Error::other("the system gives no random numbers"))?;
    let challenge = hex::encode(random);
    let socket = TcpStream::connect(witness.address).await?;
    let answer = exchange(socket, witness, &challenge).await;
    // Whatever went wrong here was the other end's doing.
    let answer = answer.map_err(|error| io::Error::new(ErrorKind::ConnectionReset, error))?;
    Ok(answer == testimony(&witness.pod_uid, &challenge))
}

async fn exchange(socket: TcpStream, witness: &Witness, challenge: &str) -> Result<Bytes, tower::BoxError> {
    let request = Request::get(format!("{WITNESS_PATH}?{challenge}")).header(header::HOST, witness.address.to_string());
    let handshake = http1::Builder::new().max_buf_size(MAX_ANSWER_BYTES).handshake(TokioIo::new(socket));
    let (mut sender, connection) = handshake.await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
    Ok(Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await?.to_bytes())
}
