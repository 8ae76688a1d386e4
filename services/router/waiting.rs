//! A request's wait for a slot: the memory that it takes meanwhile, and whether its caller is still there.

use std::{pin::Pin, time::Duration};

use http::Version;
use http_body::Body;
use tokio::time::timeout;

use super::{
    budget::UNCOUNTED_BYTES,
    caller::{Caller, Unread},
    function::{Function, Slot},
    http1::Request,
    refusal::Refusal,
    server::HTTP2_STREAM_WINDOW,
    upload::CallerBody,
};

const READ_AHEAD_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn wait(
    slot: Pin<&mut impl Future<Output = Result<Slot, Refusal>>>,
    function: &Function,
    request: &mut Request,
    caller: &Caller,
    version: Version,
) -> Result<Slot, Refusal> {
    let mut bytes = request.head_bytes();
    if let Some(body) = request.caller_body().filter(|_| version == Version::HTTP_2) {
        let window = u64::from(HTTP2_STREAM_WINDOW);
        bytes += body.size_hint().exact().unwrap_or(window).min(window) as usize;
    }
    let reserve = || function.budget.reserve(bytes).zip(caller.budget.reserve(bytes)).ok_or(Refusal::BuffersFull);
    let _reservations = (bytes > UNCOUNTED_BYTES).then(reserve).transpose()?;

    // In all other cases hyper goes on reading, and drops the request when its caller leaves.
    let Some(body) = request.caller_body().filter(|_| version < Version::HTTP_2) else { return slot.await };
    tokio::select! {
        biased;
        () = caller.hung_up() => Err(Refusal::CallerLeft),
        slot = async {
            let slot = slot.await?;
            if has_left(caller, body).await { Err(Refusal::CallerLeft) } else { Ok(slot) }
        } => slot,
    }
}

/// A hang-up reaches us only behind the bytes sent before it, and our kernel may have had no room for those.
async fn has_left(caller: &Caller, body: &mut CallerBody) -> bool {
    match caller.unread() {
        Unread::Nothing => false,
        Unread::Closed => true,
        Unread::Bytes => {
            let broke_off = matches!(timeout(READ_AHEAD_TIMEOUT, body.read_ahead(&caller.budget)).await, Ok(Err(_)));
            broke_off || caller.unread() == Unread::Closed
        }
    }
}
