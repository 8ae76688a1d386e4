//! The executor's end of an order.

use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::task::AbortOnDropHandle;

use super::{
    load::leading_text,
    order::{self, FETCH_MICROS, FUNCTION_FAILED, ORDER_PATH, OrderError},
    sidecar::DRAINED_PATH,
    storage::signed_headers,
    trust::{self, Identity, SEED_BYTES},
};
use crate::signature::Signer;
use crate::{
    catalog::{Archive, Code},
    contract::{FunctionMeta, Namespace, Witness},
    telemetry::traces::begin_step,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
/// A fetcher answers a repeated order as it did the first, so a broken connection costs no pod.
const PAUSES_BEFORE_REPEATS: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(250)];

pub(crate) struct Loader {
    identity: Identity,
    signer: Option<Signer>,
    storage_namespace: Namespace,
}

impl Loader {
    pub fn new_key() -> anyhow::Result<Vec<u8>> {
        let mut key = vec![0; SEED_BYTES];
        SystemRandom::new().fill(&mut key).map_err(|_| anyhow!("the system gives no random numbers"))?;
        Ok(key)
    }

    /// `storage_secret` is Fission's master secret, which never leaves this process.
    pub fn new(key: &[u8], storage_secret: Option<Vec<u8>>) -> anyhow::Result<Self> {
        Ok(Self {
            identity: Identity::from_seed(key)?,
            signer: storage_secret.filter(|secret| !secret.is_empty()).map(|secret| Signer::new(&secret, "storagesvc")),
            storage_namespace: Namespace::new("fission")?,
        })
    }

    /// Where storagesvc runs, if not in `fission`.
    pub fn with_storage_in(self, storage_namespace: Namespace) -> Self {
        Self { storage_namespace, ..self }
    }

    /// For `tapline fetcher --loader-key`.
    pub fn public_key(&self) -> String {
        self.identity.public.to_hex()
    }

    /// The time limit is the caller's. Dropping the future does not stop the pod from loading.
    pub async fn load(&self, fetcher: &Witness, function: &FunctionMeta, code: &Code) -> Result<(), OrderError> {
        let order = order::encode(&fetcher.pod_uid, function, code)
            .map_err(|error| OrderError::Function(format!("{error:#}")))?;
        let mut pauses = PAUSES_BEFORE_REPEATS.into_iter();
        let problem = loop {
            match (self.send(fetcher, order.clone(), &code.archive).await, pauses.next()) {
                (Ok((StatusCode::OK, _)), _) => return Ok(()),
                (Ok((FUNCTION_FAILED, reason)), _) => return Err(OrderError::Function(reason)),
                (Ok((status, reason)), _) => break format!("{reason} ({status})"),
                (Err(error), None) => break format!("{error:#}"),
                (Err(_), Some(pause)) => sleep(pause).await,
            }
        };
        Err(OrderError::Pod(format!("the fetcher at {}: {problem}", fetcher.address)))
    }

    /// Lets the runtime's preStop hook return. The time limit is the caller's.
    pub async fn end_hold(&self, fetcher: &Witness) -> anyhow::Result<()> {
        let request = Request::post(DRAINED_PATH).header(header::HOST, fetcher.address.to_string());
        let stream = self.connect(fetcher).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let status = sender.send_request(request.body(Full::<Bytes>::default())?).await?.status();
        ensure!(status == StatusCode::OK, "it answered {status}");
        Ok(())
    }

    pub(super) async fn send(
        &self,
        fetcher: &Witness,
        order: Bytes,
        archive: &Archive,
    ) -> anyhow::Result<(StatusCode, String)> {
        let mut span = begin_step("load");
        let stream = timeout(HANDSHAKE_TIMEOUT, self.connect(fetcher)).await.context("it does not answer")??;
        let mut request =
            Request::post(ORDER_PATH).header(header::HOST, fetcher.address.to_string()).body(Full::new(order))?;
        if let (Some(signer), Archive::Url { url, .. }) = (&self.signer, archive) {
            let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
            request.headers_mut().extend(signed_headers(signer, url, &self.storage_namespace, now));
        }
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let response = sender.send_request(request).await.context("it did not take the order")?;
        let status = response.status();
        // The sidecar exports nothing, so its part is told from its answer.
        match response.headers().get(FETCH_MICROS).and_then(|micros| micros.to_str().ok()?.parse().ok()) {
            Some(micros) => span.split_off("fetch", Duration::from_micros(micros)),
            None if status == FUNCTION_FAILED => span.rename("fetch"),
            None => {}
        }
        let text = leading_text(response.into_body()).await;
        span.conclude(&if status == StatusCode::OK { Ok(()) } else { Err(&text) });
        Ok((status, text))
    }

    async fn connect(&self, fetcher: &Witness) -> anyhow::Result<TlsStream<TcpStream>> {
        let connector = TlsConnector::from(trust::executor_side(&self.identity, &fetcher.pod_uid)?);
        let socket = TcpStream::connect(fetcher.address).await.context("cannot connect")?;
        socket.set_nodelay(true)?;
        connector.connect(fetcher.address.ip().into(), socket).await.context("it did not prove to be this pod's")
    }
}
