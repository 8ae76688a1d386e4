//! The `tapline` commands, and installing them.

mod check;
mod install;
mod run;
mod start;
mod status;
