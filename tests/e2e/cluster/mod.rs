//! Tapline on a real control plane, installed from its chart. Each test has a cluster of its own.

mod harness;

mod beside_fission;
mod check;
mod cleanup;
mod cut_off;
mod definitions;
mod deploy;
mod failover;
mod faults;
mod incident;
mod ingresses_and_status;
mod migration;
mod namespaces;
mod node;
mod oci;
mod on_call;
mod pod_failures;
mod pod_spec;
mod replicas;
mod restart;
mod route_config;
mod router_url;
mod runbook;
mod scale;
mod store;
mod store_failover;
mod tenants;
mod time_triggers;
mod traces;
mod upgrade;
mod variables;
mod versions;
