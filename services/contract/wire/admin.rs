//! `Admin` messages to and from the wire.

use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::{address, decode_meta, decode_trace, duration, encode_meta, encode_trace, millis, pb, status::abridged};
use crate::contract::{
    Event, EventKind, EventQuery, Filter, FunctionInfo, InvalidField, Key, LeaseInfo, LeaseState, PodInfo, PodState,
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

pub fn query(size: Option<u32>, token: Option<String>, filter: Filter) -> Result<Query, InvalidField> {
    Ok(Query { filter: filter.without_blanks(), size: page_size(size), after: read_token(token, parse_token)? })
}

pub fn event_query(size: Option<u32>, token: Option<String>, filter: Filter) -> Result<EventQuery, InvalidField> {
    let before = read_token(token, |serial| serial.parse().ok())?;
    Ok(EventQuery { filter: filter.without_blanks(), size: page_size(size), before })
}

fn page_size(size: Option<u32>) -> usize {
    size.filter(|&size| size > 0).unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE) as usize
}

fn read_token<T>(token: Option<String>, read: fn(&str) -> Option<T>) -> Result<Option<T>, InvalidField> {
    let token = token.filter(|token| !token.is_empty());
    token.map(|token| read(&token).ok_or(InvalidField::new("page_token", "is not from a listing"))).transpose()
}

pub fn token((function, row): (Key, String)) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("{} {} {row}", function.namespace, function.name))
}

fn parse_token(token: &str) -> Option<(Key, String)> {
    let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
    let mut words = text.splitn(3, ' ');
    Some((Key::new(words.next()?, words.next()?).ok()?, words.next()?.to_owned()))
}

impl pb::FunctionInfo {
    pub fn new(info: FunctionInfo) -> Self {
        Self {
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
        }
    }

    pub fn typed(self) -> Result<FunctionInfo, InvalidField> {
        Ok(FunctionInfo {
            pods: self.pods(),
            starting_pods: self.starting_pods(),
            draining_pods: self.draining_pods(),
            leases: self.leases(),
            busy_leases: self.busy_leases(),
            waiters: self.waiters(),
            requests: self.requests(),
            cold_starts: self.cold_starts(),
            last_error: self.last_error,
            meta: decode_meta(self.meta)?,
        })
    }
}

impl pb::LeaseInfo {
    pub fn new(info: LeaseInfo) -> Self {
        Self {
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

    pub fn typed(self) -> Result<LeaseInfo, InvalidField> {
        Ok(LeaseInfo {
            state: from_wire(&LEASE_STATES, self.state).unwrap_or(LeaseState::Busy),
            since: time("since", self.since)?,
            requests: self.requests(),
            recalled: self.recalled(),
            trace_id: decode_trace(self.trace_id.as_deref()),
            lease_id: self.lease_id,
            function: decode_meta(self.function)?,
            pod: self.pod,
            address: address(&self.address)?,
            holder: self.holder,
        })
    }
}

fn time(field: &'static str, timestamp: Option<prost_types::Timestamp>) -> Result<SystemTime, InvalidField> {
    timestamp.and_then(|timestamp| timestamp.try_into().ok()).ok_or(InvalidField::missing(field))
}

fn to_wire<Typed: PartialEq, Wire: Copy + Into<i32>>(table: &[(Typed, Wire)], value: &Typed) -> i32 {
    table.iter().find(|(typed, _)| typed == value).map_or(0, |(_, wire)| (*wire).into())
}

fn from_wire<Typed: Copy, Wire: Copy + Into<i32>>(table: &[(Typed, Wire)], number: i32) -> Option<Typed> {
    table.iter().find(|(_, wire)| (*wire).into() == number).map(|(typed, _)| *typed)
}

impl EventKind {
    pub(in crate::contract) fn number(self) -> i32 {
        to_wire(&EVENT_KINDS, &self)
    }

    pub(in crate::contract) fn numbered(number: i32) -> Self {
        from_wire(&EVENT_KINDS, number).unwrap_or(Self::Other)
    }
}

impl From<Reason> for pb::Reason {
    fn from(reason: Reason) -> Self {
        Self { code: reason.code, text: abridged(&reason.text) }
    }
}

impl From<pb::Reason> for Reason {
    fn from(pb::Reason { code, text }: pb::Reason) -> Self {
        Self { code, text }
    }
}

impl pb::PodInfo {
    pub fn new(info: PodInfo) -> Self {
        Self {
            function: encode_meta(&info.function),
            pod: info.pod,
            address: info.address.map(|address| address.to_string()),
            state: to_wire(&POD_STATES, &info.state),
            since: Some(info.since.into()),
            reason: info.reason.into(),
            trace_id: encode_trace(info.trace_id),
            drain_reason: info.drain_reason.map(Into::into),
            slots: Some(info.slots),
            leases: Some(info.leases),
            busy_leases: Some(info.busy_leases),
            idle_since: info.idle_since.map(Into::into),
        }
    }

    pub fn typed(self) -> Result<PodInfo, InvalidField> {
        Ok(PodInfo {
            slots: self.slots(),
            leases: self.leases(),
            busy_leases: self.busy_leases(),
            function: decode_meta(self.function)?,
            pod: self.pod,
            address: self.address.as_deref().map(address).transpose()?,
            state: from_wire(&POD_STATES, self.state).unwrap_or(PodState::Serving),
            since: time("since", self.since)?,
            reason: self.reason.into(),
            trace_id: decode_trace(self.trace_id.as_deref()),
            drain_reason: self.drain_reason.map(Into::into),
            idle_since: time("idle_since", self.idle_since).ok(),
        })
    }
}

impl pb::WaiterInfo {
    pub fn new(info: WaiterInfo) -> Self {
        Self {
            function: encode_meta(&info.function),
            holder: info.holder,
            requests: info.requests,
            since: Some(info.since.into()),
            trace_id: encode_trace(info.trace_id),
            reason: info.reason.into(),
        }
    }

    pub fn typed(self) -> Result<WaiterInfo, InvalidField> {
        Ok(WaiterInfo {
            function: decode_meta(self.function)?,
            holder: self.holder,
            requests: self.requests,
            since: time("since", self.since)?,
            trace_id: decode_trace(self.trace_id.as_deref()),
            reason: self.reason.into(),
        })
    }
}

impl pb::Event {
    pub fn new(event: Event) -> Self {
        Self {
            serial: event.serial,
            time: Some(event.time.into()),
            kind: event.kind.number(),
            function: event.function.map(|(namespace, name)| pb::ObjectKey { namespace, name }),
            pod: event.pod,
            reason: event.reason.into(),
            error: event.error.as_deref().map(abridged),
            took_millis: event.took.map(millis),
            trace_id: encode_trace(event.trace_id),
        }
    }

    pub fn typed(self) -> Result<Event, InvalidField> {
        Ok(Event {
            serial: self.serial,
            time: time("time", self.time)?,
            kind: EventKind::numbered(self.kind),
            function: self.function.map(|key| (key.namespace, key.name)),
            pod: self.pod,
            reason: self.reason.into(),
            error: self.error,
            took: self.took_millis.map(duration),
            trace_id: decode_trace(self.trace_id.as_deref()),
        })
    }
}
