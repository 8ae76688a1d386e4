//! The Rust types, client and server for the gRPC API in `proto/tapline/v1`, whose comments document the protocol.
//!
//! A [`Client`] leases slots from an executor. A [`Lease`] is one slot on one pod, and dropping it gives the slot
//! back: there is no second call to forget.
//!
//! ```no_run
//! # async fn example() -> Result<(), tapline::contract::Error> {
//! let client = tapline::contract::Client::connect("http://127.0.0.1:50051").await?;
//! let function = client.function("default", "hello-python").await?;
//! let lease = client.lease(&function).await?;
//! println!("send one request at a time to http://{}", lease.address());
//! drop(lease);
//! # Ok(())
//! # }
//! ```

mod admin;
mod client;
mod control;
mod error;
mod event;
mod history;
mod invocation_policy;
mod latency;
mod lease;
mod logs;
mod meta;
mod per_name;
mod policy;
mod queue;
mod queue_json;
mod routes;
pub(crate) mod server;
mod sticky;
mod template;
mod term;
pub(crate) mod tls;
mod trace;
mod traffic;
mod wire;

pub use admin::{AliasInfo, Filter, FunctionInfo, LeaseInfo, LeaseState, PodInfo, PodState, WaiterInfo};
pub(crate) use admin::{Page, Query};
pub use client::{Client, Lease};
pub(crate) use client::{DeliveryStream, ExecutorUrl, LeaseStream, Redial};
pub(crate) use control::*;
pub use error::Error;
pub use event::{Event, EventKind, Reason};
pub(crate) use history::*;
pub(crate) use invocation_policy::InvocationPolicy;
pub(crate) use latency::*;
pub(crate) use lease::*;
pub(crate) use logs::*;
pub use meta::{FunctionMeta, Generation, InvalidField, Name, Namespace, ResourceVersion, Uid};
pub(crate) use meta::{Key, PodName, Revision, RouterId};
pub(crate) use per_name::PerName;
pub use policy::{KeepAliveCost, KeepAliveMode, PolicyInfo, WarmRange};
pub(crate) use queue::*;
pub(crate) use queue_json::without_nulls;
pub(crate) use routes::*;
pub(crate) use sticky::*;
pub(crate) use template::{Segment, Tail, Template, TemplateError};
pub(crate) use term::{ExpiredTerms, TermId, TermStatus};
pub use trace::TraceId;
pub(crate) use trace::{TRACEPARENT, TraceParent};
pub(crate) use traffic::*;
