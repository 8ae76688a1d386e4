//! The router's tower layers, one concern in each file. `stack` puts them in order.
//!
//! A request changes type on its way in, and each type holds only what is known by then:
//! `Request` → `Matched` → `Invocation` → `Attempt` → `Leased`.

mod access_log;
mod admit;
mod authenticate;
mod builtin_paths;
mod choose_function;
mod client_span;
mod cors;
mod dead_letters;
mod enqueue;
mod error_response;
mod fallback;
mod invocation_state;
mod local_response;
mod login;
mod match_route;
mod metrics;
mod refuse;
pub(crate) mod requests;
mod retry;
mod security_headers;
mod service;
mod signature;
mod take_slot;
mod trace;
mod validate;

pub(crate) use self::{
    access_log::AccessLog,
    admit::Admit,
    authenticate::Authenticate,
    builtin_paths::BuiltinPaths,
    choose_function::ChooseFunction,
    client_span::ClientSpan,
    cors::Cors,
    dead_letters::ServeDeadLetters,
    enqueue::{Enqueuer, INVOCATION_ID, IfAsync},
    error_response::{Causes, ErrorResponse, ErrorStyle},
    fallback::{FallBackIfDeleted, FallbackRoute},
    invocation_state::ServeInvocationState,
    local_response::LocalResponse,
    login::{Account, Login, ServeLogin},
    match_route::{MatchRoute, Routing},
    metrics::Metrics,
    refuse::{Refusal, Refuse},
    requests::{Delivery, Invocation, Mode},
    retry::{Retry, first_attempt},
    security_headers::security_headers,
    service::{Handler, middleware},
    signature::{Signatures, VerifySignature},
    take_slot::TakeSlot,
    trace::Trace,
    validate::validate,
};
