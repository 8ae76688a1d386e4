//! Requests and responses as they pass between the layers, and helpers for their headers.

mod head_buffer;
pub(crate) mod headers;
mod request;
mod request_id;
mod response;
pub(crate) mod target;

pub(crate) use self::{
    head_buffer::HeadBuffer,
    request::{HTTP2_STREAM_WINDOW, Request, RequestBody},
    request_id::{REQUEST_ID, RequestId},
    response::{Body, Local, Refused, Response, json, json_line, mark_refused, not_found, plain},
};
