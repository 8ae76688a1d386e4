//! Converts the messages of `logs.proto` to and from their protobuf types.

use super::{decode_trace, encode_trace, optional_time, pb, time};
use crate::contract::{InvalidField, Key, LogBatch, LogLine, LogQuery, MAX_LOG_LINES, PodName};

/// Even with every character escaped, this many lines fit into the 4 MiB that gRPC clients take by default.
const LINES_PER_MESSAGE: usize = 64;

pub fn encode_query(query: LogQuery) -> pb::ReadLogsRequest {
    pb::ReadLogsRequest {
        namespace: query.function.namespace.to_string(),
        name: query.function.name.to_string(),
        request: query.request,
        since: query.since.map(Into::into),
        tail: query.tail.try_into().ok(),
        follow: Some(query.follow),
    }
}

pub fn decode_query(query: pb::ReadLogsRequest) -> Result<LogQuery, InvalidField> {
    Ok(LogQuery {
        function: Key::new(&query.namespace, &query.name)?,
        since: optional_time("since", query.since)?,
        tail: query.tail.map_or(MAX_LOG_LINES, |tail| MAX_LOG_LINES.min(tail as usize)),
        follow: query.follow(),
        request: query.request.filter(|id| !id.is_empty()),
    })
}

/// Gives at least one message.
pub fn encode_batch(LogBatch { lines, warnings }: LogBatch) -> Vec<pb::ReadLogsResponse> {
    let line = |line: &LogLine| pb::LogLine {
        time: line.time.into(),
        pod: line.pod.to_string(),
        version: line.version.clone(),
        stderr: line.is_stderr.then_some(true),
        text: line.text.clone(),
        request_id: line.request_id.clone(),
        trace_id: encode_trace(line.trace_id),
    };
    let mut chunks = lines.chunks(LINES_PER_MESSAGE).map(|chunk| chunk.iter().map(line).collect());
    let mut messages = vec![pb::ReadLogsResponse { lines: chunks.next().unwrap_or_default(), warnings }];
    messages.extend(chunks.map(|lines| pb::ReadLogsResponse { lines, warnings: Vec::new() }));
    messages
}

pub fn decode_batch(pb::ReadLogsResponse { lines, warnings }: pb::ReadLogsResponse) -> Result<LogBatch, InvalidField> {
    let line = |line: pb::LogLine| {
        Ok(LogLine {
            time: time("time", Some(line.time))?,
            pod: PodName::new(&line.pod)?,
            is_stderr: line.stderr(),
            trace_id: decode_trace(line.trace_id.as_deref()),
            version: line.version,
            text: line.text,
            request_id: line.request_id,
        })
    };
    Ok(LogBatch { lines: lines.into_iter().map(line).collect::<Result<_, InvalidField>>()?, warnings })
}
