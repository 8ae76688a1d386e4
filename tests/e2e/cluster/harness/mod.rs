//! What the cluster's tests share.

mod api;
mod load;
mod pod;
mod release;
mod test_cluster;
#[path = "../../../../services/testing/cluster.rs"]
mod up;

pub use self::{
    api::{Api, DEFINITIONS, condition, path_of},
    load::Load,
    pod::Pod,
    release::{GRPC_PORT, LEASE, RELEASE, Release, SYSTEM},
    test_cluster::{TestCluster, launcher_pid},
    up::Cluster,
};
