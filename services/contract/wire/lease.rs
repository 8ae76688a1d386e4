//! Converts the messages of a `Lease` stream to and from their protobuf types.

use std::time::Duration;

use super::{address, decode_meta, encode_meta, from_micros, micros, millis, pb, positive};
use crate::contract::{
    Acquire, FetcherEndpoint, Grant, InvalidField, PodName, PodStart, Revision, RouterId, STICKY_WAIT, Session,
    StickyAcquire, StickyKey, Uid,
};

pub fn encode_acquire(acquire: Acquire) -> pb::LeaseRequest {
    let holder = acquire.router_lease.map(|(session, ticket)| pb::Holder {
        router_id: session.router.to_string(),
        session: session.number,
        ticket,
    });
    let sticky_key = acquire.sticky.map(|it| pb::StickyKey { hash: it.key.0, wait_micros: Some(micros(it.wait)) });
    let acquire = pb::Acquire { function: encode_meta(&acquire.function), holder, sticky_key };
    pb::LeaseRequest { kind: Some(pb::lease_request::Kind::Acquire(acquire)) }
}

pub fn decode_acquire(request: pb::LeaseRequest) -> Result<Acquire, InvalidField> {
    let Some(pb::lease_request::Kind::Acquire(acquire)) = request.kind else {
        return Err(InvalidField::new("acquire", "must be the first message"));
    };
    if acquire.function == pb::FunctionMeta::default() {
        return Err(InvalidField::missing("function"));
    }
    let holder = acquire.holder.map(|holder| {
        Ok::<_, InvalidField>((session(holder.router_id, holder.session)?, positive("ticket", holder.ticket)?))
    });
    let sticky = acquire.sticky_key.map(|it| StickyAcquire {
        key: StickyKey(it.hash),
        wait: it.wait_micros.map_or(STICKY_WAIT, Duration::from_micros),
    });
    Ok(Acquire { trace: None, function: decode_meta(acquire.function)?, router_lease: holder.transpose()?, sticky })
}

pub(super) fn session(router_id: String, number: u64) -> Result<Session, InvalidField> {
    Ok(Session { router: RouterId::new(router_id)?, number: positive("session", number)? })
}

pub fn encode_release(idle: Duration) -> pb::LeaseRequest {
    let idle_millis = Some(millis(idle)).filter(|&millis| millis > 0);
    pb::LeaseRequest { kind: Some(pb::lease_request::Kind::Release(pb::Release { idle_millis })) }
}

pub fn encode_grant(grant: &Grant) -> pb::Granted {
    let encode_fetcher =
        |it: &FetcherEndpoint| pb::Witness { address: it.address.to_string(), pod_uid: it.pod_uid.to_string() };
    pb::Granted {
        lease_id: grant.lease_id.clone(),
        address: grant.address.to_string(),
        pod: grant.pod.to_string(),
        revision: grant.revision.to_string(),
        function: encode_meta(&grant.function),
        shared: grant.shared.then_some(true),
        once: grant.once.then_some(true),
        cold_start: Some(grant.cold_start),
        witness: grant.fetcher.as_ref().map(encode_fetcher),
        start: grant
            .start
            .as_ref()
            .map(|it| pb::PodStart { micros: Some(micros(it.time)), reason: Some(it.reason.clone()) }),
    }
}

fn decode_fetcher(witness: pb::Witness) -> Result<FetcherEndpoint, InvalidField> {
    Ok(FetcherEndpoint { address: address(&witness.address)?, pod_uid: Uid::new(witness.pod_uid)? })
}

pub fn decode_grant(granted: pb::Granted) -> Result<Grant, InvalidField> {
    Ok(Grant {
        once: granted.once(),
        shared: granted.shared(),
        cold_start: granted.cold_start(),
        start: granted
            .start
            .map(|it| PodStart { time: from_micros(it.micros()), reason: it.reason.unwrap_or_default() }),
        lease_id: granted.lease_id,
        address: address(&granted.address)?,
        fetcher: granted.witness.map(decode_fetcher).transpose()?,
        pod: PodName::new(granted.pod)?,
        revision: Revision::new(granted.revision)?,
        function: decode_meta(granted.function)?,
    })
}
