//! Flags that several commands share, and the parsers of flags' values.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fmt::Display,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::anyhow;
use clap::Args;
use parking_lot::RwLock;
use prometheus_client::registry::Registry;

use crate::{
    contract::{Filter, TRACE_ID_PLACEHOLDER},
    net, supervisor,
    telemetry::{metrics, traces},
};

const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A flag's value does not have the form that this describes.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("expected {0}")]
pub(super) struct Expected(pub &'static str);

/// Parses `host:port`, a bare port on loopback, or `:port` on every interface, by IPv4 and IPv6.
pub(super) fn address(text: &str) -> Result<SocketAddr, Expected> {
    let with_port = |ip: IpAddr, port: &str| Some(SocketAddr::new(ip, port.parse().ok()?));
    with_port(Ipv4Addr::LOCALHOST.into(), text)
        .or_else(|| with_port(Ipv6Addr::UNSPECIFIED.into(), text.strip_prefix(':')?))
        .or_else(|| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6))
        .ok_or(Expected("an address such as 127.0.0.1:8888"))
}

pub(super) fn duration(text: &str) -> Result<Duration, Expected> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| *duration <= LONGEST_DURATION);
    duration.ok_or(Expected("a duration such as 500ms or 1m30s, of a year at most"))
}

/// Parses a time, or how long ago it was.
pub(super) fn since(text: &str) -> Result<SystemTime, Expected> {
    let time = || text.parse::<jiff::Timestamp>().ok()?.try_into().ok();
    let since = duration(text).ok().map(|ago| SystemTime::now() - ago).or_else(time);
    since.ok_or(Expected("a duration such as 15m, or a time such as 2030-01-31T09:00:00Z"))
}

/// The page makes a link of it, so no other scheme is allowed.
pub(super) fn trace_url(text: &str) -> Result<String, Expected> {
    let is_web = text.starts_with("http://") || text.starts_with("https://");
    (is_web && text.contains(TRACE_ID_PLACEHOLDER))
        .then(|| text.to_owned())
        .ok_or(Expected("an http or https URL with {trace_id}"))
}

/// Parses a boolean as Go does.
pub(super) fn boolean(text: &str) -> Result<bool, Expected> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err(Expected("true or false")),
    }
}

/// Parses `[NAMESPACE/]NAME`. A bare name matches in every namespace.
pub(super) fn function(text: &str) -> Result<Filter, Expected> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [name] if !name.is_empty() => Ok(Filter { name: Some(name.to_owned()), ..Filter::default() }),
        [namespace, name] if !namespace.is_empty() && !name.is_empty() => Ok(Filter::function(namespace, name)),
        _ => Err(Expected("NAME or NAMESPACE/NAME")),
    }
}

/// Reads one of Fission's own variables, for a flag that was not given.
pub(super) fn fission_variable<T, E: Display>(
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> anyhow::Result<Option<T>> {
    let value = env::var(name).ok().filter(|value| !value.is_empty());
    value.map(|value| parse(&value).map_err(|problem| anyhow!("{name}={value:?}: {problem}"))).transpose()
}

#[derive(Args)]
pub(super) struct Metrics {
    /// Where to serve /metrics and /healthz [default: METRICS_ADDR, or 127.0.0.1:8080]
    #[arg(long, env = "TAPLINE_METRICS", value_name = "ADDRESS", value_parser = address)]
    metrics: Option<SocketAddr>,
}

impl Metrics {
    pub fn serve(&self) -> anyhow::Result<Arc<RwLock<Registry>>> {
        // To Fission a bare port means every interface.
        let inherited =
            fission_variable("METRICS_ADDR", |text| address(&format!(":{text}")).or_else(|_| address(text)))?;
        let address = self.metrics.or(inherited).unwrap_or((Ipv4Addr::LOCALHOST, 8080).into());
        let registry = Arc::new(RwLock::new(metrics::new_registry()));
        let listener = net::listen("metrics", "--metrics", address)?;
        supervisor::spawn("metrics server", metrics::serve(listener, registry.clone()));
        Ok(registry)
    }
}

#[derive(Args)]
pub(super) struct Traces {
    /// Export the trace of a request that takes this long even if it was not sampled, up to ten a second
    #[arg(long, env = "TAPLINE_SLOW_REQUEST", value_name = "DURATION", default_value = "1s", value_parser = duration)]
    slow_request: Duration,
}

impl Traces {
    pub fn apply(&self) {
        traces::set_slow_request(self.slow_request);
    }
}

#[derive(Args)]
pub(super) struct StateDir {
    /// Where a project's published versions, asynchronous calls and history are kept [default: a folder for each project in ~/.local/state/tapline]
    #[arg(long, env = "TAPLINE_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct Runtimes {
    /// Run an Environment with this command in place of a built-in host; repeat it for others
    #[arg(long, env = "TAPLINE_RUNTIME", value_name = "ENVIRONMENT=COMMAND", value_parser = runtime)]
    runtime: Vec<(String, String)>,
}

fn runtime(text: &str) -> Result<(String, String), Expected> {
    let parts = text.split_once('=').filter(|(name, command)| !name.is_empty() && !command.trim().is_empty());
    let (environment, command) = parts.ok_or(Expected("ENVIRONMENT=COMMAND, such as 'go=./server'"))?;
    Ok((environment.to_owned(), command.to_owned()))
}

impl Runtimes {
    pub fn commands(&self) -> BTreeMap<String, String> {
        self.runtime.iter().cloned().collect()
    }

    pub fn environments(&self) -> BTreeSet<String> {
        self.commands().into_keys().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_colon_or_a_host_leaves_loopback() {
        for (text, expected) in [("80", "127.0.0.1:80"), (":80", "[::]:80"), ("[::1]:80", "[::1]:80")] {
            assert_eq!(address(text).unwrap().to_string(), expected);
        }
        assert!(address("80000").is_err());
    }

    #[test]
    fn a_duration_has_a_unit_unless_it_is_zero() {
        assert_eq!((duration("0"), duration("1m30s")), (Ok(Duration::ZERO), Ok(Duration::from_secs(90))));
        assert!(duration("5").is_err() && duration("2years").is_err());
    }
}
