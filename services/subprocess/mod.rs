//! What every program that Tapline starts for a user has in common: a process group, and none of Tapline's variables.

mod group;
mod run;

use std::ffi::OsStr;

use tokio::process::Command;

pub(crate) use self::{
    group::Group,
    run::{Finished, run},
};

/// Variables with these prefixes configure Tapline and may hold its keys.
const OWN_VARIABLES: [&str; 5] =
    ["TAPLINE_", "OTEL_EXPORTER_OTLP_", "FISSION_INTERNAL_AUTH_", "JWT_SIGNING_KEY", "AUTH_PASSWORD"];

/// Keeps the command from inheriting the variables that configure Tapline.
pub(crate) fn hide_own_variables(command: &mut Command) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_own(name)) {
        command.env_remove(name);
    }
}

fn is_own(variable: &OsStr) -> bool {
    OWN_VARIABLES.iter().any(|prefix| variable.as_encoded_bytes().starts_with(prefix.as_bytes()))
}
