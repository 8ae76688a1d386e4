//! The `tapline` commands, and installing them.

mod check;
mod events;
mod install;
mod logs;
mod run;
mod start;
mod status;
mod traffic;
