//! Converts the messages of a `Lease` stream to and from their protobuf types.

use std::time::Duration;

use super::{address, decode_meta, encode_meta, millis, pb, positive};
use crate::contract::{Acquire, FetcherEndpoint, Grant, InvalidField, PodName, Revision, RouterId, Session, Uid};

impl From<Acquire> for pb::LeaseRequest {
    fn from(acquire: Acquire) -> Self {
        let holder = acquire.holder.map(|(session, ticket)| pb::Holder {
            router_id: session.router.to_string(),
            session: session.number,
            ticket,
        });
        let acquire = pb::Acquire { function: encode_meta(&acquire.function), holder };
        Self { kind: Some(pb::lease_request::Kind::Acquire(acquire)) }
    }
}

impl TryFrom<pb::LeaseRequest> for Acquire {
    type Error = InvalidField;

    fn try_from(request: pb::LeaseRequest) -> Result<Self, InvalidField> {
        let Some(pb::lease_request::Kind::Acquire(acquire)) = request.kind else {
            return Err(InvalidField::new("acquire", "must be the first message"));
        };
        if acquire.function == pb::FunctionMeta::default() {
            return Err(InvalidField::missing("function"));
        }
        let holder = acquire.holder.map(|holder| {
            Ok::<_, InvalidField>((session(holder.router_id, holder.session)?, positive("ticket", holder.ticket)?))
        });
        Ok(Self { trace: None, function: decode_meta(acquire.function)?, holder: holder.transpose()? })
    }
}

pub(super) fn session(router_id: String, number: u64) -> Result<Session, InvalidField> {
    Ok(Session { router: RouterId::new(router_id)?, number: positive("session", number)? })
}

impl pb::LeaseRequest {
    pub fn release(idle: Duration) -> Self {
        let idle_millis = Some(millis(idle)).filter(|&millis| millis > 0);
        Self { kind: Some(pb::lease_request::Kind::Release(pb::Release { idle_millis })) }
    }
}

impl From<&Grant> for pb::Granted {
    fn from(grant: &Grant) -> Self {
        let encode_witness =
            |it: &FetcherEndpoint| pb::Witness { address: it.address.to_string(), pod_uid: it.pod_uid.to_string() };
        Self {
            lease_id: grant.lease_id.clone(),
            address: grant.address.to_string(),
            pod: grant.pod.to_string(),
            revision: grant.revision.to_string(),
            function: encode_meta(&grant.function),
            shared: grant.shared.then_some(true),
            once: grant.once.then_some(true),
            cold_start: Some(grant.cold_start),
            witness: grant.fetcher.as_ref().map(encode_witness),
        }
    }
}

impl TryFrom<pb::Witness> for FetcherEndpoint {
    type Error = InvalidField;

    fn try_from(witness: pb::Witness) -> Result<Self, InvalidField> {
        Ok(Self { address: address(&witness.address)?, pod_uid: Uid::new(witness.pod_uid)? })
    }
}

impl TryFrom<pb::Granted> for Grant {
    type Error = InvalidField;

    fn try_from(granted: pb::Granted) -> Result<Self, InvalidField> {
        Ok(Self {
            once: granted.once(),
            shared: granted.shared(),
            cold_start: granted.cold_start(),
            lease_id: granted.lease_id,
            address: address(&granted.address)?,
            fetcher: granted.witness.map(FetcherEndpoint::try_from).transpose()?,
            pod: PodName::new(granted.pod)?,
            revision: Revision::new(granted.revision)?,
            function: decode_meta(granted.function)?,
        })
    }
}
