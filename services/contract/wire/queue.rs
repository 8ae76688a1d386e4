//! Converts the messages of the `Queue` service to and from their protobuf types.

use http::{HeaderName, HeaderValue, StatusCode};
use jiff::Timestamp;
use prost::Message;

use super::{
    decode_key, duration, encode_key, millis,
    pb::{self, deliver_request::Kind as Request, deliver_response::Kind as Response},
    status::abridged,
};
use crate::contract::{
    AsyncCall, AsyncRequest, AttemptId, AttemptResult, DeadLetterFilter, Enqueue, FromDeliverer, Headers, InvalidField,
    InvocationPolicy, InvocationState, MAX_ASYNC_BODY_BYTES, MAX_ASYNC_HEADER_BYTES, MAX_CONTENT_TYPE_BYTES, Name,
    Namespace, OpenDelivery, QueueInfo, QueueStatus, RouterId, StoreInfo, StoredCall, TimerInfo, TimerResult,
    ToDeliverer,
};

impl AsyncCall {
    /// The form in which the database holds it.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        encode_call(self).encode_to_vec()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, InvalidField> {
        decode_call(pb::AsyncCall::decode(bytes).map_err(|_| InvalidField::new("call", "is no AsyncCall"))?)
    }
}

impl AttemptResult {
    /// The form in which the database holds it.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        encode_result(self).encode_to_vec()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, InvalidField> {
        decode_result(pb::AttemptResult::decode(bytes).map_err(|_| InvalidField::new("result", "is no AttemptResult"))?)
    }
}

pub fn encode_enqueue(Enqueue { id, function, request, dedup_key }: &Enqueue) -> pb::EnqueueRequest {
    pb::EnqueueRequest {
        id: id.hex(),
        function: encode_key(function),
        request: encode_request(request),
        dedup_key: dedup_key.clone(),
    }
}

pub fn decode_enqueue(enqueue: pb::EnqueueRequest) -> Result<Enqueue, InvalidField> {
    let request = decode_request(enqueue.request)?;
    if request.body.len() > MAX_ASYNC_BODY_BYTES {
        return Err(InvalidField::new("body", "is longer than 256 KiB"));
    }
    if request.header_bytes() > MAX_ASYNC_HEADER_BYTES {
        return Err(InvalidField::new("headers", "are longer than 64 KiB"));
    }
    let dedup_key = enqueue.dedup_key.filter(|key| !key.is_empty());
    Ok(Enqueue { id: enqueue.id.parse()?, function: decode_key(enqueue.function)?, request, dedup_key })
}

fn encode_request(request: &AsyncRequest) -> pb::AsyncRequest {
    let header = |(name, value): &(HeaderName, HeaderValue)| pb::Header {
        name: name.to_string(),
        value: value.as_bytes().to_vec(),
    };
    pb::AsyncRequest {
        method: request.method.to_string(),
        url: request.url.to_string(),
        target: request.target.to_string(),
        headers: request.headers.iter().map(header).collect(),
        parameters: request.parameters.iter().map(header).collect(),
        body: Some(request.body.to_vec()),
        trigger: request.trigger.as_ref().map(encode_key),
        public: Some(request.is_public),
    }
}

fn decode_request(request: pb::AsyncRequest) -> Result<AsyncRequest, InvalidField> {
    let path = |field, text: &str| {
        let path = text.parse().ok().filter(|_| text.starts_with('/'));
        path.ok_or(InvalidField::new(field, "must be a path, with or without a query"))
    };
    Ok(AsyncRequest {
        is_public: request.public(),
        method: request.method.parse().map_err(|_| InvalidField::new("method", "must be an HTTP method"))?,
        url: path("url", &request.url)?,
        target: path("target", &request.target)?,
        headers: decode_headers("headers", request.headers)?,
        parameters: decode_headers("parameters", request.parameters)?,
        body: request.body.unwrap_or_default().into(),
        trigger: request.trigger.map(decode_key).transpose()?,
    })
}

fn decode_headers(field: &'static str, headers: Vec<pb::Header>) -> Result<Headers, InvalidField> {
    let decode = |header: pb::Header| Some((header.name.parse().ok()?, header.value.try_into().ok()?));
    headers.into_iter().map(decode).collect::<Option<_>>().ok_or(InvalidField::new(field, "must be HTTP headers"))
}

fn encode_call(AsyncCall { request, policy, depth, time_trigger }: &AsyncCall) -> pb::AsyncCall {
    pb::AsyncCall {
        request: encode_request(request),
        policy: pb::InvocationPolicy {
            max_attempts: policy.max_attempts,
            backoff_base_millis: millis(policy.backoff_base),
            backoff_cap_millis: millis(policy.backoff_cap),
            jitter: policy.has_jitter,
            max_age_millis: millis(policy.max_age),
            on_success: policy.on_success.as_ref().map(encode_key),
            on_failure: policy.on_failure.as_ref().map(encode_key),
        },
        depth: Some(*depth),
        time_trigger: time_trigger.as_ref().map(encode_key),
    }
}

fn decode_call(call: pb::AsyncCall) -> Result<AsyncCall, InvalidField> {
    Ok(AsyncCall {
        depth: call.depth(),
        request: decode_request(call.request)?,
        policy: InvocationPolicy {
            max_attempts: call.policy.max_attempts,
            backoff_base: duration(call.policy.backoff_base_millis),
            backoff_cap: duration(call.policy.backoff_cap_millis),
            has_jitter: call.policy.jitter,
            max_age: duration(call.policy.max_age_millis),
            on_success: call.policy.on_success.map(decode_key).transpose()?,
            on_failure: call.policy.on_failure.map(decode_key).transpose()?,
        },
        time_trigger: call.time_trigger.map(decode_key).transpose()?,
    })
}

fn encode_result(result: &AttemptResult) -> pb::AttemptResult {
    pb::AttemptResult {
        status: result.status.as_u16().into(),
        content_type: result.content_type.clone(),
        body: Some(result.body.to_vec()),
        truncated: Some(result.is_truncated),
        error: result.error.clone(),
    }
}

fn decode_result(result: pb::AttemptResult) -> Result<AttemptResult, InvalidField> {
    let status = u16::try_from(result.status).ok().and_then(|status| StatusCode::from_u16(status).ok());
    let result = AttemptResult {
        status: status.ok_or(InvalidField::new("status", "must be an HTTP status"))?,
        is_truncated: result.truncated(),
        content_type: result.content_type.filter(|text| text.len() <= MAX_CONTENT_TYPE_BYTES),
        body: result.body.unwrap_or_default().into(),
        error: result.error.as_deref().map(abridged),
    };
    Ok(result.with_body_up_to(MAX_ASYNC_BODY_BYTES))
}

pub fn encode_open(open: OpenDelivery) -> pb::DeliverRequest {
    let kind = match open {
        OpenDelivery::New(router) => Request::Open(pb::OpenDelivery { router_id: router.to_string() }),
        OpenDelivery::Resume(attempt) => {
            Request::Resume(pb::ResumeDelivery { id: attempt.id.hex(), attempt: attempt.number })
        }
    };
    pb::DeliverRequest { kind: Some(kind) }
}

pub fn decode_open(request: pb::DeliverRequest) -> Result<OpenDelivery, InvalidField> {
    match request.kind {
        Some(Request::Open(open)) => RouterId::new(open.router_id).map(OpenDelivery::New),
        Some(Request::Resume(resume)) if resume.attempt == 0 => Err(InvalidField::missing("attempt")),
        Some(Request::Resume(it)) => Ok(OpenDelivery::Resume(AttemptId { id: it.id.parse()?, number: it.attempt })),
        _ => Err(InvalidField::new("open", "or resume must be the first message")),
    }
}

pub fn encode_from_deliverer(message: FromDeliverer) -> pb::DeliverRequest {
    let kind = match message {
        FromDeliverer::Take => Request::Take(pb::TakeCall {}),
        FromDeliverer::Decline(cause) => Request::Decline(pb::DeclineOffer { cause: Some(cause) }),
        FromDeliverer::Result(result) => Request::Result(encode_result(&result)),
    };
    pb::DeliverRequest { kind: Some(kind) }
}

/// Returns `None` for a kind of message that a later release added.
pub fn decode_from_deliverer(request: pb::DeliverRequest) -> Result<Option<FromDeliverer>, InvalidField> {
    Ok(match request.kind {
        Some(Request::Take(_)) => Some(FromDeliverer::Take),
        Some(Request::Decline(decline)) => Some(FromDeliverer::Decline(abridged(decline.cause()))),
        Some(Request::Result(result)) => Some(FromDeliverer::Result(decode_result(result)?)),
        Some(Request::Open(_) | Request::Resume(_)) => {
            return Err(InvalidField::new("open", "and resume may come only as the first message"));
        }
        None => None,
    })
}

pub fn encode_to_deliverer(message: ToDeliverer) -> pb::DeliverResponse {
    let kind = match message {
        ToDeliverer::Offer(function) => Response::Offer(encode_key(&function)),
        ToDeliverer::Delivery(attempt, call) => {
            Response::Delivery(pb::Delivery { id: attempt.id.hex(), attempt: attempt.number, call: encode_call(&call) })
        }
        ToDeliverer::NoCall => Response::NoCall(pb::NoCall {}),
        ToDeliverer::Recorded => Response::Recorded(pb::ResultRecorded {}),
    };
    pb::DeliverResponse { kind: Some(kind) }
}

/// Returns `None` for a kind of message that a later release added.
pub fn decode_to_deliverer(response: pb::DeliverResponse) -> Result<Option<ToDeliverer>, InvalidField> {
    Ok(match response.kind {
        Some(Response::Offer(function)) => Some(ToDeliverer::Offer(decode_key(function)?)),
        Some(Response::Delivery(delivery)) => {
            let attempt = AttemptId { id: delivery.id.parse()?, number: delivery.attempt };
            Some(ToDeliverer::Delivery(attempt, Box::new(decode_call(delivery.call)?)))
        }
        Some(Response::NoCall(_)) => Some(ToDeliverer::NoCall),
        Some(Response::Recorded(_)) => Some(ToDeliverer::Recorded),
        None => None,
    })
}

fn encode_time(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

fn decode_time(time: prost_types::Timestamp) -> Timestamp {
    Timestamp::new(time.seconds, time.nanos).unwrap_or_default()
}

pub fn encode_stored(stored: StoredCall) -> pb::Invocation {
    let state = match stored.state {
        InvocationState::Waiting => pb::InvocationState::Waiting,
        InvocationState::Running => pb::InvocationState::Running,
        InvocationState::Succeeded => pb::InvocationState::Succeeded,
        InvocationState::Dead => pb::InvocationState::Dead,
    };
    pb::Invocation {
        id: stored.id.hex(),
        function: encode_key(&stored.function),
        state: state.into(),
        attempts: stored.attempts,
        accepted_at: encode_time(stored.accepted_at),
        since: encode_time(stored.since),
        expires_at: encode_time(stored.expires_at),
        call: encode_call(&stored.call),
        result: stored.result.as_ref().map(encode_result),
        reason: stored.reason,
    }
}

pub fn decode_stored(stored: pb::Invocation) -> Result<StoredCall, InvalidField> {
    let state = match stored.state() {
        pb::InvocationState::Waiting | pb::InvocationState::Unspecified => InvocationState::Waiting,
        pb::InvocationState::Running => InvocationState::Running,
        pb::InvocationState::Succeeded => InvocationState::Succeeded,
        pb::InvocationState::Dead => InvocationState::Dead,
    };
    Ok(StoredCall {
        id: stored.id.parse()?,
        function: decode_key(stored.function)?,
        state,
        attempts: stored.attempts,
        accepted_at: decode_time(stored.accepted_at),
        since: decode_time(stored.since),
        expires_at: decode_time(stored.expires_at),
        call: decode_call(stored.call)?,
        result: stored.result.map(decode_result).transpose()?,
        reason: stored.reason,
    })
}

pub fn encode_filter(filter: &DeadLetterFilter) -> pb::DeadLetterFilter {
    pb::DeadLetterFilter {
        namespace: filter.namespace.as_ref().map(ToString::to_string),
        name: filter.name.as_ref().map(ToString::to_string),
        ids: filter.ids.iter().map(|id| id.hex()).collect(),
    }
}

pub fn decode_filter(filter: pb::DeadLetterFilter) -> Result<DeadLetterFilter, InvalidField> {
    if !filter.ids.is_empty() && (filter.namespace.is_some() || filter.name.is_some()) {
        return Err(InvalidField::new("ids", "cannot be combined with namespace or name"));
    }
    Ok(DeadLetterFilter {
        namespace: filter.namespace.map(Namespace::new).transpose()?,
        name: filter.name.map(Name::new).transpose()?,
        ids: filter.ids.iter().map(|id| id.parse()).collect::<Result<_, _>>()?,
    })
}

pub fn encode_status(status: QueueStatus) -> pb::GetQueueStatusResponse {
    let store = |StoreInfo { kind, error, bytes, max_bytes }| pb::StoreInfo {
        kind,
        error,
        bytes: Some(bytes),
        max_bytes: Some(max_bytes),
    };
    let queue = |queue: QueueInfo| pb::QueueInfo {
        function: encode_key(&queue.function),
        waiting: Some(queue.waiting),
        running: Some(queue.running),
        dead_letters: Some(queue.dead_letters),
        oldest: queue.oldest.map(encode_time),
        blocked: queue.blocked,
    };
    let result = |TimerResult { id, finished_at, status, reason }| pb::TimerResult {
        id: id.hex(),
        finished_at: encode_time(finished_at),
        status,
        reason,
    };
    let timer = |timer: TimerInfo| pb::TimerInfo {
        key: encode_key(&timer.key),
        cron: timer.cron,
        functions: timer.functions.iter().map(encode_key).collect(),
        next_firing: timer.next_firing.map(encode_time),
        problem: timer.problem,
        running: timer.running.map(|id| id.hex()),
        last: timer.last.map(result),
    };
    pb::GetQueueStatusResponse {
        store: status.store.map(store),
        queues: status.queues.into_iter().map(queue).collect(),
        timers: status.timers.into_iter().map(timer).collect(),
    }
}

pub fn decode_status(status: pb::GetQueueStatusResponse) -> Result<QueueStatus, InvalidField> {
    let store =
        |it: pb::StoreInfo| StoreInfo { bytes: it.bytes(), max_bytes: it.max_bytes(), kind: it.kind, error: it.error };
    let queue = |queue: pb::QueueInfo| {
        Ok(QueueInfo {
            waiting: queue.waiting(),
            running: queue.running(),
            dead_letters: queue.dead_letters(),
            function: decode_key(queue.function)?,
            oldest: queue.oldest.map(decode_time),
            blocked: queue.blocked,
        })
    };
    let result = |pb::TimerResult { id, finished_at, status, reason }| {
        id.parse().map(|id| TimerResult { id, finished_at: decode_time(finished_at), status, reason })
    };
    let timer = |timer: pb::TimerInfo| {
        Ok(TimerInfo {
            key: decode_key(timer.key)?,
            cron: timer.cron,
            functions: timer.functions.into_iter().map(decode_key).collect::<Result<_, _>>()?,
            next_firing: timer.next_firing.map(decode_time),
            problem: timer.problem,
            running: timer.running.map(|id| id.parse()).transpose()?,
            last: timer.last.map(result).transpose()?,
        })
    };
    Ok(QueueStatus {
        store: status.store.map(store),
        queues: status.queues.into_iter().map(queue).collect::<Result<_, InvalidField>>()?,
        timers: status.timers.into_iter().map(timer).collect::<Result<_, InvalidField>>()?,
    })
}
