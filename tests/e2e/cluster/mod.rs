//! Tapline on a real control plane, installed from its chart. Each test has a cluster of its own.

mod harness;

mod beside_fission;
mod definitions;
mod incident;
mod namespaces;
mod node;
mod restart;
mod runbook;
mod traces;
mod upgrade;
