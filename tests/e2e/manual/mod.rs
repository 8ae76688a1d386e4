//! The manual is checked against the code, and its commands are run.

mod pages;
pub mod runbook;
