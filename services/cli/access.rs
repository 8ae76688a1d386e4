//! The router's flags for who may call it, and what it tells them.

use std::{env, ffi::OsString, net::SocketAddr, os::unix::ffi::OsStringExt, sync::Arc};

use anyhow::bail;
use clap::Args;
use tokio::net::TcpListener;
use tracing::warn;

use super::{
    auth::{self, Auth},
    flags::{address, boolean, duration, fission_variable},
};
use crate::{
    kubernetes::fission_variables::IGNORED_BY_ROUTER,
    net,
    router::{self, Causes, ErrorStyle, Signatures},
};

const INTERNAL_SECRETS: [&str; 2] = ["FISSION_INTERNAL_AUTH_SECRET", "FISSION_INTERNAL_AUTH_SECRET_OLD"];
const EXECUTOR_ONLY: &str = "only the executor talks to Kubernetes";
/// Fission's router watches namespaces and makes HTTPRoutes, but Tapline's leaves both to the executor.
const FOR_THE_EXECUTOR: &[(&str, &[&str], &str)] = &[
    ("FISSION_DEFAULT_NAMESPACE", &["default"], EXECUTOR_ONLY),
    ("FISSION_RESOURCE_NAMESPACES", &["default"], EXECUTOR_ONLY),
    ("FISSION_FUNCTION_NAMESPACE", &[], EXECUTOR_ONLY),
    ("FISSION_BUILDER_NAMESPACE", &[], EXECUTOR_ONLY),
    ("FISSION_TENANCY_MODE", &["static"], EXECUTOR_ONLY),
    ("GATEWAY_API_ENABLED", &["false"], EXECUTOR_ONLY),
    ("GATEWAY_DEFAULT_PARENTREF", &[], EXECUTOR_ONLY),
];

#[derive(Args)]
pub(super) struct Access {
    #[command(flatten)]
    auth: Auth,
    /// Serve /fission-function/ here alone, to calls signed with FISSION_INTERNAL_AUTH_SECRET if that is set
    #[arg(long, env = "TAPLINE_INTERNAL_LISTEN", value_name = "ADDRESS", value_parser = address)]
    internal_listen: Option<SocketAddr>,
    /// Log each request [default: DISPLAY_ACCESS_LOG, or false]
    #[arg(long, env = "TAPLINE_ACCESS_LOG", value_name = "BOOL", value_parser = boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    access_log: Option<bool>,
    /// Answer failures in JSON, not in plain text [default: ROUTER_STRUCTURED_ERRORS, or true]
    #[arg(long, env = "TAPLINE_STRUCTURED_ERRORS", value_name = "BOOL", value_parser = boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    structured_errors: Option<bool>,
    /// Show a failure's cause to callers that send X-Fission-Debug: true [default: DEBUG_ENV, or false]
    #[arg(long, env = "TAPLINE_DEBUG_ERRORS", value_name = "BOOL", value_parser = boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    debug_errors: Option<bool>,
    /// Add X-Content-Type-Options: nosniff and Vary: Origin to responses [default: true]
    #[arg(long, env = "TAPLINE_SECURITY_HEADERS", value_name = "BOOL", value_parser = boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    security_headers: Option<bool>,
    /// What /_version says; `fission check` wants the version of the Fission CLI
    #[arg(long, env = "TAPLINE_REPORTED_VERSION", value_name = "VERSION")]
    #[arg(default_value = concat!("tapline-", env!("CARGO_PKG_VERSION")))]
    reported_version: String,
}

impl Access {
    pub fn listen(&self) -> anyhow::Result<Option<TcpListener>> {
        self.internal_listen.map(|address| net::listen("internal", "--internal-listen", address)).transpose()
    }

    pub fn options(&self) -> anyhow::Result<router::Access> {
        let switch = |flag: Option<bool>, variable| anyhow::Ok(flag.or(fission_variable(variable, boolean)?));
        let login = self.auth.login()?;
        warn_of_ignored_variables();
        if login.is_none() {
            warn_if_set(&auth::SECRETS, "authentication is off");
        } else if self.internal_listen.is_none() {
            warn!("timers, watches and message queues send no token, so they get 401; give them --internal-listen");
        }
        let is_debugging = switch(self.debug_errors, "DEBUG_ENV")?.unwrap_or(false);
        Ok(router::Access {
            login: login.map(Arc::new),
            has_internal_port: self.internal_listen.is_some(),
            signatures: self.signatures()?.map(Arc::new),
            is_logged: switch(self.access_log, "DISPLAY_ACCESS_LOG")?.unwrap_or(false),
            errors: ErrorStyle {
                is_structured: switch(self.structured_errors, "ROUTER_STRUCTURED_ERRORS")?.unwrap_or(true),
                causes: if is_debugging { Causes::OnRequest } else { Causes::Hidden },
            },
            adds_security_headers: self.security_headers.unwrap_or(true),
            version: self.reported_version.as_str().into(),
        })
    }

    fn signatures(&self) -> anyhow::Result<Option<Signatures>> {
        if self.internal_listen.is_none() {
            warn_if_set(&INTERNAL_SECRETS, "without --internal-listen the router checks no signature");
            return Ok(None);
        }
        let [current, old] = INTERNAL_SECRETS;
        match INTERNAL_SECRETS.map(|name| env::var_os(name).map(OsString::into_vec).filter(|it| !it.is_empty())) {
            [None, Some(_)] => bail!("{old} is set, but {current} is not"),
            [None, None] => {
                warn!("{current} is not set: whoever reaches the internal port can call any function");
                Ok(None)
            }
            secrets => Ok(Some(Signatures::new(secrets.iter().flatten().map(Vec::as_slice)))),
        }
    }
}

/// Warns of variables of Fission's router that have no effect on Tapline's, unless they have their default values.
fn warn_of_ignored_variables() {
    for (name, defaults, why) in IGNORED_BY_ROUTER.iter().chain(FOR_THE_EXECUTOR) {
        if !env::var(name).is_ok_and(|value| defaults.iter().any(|default| means_the_same(&value, default))) {
            warn_if_set(&[name], why);
        }
    }
}

/// The value is not shown, since it may be a secret.
fn warn_if_set(names: &[&str], why: &str) {
    for name in names.iter().filter(|name| env::var_os(name).is_some_and(|value| !value.is_empty())) {
        warn!("{name} has no effect on the router: {why}");
    }
}

fn means_the_same(value: &str, default: &str) -> bool {
    value == default
        || boolean(default).is_ok_and(|default| boolean(value).ok() == Some(default))
        || duration(default).is_ok_and(|default| duration(value).ok() == Some(default))
}
