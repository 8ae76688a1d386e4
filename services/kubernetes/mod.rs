//! Access to the Kubernetes API server, shared by the catalog, the leader election, the back end and `tapline cleanup`.

pub(crate) mod api;
pub(crate) mod backoff;
pub(crate) mod deadline;
pub(crate) mod fission_variables;
mod installation;
pub(crate) mod labels;
mod quantity;
mod watch;

pub(crate) use self::{
    api::ApiError,
    backoff::RetryTimer,
    installation::Installation,
    labels::Labels,
    quantity::parse_quantity,
    watch::{WatchEvent, watch},
};
