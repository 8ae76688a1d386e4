//! Checks calls on the internal port. A signature covers the body, so all of that is read before any is delivered.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::RETRY_AFTER, request::Parts};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
    time::timeout,
};
use tracing::debug;

use crate::{
    router::{
        body::{Body, plain},
        path,
        upload::CallerBody,
    },
    signature::{BadClaim, Claim, SIGNATURE, Signer, Statement, TIMESTAMP},
};

const CHANNEL: &str = "router-internal";
const MAX_BODY_BYTES: usize = 64 << 20;
/// For all bodies together, from their first byte until they have been sent on.
const MAX_HELD_BYTES: usize = 256 << 20;
/// Hashing more than this would hold up the other requests of the thread.
const MAX_INLINE_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Signatures {
    signers: Vec<Signer>,
    room: Arc<Semaphore>,
}

#[derive(Debug, thiserror::Error)]
pub(in crate::router) enum Rejection {
    #[error("it has no readable signature and timestamp")]
    Unsigned,
    #[error("its timestamp is more than a minute from this clock")]
    Stale,
    #[error("its signature is wrong")]
    Wrong,
    #[error("its body is too large")]
    TooLarge,
    #[error("other bodies take all the room")]
    NoRoom,
    #[error("its body took too long")]
    TooSlow,
    #[error("its body broke off")]
    Broken,
}

/// Bytes that count against the room for as long as they exist.
struct Held {
    bytes: Vec<u8>,
    room: Vec<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Signatures {
    pub fn new<'a>(master_secrets: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let signers = master_secrets.into_iter().map(|secret| Signer::new(secret, CHANNEL)).collect();
        Self { signers, room: Arc::new(Semaphore::new(MAX_HELD_BYTES)) }
    }

    pub(in crate::router) async fn verified(&self, head: &Parts, body: CallerBody) -> Result<Bytes, Rejection> {
        let claim = Claim::of(&head.headers).map_err(|bad| match bad {
            BadClaim::Unsigned => Rejection::Unsigned,
            BadClaim::Stale => Rejection::Stale,
        })?;
        let body = timeout(BODY_TIMEOUT, self.hold(body)).await.map_err(|_| Rejection::TooSlow)??;

        let method = head.method.clone();
        let target = String::from_utf8_lossy(&path::with_sent_query(head.uri.path_and_query(), head)).into_owned();
        let bytes = body.clone();
        let time = claim.time;
        let state = move || Statement::new(method.as_str(), &target, &bytes, time);
        let statement = match body.len() {
            ..=MAX_INLINE_BYTES => state(),
            _ => spawn_blocking(state).await.map_err(|_| Rejection::Broken)?,
        };
        claim.is_by_one_of(&self.signers, &statement).then_some(body).ok_or(Rejection::Wrong)
    }

    /// Room is taken as bytes come, so that merely announcing a large body takes none.
    async fn hold(&self, mut body: CallerBody) -> Result<Bytes, Rejection> {
        let most = body.size_hint().exact().unwrap_or(MAX_BODY_BYTES as u64);
        let most = usize::try_from(most).ok().filter(|most| *most <= MAX_BODY_BYTES).ok_or(Rejection::TooLarge)?;
        let mut held = Held { bytes: Vec::new(), room: Vec::new() };
        while let Some(frame) = body.frame().await {
            // Trailers are not signed.
            let Ok(piece) = frame.map_err(|_| Rejection::Broken)?.into_data() else { continue };
            let needed = held.bytes.len() + piece.len();
            let capacity = held.bytes.capacity();
            if needed > most {
                return Err(Rejection::TooLarge);
            }
            if needed > capacity {
                let grown = needed.next_power_of_two().min(most);
                let room = self.room.clone().try_acquire_many_owned((grown - capacity) as u32);
                held.room.push(room.map_err(|_| Rejection::NoRoom)?);
                held.bytes.reserve_exact(grown - held.bytes.len());
            }
            held.bytes.extend_from_slice(&piece);
        }
        Ok(Bytes::from_owner(held))
    }

    /// A function that saw them could repeat the call.
    pub(in crate::router) fn strip(head: &mut Parts) {
        head.headers.remove(SIGNATURE);
        head.headers.remove(TIMESTAMP);
    }
}

impl Rejection {
    pub fn response(&self) -> Response<Body> {
        debug!("an internal call was refused: {self}");
        let status = match self {
            Self::Unsigned | Self::Stale | Self::Wrong => StatusCode::UNAUTHORIZED,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NoRoom => StatusCode::SERVICE_UNAVAILABLE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Broken => StatusCode::BAD_REQUEST,
        };
        let mut response = plain(status, "");
        if matches!(self, Self::NoRoom) {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
