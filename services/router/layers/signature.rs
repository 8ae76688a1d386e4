//! Verifies the signature of each call on the internal port. It covers the body, so the body is read in full first.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::future::Either;
use http::{HeaderValue, StatusCode, header::RETRY_AFTER, request::Parts};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
    time::timeout,
};
use tower::ServiceExt;
use tracing::debug;

use super::{
    builtin_paths::PROBES,
    requests::ArrivedAt,
    service::{Handler, Middleware, OrBoxed},
};
use crate::{
    router::message::{Request, RequestBody, Response, plain, target::with_sent_query},
    signature::{CanonicalRequest, RequestSignature, SignatureError, Signer},
};

const CHANNEL: &str = "router-internal";
const MAX_BODY_BYTES: usize = 64 << 20;
/// The most memory for all bodies together, from their first byte until they have been sent on.
const MAX_BUFFERED_BYTES: usize = 256 << 20;
/// Hashing more than this would hold up the other requests of the thread.
const MAX_INLINE_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct VerifySignature {
    /// `None` lets every request pass.
    pub signatures: Option<Arc<Signatures>>,
}

impl<S: Handler<Request>> Middleware<Request, S> for VerifySignature {
    type Inner = Request;
    type Future = OrBoxed<S::Future>;

    fn call(&self, request: Request, inner: &mut S) -> Self::Future {
        let Some(signatures) = self.signatures.clone().filter(|_| !PROBES.contains(&request.uri().path())) else {
            return Either::Left(inner.call(request));
        };
        let inner = inner.clone();
        Either::Right(Box::pin(async move {
            let (mut head, body) = request.into_parts();
            head.extensions.insert(ArrivedAt(SystemTime::now()));
            match signatures.verify(&head, body).await {
                Ok(body) => inner.oneshot(Request::from_parts(head, body.into())).await,
                Err(rejection) => Ok(rejection.response()),
            }
        }))
    }
}

pub(crate) struct Signatures {
    signers: Vec<Signer>,
    /// One permit for each byte.
    memory: Arc<Semaphore>,
}

#[derive(Debug, thiserror::Error)]
enum Rejection {
    #[error("it has no readable signature and timestamp")]
    Unsigned,
    #[error("its timestamp is more than a minute from this clock")]
    Stale,
    #[error("its signature is wrong")]
    Wrong,
    #[error("its body is too large")]
    TooLarge,
    #[error("other bodies take all the room")]
    OutOfMemory,
    #[error("its body took too long")]
    TooSlow,
    #[error("its body broke off")]
    Broken,
}

/// A body that counts against [`MAX_BUFFERED_BYTES`] until it is dropped.
struct BufferedBody {
    bytes: Vec<u8>,
    permits: Vec<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for BufferedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Signatures {
    pub fn new<'a>(master_secrets: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let signers = master_secrets.into_iter().map(|secret| Signer::new(secret, CHANNEL)).collect();
        Self { signers, memory: Arc::new(Semaphore::new(MAX_BUFFERED_BYTES)) }
    }

    /// Returns the body if the signature is valid.
    async fn verify(&self, head: &Parts, body: RequestBody) -> Result<Bytes, Rejection> {
        let signature = RequestSignature::of(&head.headers).map_err(|bad| match bad {
            SignatureError::Unsigned => Rejection::Unsigned,
            SignatureError::Stale => Rejection::Stale,
        })?;
        let body = timeout(BODY_TIMEOUT, self.read_body(body)).await.map_err(|_| Rejection::TooSlow)??;

        let method = head.method.clone();
        let target = String::from_utf8_lossy(&with_sent_query(head.uri.path_and_query(), head)).into_owned();
        let bytes = body.clone();
        let time = signature.time;
        let hash = move || CanonicalRequest::new(method.as_str(), &target, &bytes, time);
        let canonical = match body.len() {
            ..=MAX_INLINE_BYTES => hash(),
            _ => spawn_blocking(hash).await.map_err(|_| Rejection::Broken)?,
        };
        signature.is_signed_by_any(&self.signers, &canonical).then_some(body).ok_or(Rejection::Wrong)
    }

    /// Memory is reserved as bytes arrive, so that merely announcing a large body takes none.
    async fn read_body(&self, mut body: RequestBody) -> Result<Bytes, Rejection> {
        let max = body.size_hint().exact().unwrap_or(MAX_BODY_BYTES as u64);
        let max = usize::try_from(max).ok().filter(|max| *max <= MAX_BODY_BYTES).ok_or(Rejection::TooLarge)?;
        let mut buffered = BufferedBody { bytes: Vec::new(), permits: Vec::new() };
        while let Some(frame) = body.frame().await {
            // Trailers are not signed.
            let Ok(piece) = frame.map_err(|_| Rejection::Broken)?.into_data() else { continue };
            let needed = buffered.bytes.len() + piece.len();
            let capacity = buffered.bytes.capacity();
            if needed > max {
                return Err(Rejection::TooLarge);
            }
            if needed > capacity {
                let grown = needed.next_power_of_two().min(max);
                let permit = self.memory.clone().try_acquire_many_owned((grown - capacity) as u32);
                buffered.permits.push(permit.map_err(|_| Rejection::OutOfMemory)?);
                buffered.bytes.reserve_exact(grown - buffered.bytes.len());
            }
            buffered.bytes.extend_from_slice(&piece);
        }
        Ok(Bytes::from_owner(buffered))
    }
}

impl Rejection {
    fn response(&self) -> Response {
        debug!("an internal call was refused: {self}");
        let status = match self {
            Self::Unsigned | Self::Stale | Self::Wrong => StatusCode::UNAUTHORIZED,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::OutOfMemory => StatusCode::SERVICE_UNAVAILABLE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Broken => StatusCode::BAD_REQUEST,
        };
        let mut response = plain(status, "");
        if matches!(self, Self::OutOfMemory) {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use super::{super::service::Layered, *};
    use crate::{
        router::{
            jwt::unix_seconds,
            testing::{answering, request},
        },
        signature::{SIGNATURE, TIMESTAMP},
    };

    #[tokio::test]
    async fn only_a_probe_or_a_call_whose_body_is_signed_passes() {
        let signatures = Some(Arc::new(Signatures::new([&b"secret"[..]])));
        let service = Layered(VerifySignature { signatures }, answering(200));
        let now = unix_seconds();
        let signature = Signer::new(b"secret", CHANNEL).sign(&CanonicalRequest::new("POST", "/f", b"signed", now));
        let signed = |body: &'static str| {
            request("POST /f", &[(TIMESTAMP, &now.to_string()), (SIGNATURE, &signature)])
                .map(|_| Bytes::from(body).into())
        };
        for (request, status) in [
            (signed("signed"), 200),
            (signed("altered"), 401),
            (request("POST /f", &[]), 401),
            (request("GET /readyz", &[]), 200),
        ] {
            assert_eq!(service.clone().oneshot(request).await.unwrap().status(), status);
        }
    }
}
