//! Variables of Fission's router that do nothing here. Someone who changed one is told so.

use std::env;

use tracing::warn;

use super::flags::{boolean, duration};

const RETRIES: &str = "a pod that takes no connection is replaced at once";
const CONNECTIONS: &str = "each lease keeps its own connection";
const ADDRESSES: &str = "a pod's address comes with its lease";
const KUBERNETES: &str = "only the executor talks to Kubernetes";

/// Each with the values that Fission's charts have given it by default.
const TUNING: &[(&str, &[&str], &str)] = &[
    ("ROUTER_ROUND_TRIP_TIMEOUT", &["50ms"], RETRIES),
    ("ROUTER_ROUNDTRIP_TIMEOUT_EXPONENT", &["2"], RETRIES),
    ("ROUTER_ROUND_TRIP_MAX_RETRIES", &["10"], RETRIES),
    ("ROUTER_ROUND_TRIP_KEEP_ALIVE_TIME", &["30s"], CONNECTIONS),
    ("ROUTER_ROUND_TRIP_DISABLE_KEEP_ALIVE", &["true", "false"], CONNECTIONS),
    ("ROUTER_ROUND_TRIP_MAX_IDLE_CONNS_PER_HOST", &["32", "256"], CONNECTIONS),
    ("ROUTER_SVC_ADDRESS_MAX_RETRIES", &["5"], ADDRESSES),
    ("ROUTER_SVC_ADDRESS_UPDATE_TIMEOUT", &["30s"], ADDRESSES),
    ("ROUTER_ENDPOINTSLICE_CACHE_MODE", &["on"], ADDRESSES),
    ("ROUTER_UNTAP_SERVICE_TIMEOUT", &["3600s"], "a slot is free when its lease ends"),
    ("ROUTER_ENDPOINTSLICE_ENDPOINT_LB", &["false"], ADDRESSES),
    ("ASYNC_INVOCATION_ENABLED", &["false"], "every call is synchronous"),
    ("GATEWAY_API_ENABLED", &["false"], "no HTTPRoute is made"),
    ("PPROF_ENABLED", &["false"], "there is no Go profiler"),
    ("KUBE_CLIENT_QPS", &["200"], KUBERNETES),
    ("KUBE_CLIENT_BURST", &["500"], KUBERNETES),
    ("FISSION_DEFAULT_NAMESPACE", &["default"], KUBERNETES),
    ("FISSION_RESOURCE_NAMESPACES", &["default"], KUBERNETES),
    ("FISSION_FUNCTION_NAMESPACE", &[""], KUBERNETES),
    ("FISSION_BUILDER_NAMESPACE", &[""], KUBERNETES),
];

pub(super) fn warn_of_tuning() {
    for (name, defaults, why) in TUNING {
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
        || boolean(default).is_ok_and(|default| boolean(value) == Ok(default))
        || duration(default).is_ok_and(|default| duration(value) == Ok(default))
}
