//! How pods are loaded, updated and retired, and the programs that run in them.

mod builds;
mod debug;
mod fetcher;
mod hosts;
mod lifecycle;
mod loading;
mod oci;
mod policies;
mod replicas;
mod updates;
mod variables;
mod versions;
