//! What a caller of the router sees: routing, headers, streams, errors and access control.

mod auth;
mod cors;
mod fallback;
mod headers;
mod http_versions;
mod internal_port;
mod own_responses;
mod retries;
mod routing;
mod streaming;
mod tls;
mod websockets;
