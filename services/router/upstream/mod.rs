//! Sends a request to a pod whose slot has been leased, and streams the response back.

mod body;
mod connections;
mod exchange;
mod fallback;
mod http1;
mod pod_identity;
mod proxy;
mod request;
mod sniff;
mod time_limit;
mod tunnel;

pub(crate) use self::{
    connections::ConnectionCache,
    fallback::Fallback,
    proxy::{AttemptError, proxy},
    request::{Forwarding, PodRequest},
    tunnel::enable_tcp_keepalive,
};
