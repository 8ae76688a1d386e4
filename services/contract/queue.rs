//! The messages of the `Queue` service: asynchronous calls, their results, and the status of the store and the timers.

use std::{fmt, str::FromStr};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, StatusCode, uri::PathAndQuery};
use jiff::Timestamp;
use ring::rand::{SecureRandom, SystemRandom};

use super::{InvalidField, InvocationPolicy, Key, RouterId};

/// Fission's limit on the body of an asynchronous call. A result's body is cut at the same length.
pub(crate) const MAX_ASYNC_BODY_BYTES: usize = 256 << 10;
pub(crate) const MAX_ASYNC_HEADER_BYTES: usize = 64 << 10;
pub(crate) const MAX_CONTENT_TYPE_BYTES: usize = 1 << 10;
pub(crate) const DEFAULT_DEAD_LETTER_PAGE: u32 = 100;
pub(crate) const MAX_DEAD_LETTER_PAGE: u32 = 1000;
const ID_PREFIX: &str = "asyncinv/";

/// Names an asynchronous call. It prints as Fission's do: `asyncinv/` and 32 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct InvocationId([u8; 16]);

impl InvocationId {
    /// The time in milliseconds, followed by 80 secret bits. Ids that rise keep the database's index cheap to write.
    pub fn generate() -> Self {
        let mut bytes = [0; 16];
        bytes[..6].copy_from_slice(&Timestamp::now().as_millisecond().to_be_bytes()[2..]);
        SystemRandom::new().fill(&mut bytes[6..]).expect("the kernel gives random bytes");
        Self(bytes)
    }

    pub fn hex(self) -> String {
        hex::encode(self.0)
    }
}

impl FromStr for InvocationId {
    type Err = InvalidField;

    fn from_str(text: &str) -> Result<Self, InvalidField> {
        let bytes = hex::FromHex::from_hex(text.strip_prefix(ID_PREFIX).unwrap_or(text));
        bytes.map(Self).map_err(|_| InvalidField::new("id", "must be 32 hex digits, with or without asyncinv/"))
    }
}

impl fmt::Display for InvocationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{ID_PREFIX}{}", self.hex())
    }
}

pub(crate) type Headers = Vec<(HeaderName, HeaderValue)>;

/// An HTTP request that is kept for later.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AsyncRequest {
    pub method: Method,
    /// What the caller sent.
    pub url: PathAndQuery,
    /// What the function sees.
    pub target: PathAndQuery,
    pub headers: Headers,
    pub parameters: Headers,
    pub body: Bytes,
    pub trigger: Option<Key>,
    pub is_public: bool,
}

impl AsyncRequest {
    /// A request that Tapline makes itself, for a timer or a destination.
    pub fn internal(method: Method, target: PathAndQuery, headers: Headers, body: Bytes) -> Self {
        let url = target.clone();
        Self { method, url, target, headers, parameters: Vec::new(), body, trigger: None, is_public: false }
    }

    pub fn header_bytes(&self) -> usize {
        self.headers.iter().chain(&self.parameters).map(|(name, value)| name.as_str().len() + value.len()).sum()
    }

    /// Keeps only who may ask about it. Even the URL may hold a secret.
    pub fn without_content(self) -> Self {
        let root = PathAndQuery::from_static("/");
        Self {
            trigger: self.trigger,
            is_public: self.is_public,
            ..Self::internal(self.method, root, Vec::new(), Bytes::new())
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Enqueue {
    pub id: InvocationId,
    pub function: Key,
    pub request: AsyncRequest,
    pub dedup_key: Option<Vec<u8>>,
}

/// All that is fixed when a call is accepted.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AsyncCall {
    pub request: AsyncRequest,
    pub policy: InvocationPolicy,
    pub depth: u32,
    pub time_trigger: Option<Key>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AttemptResult {
    pub status: StatusCode,
    pub content_type: Option<String>,
    pub body: Bytes,
    pub is_truncated: bool,
    /// Why the function gave no answer.
    pub error: Option<String>,
}

impl AttemptResult {
    pub fn without_body(status: StatusCode) -> Self {
        Self { status, content_type: None, body: Bytes::new(), is_truncated: false, error: None }
    }

    pub fn with_body_up_to(self, bytes: usize) -> Self {
        if self.body.len() <= bytes {
            return self;
        }
        // A copy, since a slice would keep all of the body in memory.
        Self { body: Bytes::copy_from_slice(&self.body[..bytes]), is_truncated: true, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InvocationState {
    Waiting,
    Running,
    Succeeded,
    Dead,
}

impl InvocationState {
    pub const ALL: [Self; 4] = [Self::Waiting, Self::Running, Self::Succeeded, Self::Dead];

    /// What callers see, and what the database holds.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Dead => "dead",
        }
    }

    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Dead)
    }
}

/// A stored call, and how far it has come. The proto calls it `Invocation`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredCall {
    pub id: InvocationId,
    pub function: Key,
    pub state: InvocationState,
    pub attempts: u32,
    pub accepted_at: Timestamp,
    /// For a call that waits for a retry, when that is due.
    pub since: Timestamp,
    pub expires_at: Timestamp,
    pub call: AsyncCall,
    pub result: Option<AttemptResult>,
    pub reason: Option<String>,
}

/// Names one attempt of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AttemptId {
    pub id: InvocationId,
    pub number: u32,
}

/// The first message of a `Deliver` stream.
#[derive(Clone, Debug)]
pub(crate) enum OpenDelivery {
    New(RouterId),
    Resume(AttemptId),
}

#[derive(Clone, Debug)]
pub(crate) enum FromDeliverer {
    Take,
    Decline(String),
    Result(AttemptResult),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ToDeliverer {
    Offer(Key),
    Delivery(AttemptId, Box<AsyncCall>),
    NoCall,
    Recorded,
}

/// With nothing set, it selects all dead letters.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeadLetterFilter {
    pub namespace: Option<super::Namespace>,
    pub name: Option<super::Name>,
    pub ids: Vec<InvocationId>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct QueueStatus {
    pub store: Option<StoreInfo>,
    pub queues: Vec<QueueInfo>,
    pub timers: Vec<TimerInfo>,
}

#[derive(Clone, Debug)]
pub(crate) struct StoreInfo {
    pub kind: String,
    pub error: Option<String>,
    pub bytes: u64,
    pub max_bytes: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct QueueInfo {
    pub function: Key,
    pub waiting: u64,
    pub running: u64,
    pub dead_letters: u64,
    pub oldest: Option<Timestamp>,
    pub blocked: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct TimerInfo {
    pub key: Key,
    pub cron: String,
    pub functions: Vec<Key>,
    pub next_firing: Option<Timestamp>,
    pub problem: Option<String>,
    pub running: Option<InvocationId>,
    pub last: Option<TimerResult>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TimerResult {
    pub id: InvocationId,
    pub finished_at: Timestamp,
    pub status: Option<u32>,
    pub reason: Option<String>,
}

impl fmt::Display for TimerResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "{status}")?,
            None => f.write_str("no answer")?,
        }
        self.reason.iter().try_for_each(|reason| write!(f, " ({reason})"))
    }
}
