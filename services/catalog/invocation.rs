//! What a Function says about its asynchronous calls, and the TimeTriggers that make some of them.

use std::num::NonZeroU32;

use super::Schedule;
use crate::contract::{InvocationPolicy, Key};

/// How a function's asynchronous calls are run.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AsyncSettings {
    /// `spec.invocation`.
    pub policy: InvocationPolicy,
    /// The annotation `tapline.io/async-concurrency`. A version has none, and takes its Function's.
    pub concurrency: Option<NonZeroU32>,
}

/// A TimeTrigger.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TimeTrigger {
    pub key: Key,
    /// `spec.cron` as written.
    pub cron: String,
    /// When it fires, or why it never does.
    pub schedule: Result<Schedule, String>,
    /// Functions, versions or aliases with their weights. A reference by name is one entry of weight 1.
    pub functions: Box<[(Key, u32)]>,
    pub method: http::Method,
    /// The path, with any query, that the function sees. It begins with a slash.
    pub subpath: http::uri::PathAndQuery,
}
