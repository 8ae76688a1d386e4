//! Pods, waiters and events to and from the wire.

use super::{address, admin::time, decode_meta, duration, encode_meta, millis, pb, status::abridged};
use crate::contract::{Event, EventKind, InvalidField, PodInfo, PodState, Reason, TraceId, WaiterInfo};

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

pub(super) fn encode_trace(trace: Option<TraceId>) -> Option<String> {
    trace.map(|trace| trace.to_string())
}

pub(super) fn decode_trace(text: Option<&str>) -> Option<TraceId> {
    TraceId::from_hex(text?)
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
