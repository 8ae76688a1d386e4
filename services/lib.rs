//! Tapline: a router and executor for Fission functions.
//!
//! [`contract`] is the client library, and [`cli`] the `tapline` command.

mod build;
mod cache;
mod catalog;
pub mod cli;
pub mod contract;
mod crypto;
mod deploy;
mod executor;
mod fair;
mod fetcher;
mod kubernetes;
mod net;
mod oci;
mod queue;
mod router;
mod scaffold;
mod signature;
mod subprocess;
mod supervisor;
mod telemetry;
mod text;
mod toolchain;
mod ui;
mod versions;

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests {
    mod architecture;
}
