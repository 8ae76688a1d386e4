//! Tapline on a real control plane, installed from its chart. Each test has a cluster of its own.

mod harness;

mod beside_fission;
mod check;
mod chores;
mod cleanup;
mod definitions;
mod failover;
mod faults;
mod incident;
mod moving;
mod namespaces;
mod node;
mod pod_ends;
mod pod_spec;
mod replicas;
mod restart;
mod rolling;
mod runbook;
mod traces;
mod upgrade;
