//! How slots are shared: the limits are exact, pods are reused, and a warm request needs no executor.

mod incident;
mod limits;
mod sticky;
mod tenants;
mod warm_path;
