//! What the cluster's tests share.

mod api;
mod load;
mod pod;
mod release;
mod site;
#[path = "../../../../services/testing/cluster.rs"]
mod up;

pub use self::{
    api::{Api, path_of},
    load::Load,
    pod::Pod,
    release::{GRPC_PORT, LEASE, RELEASE, Release, SYSTEM},
    site::Site,
    up::Cluster,
};
