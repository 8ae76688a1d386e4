//! The types that prost generates, which are private to the contract, and an `encode_` and a `decode_` function
//! for each of the contract's own types.

pub(super) mod admin;
pub(super) mod control;
pub(super) mod history;
pub(super) mod lease;
pub(super) mod logs;
mod policy;
pub(super) mod queue;
pub(super) mod routes;
mod status;
pub(super) mod traffic;

use std::{
    marker::PhantomData,
    time::{Duration, SystemTime},
};

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstDecoder, ProstEncoder};

use super::{FunctionMeta, Generation, InvalidField, Key, Name, Namespace, ResourceVersion, TraceId, Uid};

#[allow(clippy::all, missing_docs)]
pub(super) mod pb {
    include!(concat!(env!("OUT_DIR"), "/tapline.v1.rs"));
}

pub(super) const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptor.bin"));

/// Room for a hello that lists some 300,000 leases.
pub(super) const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The HTTP/2 flow-control window. It is large because h2 closes a connection whose unread small frames fill half.
pub(super) const CONNECTION_WINDOW: u32 = 16 << 20;

/// Longer durations are cut to this, so that adding one to a time cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// tonic's own codec starts each stream with 16 KiB of buffers; a lease's messages fit in a fiftieth of that.
#[derive(Default)]
pub(super) struct SmallBuffers<Out, In>(PhantomData<(Out, In)>);

impl<Out: Message + 'static, In: Message + Default + 'static> Codec for SmallBuffers<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = ProstDecoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(buffers())
    }
}

fn buffers() -> BufferSettings {
    BufferSettings::new(256, 32 << 10)
}

fn micros(duration: Duration) -> u64 {
    duration.min(MAX_DURATION).as_micros() as u64
}

fn millis(duration: Duration) -> u64 {
    duration.min(MAX_DURATION).as_millis() as u64
}

pub(super) fn duration(millis: u64) -> Duration {
    Duration::from_millis(millis).min(MAX_DURATION)
}

fn from_micros(micros: u64) -> Duration {
    Duration::from_micros(micros).min(MAX_DURATION)
}

/// It must be within the years that a `Timestamp` allows, so that adding a duration to it cannot overflow.
fn time(field: &'static str, timestamp: Option<prost_types::Timestamp>) -> Result<SystemTime, InvalidField> {
    let timestamp = timestamp.ok_or(InvalidField::missing(field))?;
    let time = jiff::Timestamp::new(timestamp.seconds, timestamp.nanos);
    time.and_then(SystemTime::try_from).map_err(|_| InvalidField::new(field, "is out of range"))
}

pub(super) fn optional_time(
    field: &'static str,
    timestamp: Option<prost_types::Timestamp>,
) -> Result<Option<SystemTime>, InvalidField> {
    timestamp.map(|timestamp| time(field, Some(timestamp))).transpose()
}

fn positive(field: &'static str, number: u64) -> Result<u64, InvalidField> {
    if number == 0 { Err(InvalidField::new(field, "is required and must be positive")) } else { Ok(number) }
}

fn address(text: &str) -> Result<std::net::SocketAddr, InvalidField> {
    text.parse().map_err(|_| InvalidField::new("address", "must be ip:port"))
}

fn encode_trace(trace: Option<TraceId>) -> Option<String> {
    trace.map(|trace| trace.to_string())
}

fn decode_trace(text: Option<&str>) -> Option<TraceId> {
    TraceId::from_hex(text?)
}

fn encode_meta(meta: &FunctionMeta) -> pb::FunctionMeta {
    pb::FunctionMeta {
        namespace: meta.namespace().to_string(),
        name: meta.name().to_string(),
        uid: meta.uid().to_string(),
        resource_version: meta.resource_version().to_string(),
        generation: meta.generation().get(),
        version: meta.version().map(str::to_owned),
    }
}

fn decode_meta(meta: pb::FunctionMeta) -> Result<FunctionMeta, InvalidField> {
    let namespace = Namespace::new(meta.namespace)?;
    let mut name = Name::new(meta.name)?;
    if let Some(version) = meta.version.filter(|version| !version.is_empty()) {
        name = name.qualified(&version).map_err(|_| InvalidField::new("version", "is no version's name"))?;
    }
    Ok(FunctionMeta::new(
        namespace,
        name,
        Uid::new(meta.uid)?,
        ResourceVersion::new(meta.resource_version)?,
        Generation::new(meta.generation)?,
    ))
}

fn encode_key(key: &Key) -> pb::ObjectKey {
    pb::ObjectKey { namespace: key.namespace.to_string(), name: key.name.to_string() }
}

fn decode_key(key: pb::ObjectKey) -> Result<Key, InvalidField> {
    Key::new(&key.namespace, &key.name)
}
