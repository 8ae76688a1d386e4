//! `Admin` messages to and from the wire.

use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::{
    address, decode_meta, encode_meta, pb,
    why::{decode_trace, encode_trace},
};
use crate::contract::{EventQuery, Filter, FunctionInfo, InvalidField, Key, LeaseInfo, LeaseState, Query};

const DEFAULT_PAGE_SIZE: u32 = 500;
const MAX_PAGE_SIZE: u32 = 1000;

pub(in crate::contract) fn query(
    size: Option<u32>,
    token: Option<String>,
    filter: Filter,
) -> Result<Query, InvalidField> {
    Ok(Query { filter: filter.without_blanks(), size: page_size(size), after: read_token(token, place)? })
}

pub(in crate::contract) fn event_query(
    size: Option<u32>,
    token: Option<String>,
    filter: Filter,
) -> Result<EventQuery, InvalidField> {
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

pub(in crate::contract) fn token((function, row): (Key, String)) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("{} {} {row}", function.namespace, function.name))
}

fn place(token: &str) -> Option<(Key, String)> {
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
            last_error: info.last_error.as_deref().map(super::status::abridged),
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
        let state = match info.state {
            LeaseState::Busy => pb::LeaseState::Busy,
            LeaseState::Idle => pb::LeaseState::Idle,
            LeaseState::Parked => pb::LeaseState::Parked,
        };
        Self {
            lease_id: info.lease_id,
            function: encode_meta(&info.function),
            pod: info.pod,
            address: info.address.to_string(),
            holder: info.holder,
            state: state.into(),
            since: Some(info.since.into()),
            requests: Some(info.requests),
            recalled: info.recalled.then_some(true),
            trace_id: encode_trace(info.trace_id),
        }
    }

    pub fn typed(self) -> Result<LeaseInfo, InvalidField> {
        Ok(LeaseInfo {
            state: match self.state() {
                pb::LeaseState::Idle => LeaseState::Idle,
                pb::LeaseState::Parked => LeaseState::Parked,
                pb::LeaseState::Busy | pb::LeaseState::Unspecified => LeaseState::Busy,
            },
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

pub(super) fn time(field: &'static str, timestamp: Option<prost_types::Timestamp>) -> Result<SystemTime, InvalidField> {
    timestamp.and_then(|timestamp| timestamp.try_into().ok()).ok_or(InvalidField::missing(field))
}
