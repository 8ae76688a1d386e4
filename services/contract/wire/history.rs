//! Converts the messages of `history.proto` to and from their protobuf types, and the history to and from its stored form.

use std::io::{self, Read};

use prost::Message;

use super::{
    admin::{decode_event, encode_event},
    decode_key, encode_key,
    pb::{self, history_entry::Item},
    time,
};
use crate::contract::{Abridged, HistoryEntry, HistoryItem, InvalidField, ObjectChange, StoredHistory};

/// Far more than a full history takes before it is compressed.
const MAX_STORED_BYTES: u64 = 256 << 20;

pub fn encode_entry(HistoryEntry { id, item }: HistoryEntry) -> pb::HistoryEntry {
    let item = match item {
        HistoryItem::Change(change) => Item::Change(encode_change(change)),
        HistoryItem::Event(event) => Item::Event(encode_event(event)),
    };
    pb::HistoryEntry { id, item: Some(item) }
}

/// Returns `None` for a kind of entry that a later release added.
pub fn decode_entry(pb::HistoryEntry { id, item }: pb::HistoryEntry) -> Result<Option<HistoryEntry>, InvalidField> {
    let item = match item {
        Some(Item::Change(change)) => HistoryItem::Change(decode_change(change)?),
        Some(Item::Event(event)) => HistoryItem::Event(decode_event(event)?),
        None => return Ok(None),
    };
    Ok(Some(HistoryEntry { id, item }))
}

fn encode_change(change: ObjectChange) -> pb::ObjectChange {
    let pod = |(function, pod)| pb::ReplacedPod { function: encode_key(&function), pod };
    pb::ObjectChange {
        time: change.time.into(),
        kind: change.kind,
        object: encode_key(&change.object),
        action: change.action,
        field_count: change.fields.total().try_into().ok(),
        fields: change.fields.first,
        managers: change.managers,
        function_count: change.functions.total().try_into().ok(),
        functions: change.functions.first.iter().map(encode_key).collect(),
        replaced_pod_count: change.replaced_pods.total().try_into().ok(),
        replaced_pods: change.replaced_pods.first.into_iter().map(pod).collect(),
        late: change.is_late.then_some(true),
    }
}

fn decode_change(change: pb::ObjectChange) -> Result<ObjectChange, InvalidField> {
    let functions = change.functions.into_iter().map(decode_key).collect::<Result<_, _>>()?;
    let pods = change.replaced_pods.into_iter().map(|it| Ok((decode_key(it.function)?, it.pod)));
    Ok(ObjectChange {
        time: time("time", Some(change.time))?,
        kind: change.kind,
        object: decode_key(change.object)?,
        action: change.action,
        fields: abridged(change.fields, change.field_count),
        managers: change.managers,
        functions: abridged(functions, change.function_count),
        replaced_pods: abridged(pods.collect::<Result<_, InvalidField>>()?, change.replaced_pod_count),
        is_late: change.late.unwrap_or_default(),
    })
}

fn abridged<T>(first: Vec<T>, total: Option<u32>) -> Abridged<T> {
    Abridged { omitted: (total.unwrap_or_default() as usize).saturating_sub(first.len()), first }
}

impl StoredHistory {
    /// Leaves out the oldest entries, if all would take more than `max_bytes`.
    pub fn encode(self, max_bytes: usize) -> io::Result<Vec<u8>> {
        let entries = self.entries.into_iter().map(encode_entry).collect();
        let mut stored = pb::StoredHistory { time: self.time.into(), entries };
        loop {
            let bytes = zstd::encode_all(&stored.encode_to_vec()[..], zstd::DEFAULT_COMPRESSION_LEVEL)?;
            if bytes.len() <= max_bytes || stored.entries.is_empty() {
                return Ok(bytes);
            }
            stored.entries.drain(..stored.entries.len().div_ceil(4));
        }
    }

    pub fn decode(compressed: &[u8]) -> io::Result<Self> {
        let mut bytes = Vec::new();
        zstd::Decoder::new(compressed)?.take(MAX_STORED_BYTES).read_to_end(&mut bytes)?;
        let stored = pb::StoredHistory::decode(&bytes[..]).map_err(io::Error::other)?;
        let entries = stored.entries.into_iter().filter_map(|entry| decode_entry(entry).transpose());
        Ok(Self {
            time: time("time", Some(stored.time)).map_err(io::Error::other)?,
            entries: entries.collect::<Result<_, _>>().map_err(io::Error::other)?,
        })
    }
}
