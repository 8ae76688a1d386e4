//! Tapline: a router and executor for Fission functions.

mod catalog;
pub mod contract;
mod executor;
mod fetcher;

#[cfg(test)]
mod testing;
