//! Warns of variables of Fission's router that have no effect on Tapline's, unless they have their default values.

use std::env;

use tracing::warn;

use super::flags::{boolean, duration};
use crate::kubernetes::fission_variables::IGNORED_BY_ROUTER;

const EXECUTOR_ONLY: &str = "only the executor talks to Kubernetes";
/// Fission's router needs to know which namespaces to watch, but Tapline's gets its routes from the executor.
const NAMESPACES: &[(&str, &[&str], &str)] = &[
    ("FISSION_DEFAULT_NAMESPACE", &["default"], EXECUTOR_ONLY),
    ("FISSION_RESOURCE_NAMESPACES", &["default"], EXECUTOR_ONLY),
    ("FISSION_FUNCTION_NAMESPACE", &[], EXECUTOR_ONLY),
    ("FISSION_BUILDER_NAMESPACE", &[], EXECUTOR_ONLY),
];

pub(super) fn warn_of_tuning() {
    for (name, defaults, why) in IGNORED_BY_ROUTER.iter().chain(NAMESPACES) {
        if !env::var(name).is_ok_and(|value| defaults.iter().any(|default| means_the_same(&value, default))) {
            warn_if_set(&[name], why);
        }
    }
}

/// The value is not shown, since it may be a secret.
pub(super) fn warn_if_set(names: &[&str], why: &str) {
    for name in names.iter().filter(|name| env::var_os(name).is_some_and(|value| !value.is_empty())) {
        warn!("{name} has no effect on the router: {why}");
    }
}

fn means_the_same(value: &str, default: &str) -> bool {
    value == default
        || boolean(default).is_ok_and(|default| boolean(value).ok() == Some(default))
        || duration(default).is_ok_and(|default| duration(value).ok() == Some(default))
}
