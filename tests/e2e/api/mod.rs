//! The executor's APIs: gRPC from Rust and from other tools, its TLS, and Fission's HTTP API.

mod admin;
mod client;
mod compile_fail;
mod fission_api;
mod grpc_tools;
mod tls;
