//! How pods are loaded, updated and retired, and the programs that run in them.

mod builds;
mod fetcher;
mod hosts;
mod lifecycle;
mod loading;
mod policies;
mod replicas;
mod updates;
