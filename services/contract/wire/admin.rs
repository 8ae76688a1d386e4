//! `Admin` messages to and from the wire.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::{
    address, decode_meta, decode_trace, duration, encode_meta, encode_trace, millis, pb, policy, status::abridged,
    time, traffic,
};
use crate::contract::{
    AliasInfo, Event, EventKind, Filter, FunctionInfo, InvalidField, Key, LeaseInfo, LeaseState, PodInfo, PodState,
    Query, Reason, WaiterInfo,
};

const DEFAULT_PAGE_SIZE: u32 = 500;
const MAX_PAGE_SIZE: u32 = 1000;

const LEASE_STATES: [(LeaseState, pb::LeaseState); 3] = [
    (LeaseState::Busy, pb::LeaseState::Busy),
    (LeaseState::Idle, pb::LeaseState::Idle),
    (LeaseState::Parked, pb::LeaseState::Parked),
];

const POD_STATES: [(PodState, pb::PodState); 4] = [
    (PodState::Starting, pb::PodState::Starting),
    (PodState::Serving, pb::PodState::Serving),
    (PodState::Draining, pb::PodState::Draining),
    (PodState::Recovering, pb::PodState::Recovering),
];

const EVENT_KINDS: [(EventKind, pb::EventKind); 7] = [
    (EventKind::Started, pb::EventKind::Started),
    (EventKind::StartFailed, pb::EventKind::StartFailed),
    (EventKind::Adopted, pb::EventKind::Adopted),
    (EventKind::Retired, pb::EventKind::Retired),
    (EventKind::Repaired, pb::EventKind::Repaired),
    (EventKind::RouterConnected, pb::EventKind::RouterConnected),
    (EventKind::RouterDisconnected, pb::EventKind::RouterDisconnected),
];

/// `decode_cursor` reads the page token, whose form depends on the listing.
pub fn decode_query<Cursor>(
    size: Option<u32>,
    token: Option<String>,
    filter: Filter,
    decode_cursor: fn(&str) -> Option<Cursor>,
) -> Result<Query<Cursor>, InvalidField> {
    let size = size.filter(|&size| size > 0).unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE) as usize;
    let token = token.filter(|token| !token.is_empty());
    let after =
        token.map(|token| decode_cursor(&token).ok_or(InvalidField::new("page_token", "is not from a listing")));
    Ok(Query { filter: filter.without_blanks(), size, after: after.transpose()? })
}

pub fn encode_cursor((function, row): (Key, String)) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("{} {} {row}", function.namespace, function.name))
}

pub fn decode_cursor(token: &str) -> Option<(Key, String)> {
    let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
    let mut words = text.splitn(3, ' ');
    Some((Key::new(words.next()?, words.next()?).ok()?, words.next()?.to_owned()))
}

pub fn encode_function(info: FunctionInfo) -> pb::FunctionInfo {
    pb::FunctionInfo {
        meta: encode_meta(&info.meta),
        pods: Some(info.pods),
        starting_pods: Some(info.starting_pods),
        draining_pods: Some(info.draining_pods),
        leases: Some(info.leases),
        busy_leases: Some(info.busy_leases),
        waiters: Some(info.waiters),
        requests: Some(info.requests),
        cold_starts: Some(info.cold_starts),
        last_error: info.last_error.as_deref().map(abridged),
        policy: info.policy.map(policy::encode),
        aliases: info.aliases.into_iter().map(encode_alias).collect(),
        traffic: info.traffic.map(traffic::encode_summary),
    }
}

fn encode_alias(AliasInfo { name, version, secondary_version, weight, pending }: AliasInfo) -> pb::AliasInfo {
    pb::AliasInfo { name, version, secondary_version, weight, pending: pending.map(encode_reason) }
}

fn decode_alias(pb::AliasInfo { name, version, secondary_version, weight, pending }: pb::AliasInfo) -> AliasInfo {
    AliasInfo { name, version, secondary_version, weight, pending: pending.map(decode_reason) }
}

pub fn decode_function(info: pb::FunctionInfo) -> Result<FunctionInfo, InvalidField> {
    Ok(FunctionInfo {
        policy: info.policy.as_ref().map(policy::decode),
        traffic: info.traffic.as_ref().map(traffic::decode_summary),
        pods: info.pods(),
        starting_pods: info.starting_pods(),
        draining_pods: info.draining_pods(),
        leases: info.leases(),
        busy_leases: info.busy_leases(),
        waiters: info.waiters(),
        requests: info.requests(),
        cold_starts: info.cold_starts(),
        last_error: info.last_error,
        aliases: info.aliases.into_iter().map(decode_alias).collect(),
        meta: decode_meta(info.meta)?,
    })
}

pub fn encode_lease(info: LeaseInfo) -> pb::LeaseInfo {
    pb::LeaseInfo {
        lease_id: info.lease_id,
        function: encode_meta(&info.function),
        pod: info.pod,
        address: info.address.to_string(),
        holder: info.holder,
        state: to_wire(&LEASE_STATES, &info.state),
        since: Some(info.since.into()),
        requests: Some(info.requests),
        recalled: info.recalled.then_some(true),
        trace_id: encode_trace(info.trace_id),
    }
}

pub fn decode_lease(info: pb::LeaseInfo) -> Result<LeaseInfo, InvalidField> {
    Ok(LeaseInfo {
        state: from_wire(&LEASE_STATES, info.state).unwrap_or(LeaseState::Busy),
        since: time("since", info.since)?,
        requests: info.requests(),
        recalled: info.recalled(),
        trace_id: decode_trace(info.trace_id.as_deref()),
        lease_id: info.lease_id,
        function: decode_meta(info.function)?,
        pod: info.pod,
        address: address(&info.address)?,
        holder: info.holder,
    })
}

fn to_wire<Typed: PartialEq, Wire: Copy + Into<i32>>(table: &[(Typed, Wire)], value: &Typed) -> i32 {
    table.iter().find(|(typed, _)| typed == value).map_or(0, |(_, wire)| (*wire).into())
}

fn from_wire<Typed: Copy, Wire: Copy + Into<i32>>(table: &[(Typed, Wire)], number: i32) -> Option<Typed> {
    table.iter().find(|(_, wire)| (*wire).into() == number).map(|(typed, _)| *typed)
}

pub fn encode_kinds(kinds: &[EventKind]) -> Vec<i32> {
    kinds.iter().map(|kind| to_wire(&EVENT_KINDS, kind)).collect()
}

pub fn decode_kinds(numbers: Vec<i32>) -> Vec<EventKind> {
    numbers.into_iter().map(|number| from_wire(&EVENT_KINDS, number).unwrap_or(EventKind::Other)).collect()
}

fn encode_reason(reason: Reason) -> pb::Reason {
    pb::Reason { code: reason.code, text: abridged(&reason.text) }
}

fn decode_reason(pb::Reason { code, text }: pb::Reason) -> Reason {
    Reason { code, text }
}

pub fn encode_pod(info: PodInfo) -> pb::PodInfo {
    pb::PodInfo {
        function: encode_meta(&info.function),
        pod: info.pod,
        address: info.address.map(|address| address.to_string()),
        state: to_wire(&POD_STATES, &info.state),
        since: Some(info.since.into()),
        reason: encode_reason(info.reason),
        trace_id: encode_trace(info.trace_id),
        drain_reason: info.drain_reason.map(encode_reason),
        slots: Some(info.slots),
        leases: Some(info.leases),
        busy_leases: Some(info.busy_leases),
        idle_since: info.idle_since.map(Into::into),
    }
}

pub fn decode_pod(info: pb::PodInfo) -> Result<PodInfo, InvalidField> {
    Ok(PodInfo {
        slots: info.slots(),
        leases: info.leases(),
        busy_leases: info.busy_leases(),
        function: decode_meta(info.function)?,
        pod: info.pod,
        address: info.address.as_deref().map(address).transpose()?,
        state: from_wire(&POD_STATES, info.state).unwrap_or(PodState::Serving),
        since: time("since", info.since)?,
        reason: decode_reason(info.reason),
        trace_id: decode_trace(info.trace_id.as_deref()),
        drain_reason: info.drain_reason.map(decode_reason),
        idle_since: time("idle_since", info.idle_since).ok(),
    })
}

pub fn encode_waiter(info: WaiterInfo) -> pb::WaiterInfo {
    pb::WaiterInfo {
        function: encode_meta(&info.function),
        holder: info.holder,
        requests: info.requests,
        since: Some(info.since.into()),
        trace_id: encode_trace(info.trace_id),
        reason: encode_reason(info.reason),
    }
}

pub fn decode_waiter(info: pb::WaiterInfo) -> Result<WaiterInfo, InvalidField> {
    Ok(WaiterInfo {
        function: decode_meta(info.function)?,
        holder: info.holder,
        requests: info.requests,
        since: time("since", info.since)?,
        trace_id: decode_trace(info.trace_id.as_deref()),
        reason: decode_reason(info.reason),
    })
}

pub fn encode_event(event: Event) -> pb::Event {
    pb::Event {
        serial: event.serial,
        time: Some(event.time.into()),
        kind: to_wire(&EVENT_KINDS, &event.kind),
        function: event.function.map(|(namespace, name)| pb::ObjectKey { namespace, name }),
        pod: event.pod,
        reason: encode_reason(event.reason),
        error: event.error.as_deref().map(abridged),
        took_millis: event.took.map(millis),
        trace_id: encode_trace(event.trace_id),
    }
}

pub fn decode_event(event: pb::Event) -> Result<Event, InvalidField> {
    Ok(Event {
        serial: event.serial,
        time: time("time", event.time)?,
        kind: from_wire(&EVENT_KINDS, event.kind).unwrap_or(EventKind::Other),
        function: event.function.map(|key| (key.namespace, key.name)),
        pod: event.pod,
        reason: decode_reason(event.reason),
        error: event.error,
        took: event.took_millis.map(duration),
        trace_id: decode_trace(event.trace_id.as_deref()),
    })
}
