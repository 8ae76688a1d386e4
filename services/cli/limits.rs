//! The router's flags that limit callers and namespaces.

use std::{net::IpAddr, num::NonZeroU32, time::Duration};

use clap::Args;
use governor::Quota;
use ipnet::IpNet;

use super::flags::{Expected, duration};
use crate::{
    contract::Namespace,
    router::{self, PerNamespace, TrustedProxies},
};

#[derive(Args)]
pub(super) struct Limits {
    /// The most requests that one caller may make in a period, such as 100/s or 500/5m [default: no limit]
    #[arg(long, env = "TAPLINE_CALLER_RATE", value_name = "COUNT/PERIOD", value_parser = rate)]
    caller_rate: Option<Quota>,
    /// The most requests that one caller may have waiting or running [default: no limit]
    #[arg(long, env = "TAPLINE_CALLER_IN_FLIGHT", value_name = "COUNT", value_parser = count)]
    caller_in_flight: Option<NonZeroU32>,
    /// The most requests for each namespace in a period, such as 100/s or 100/s,acme=1000/s [default: no limit]
    #[arg(long, env = "TAPLINE_NAMESPACE_RATE", value_name = "RATE,NAME=RATE")]
    #[arg(value_parser = |text: &str| per_namespace(text, rate))]
    namespace_rate: Option<PerNamespace<Quota>>,
    /// The most requests that each namespace may have waiting or running, such as 50 or 50,acme=500 [default: no limit]
    #[arg(long, env = "TAPLINE_NAMESPACE_IN_FLIGHT", value_name = "COUNT,NAME=COUNT")]
    #[arg(value_parser = |text: &str| per_namespace(text, count))]
    namespace_in_flight: Option<PerNamespace<NonZeroU32>>,
    /// Addresses or ranges of the proxies whose X-Forwarded-For names the caller [default: none]
    #[arg(long, env = "TAPLINE_TRUSTED_PROXIES", value_name = "CIDR,CIDR", value_delimiter = ',', value_parser = network)]
    trusted_proxies: Vec<IpNet>,
}

impl Limits {
    pub fn limits(&self) -> router::Limits {
        router::Limits {
            caller_rate: self.caller_rate,
            caller_in_flight: self.caller_in_flight,
            namespace_rate: self.namespace_rate.clone().unwrap_or_default(),
            namespace_in_flight: self.namespace_in_flight.clone().unwrap_or_default(),
        }
    }

    pub fn trusted_proxies(&self, has_tls: bool) -> TrustedProxies {
        let has_effect = has_tls || self.caller_rate.is_some() || self.caller_in_flight.is_some();
        if !self.trusted_proxies.is_empty() && !has_effect {
            tracing::warn!("--trusted-proxies has no effect without --caller-rate, --caller-in-flight or --public-tls");
        }
        TrustedProxies(self.trusted_proxies.as_slice().into())
    }
}

fn count(text: &str) -> Result<NonZeroU32, Expected> {
    text.trim().parse().map_err(|_| Expected("a whole number above 0"))
}

/// The whole count may be used at once, and comes back evenly over the period.
fn rate(text: &str) -> Result<Quota, Expected> {
    let parse = || {
        let (requests, period) = text.split_once('/')?;
        let requests = count(requests).ok()?;
        let period: Duration = duration(period).or_else(|_| duration(&format!("1{}", period.trim()))).ok()?;
        Some(Quota::with_period(period / requests.get())?.allow_burst(requests))
    };
    parse().ok_or(Expected("a count above 0 and a period, such as 100/s or 500/5m"))
}

fn per_namespace<T>(text: &str, parse: fn(&str) -> Result<T, Expected>) -> Result<PerNamespace<T>, Expected> {
    let mut limits = PerNamespace::default();
    for item in text.split(',') {
        let earlier = match item.split_once('=') {
            None => limits.default.replace(parse(item)?),
            Some((name, value)) => {
                let namespace = Namespace::new(super::pods::dns_label(name.trim())?);
                limits.named.insert(namespace.map_err(|_| Expected("a namespace's name"))?, parse(value)?)
            }
        };
        if earlier.is_some() {
            return Err(Expected("one value for each name, and one without a name at most"));
        }
    }
    Ok(limits)
}

fn network(text: &str) -> Result<IpNet, Expected> {
    let text = text.trim();
    let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
    network.ok_or(Expected("an address or a range, such as 10.0.0.0/8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_a_burst_and_the_time_in_which_it_comes_back() {
        for (text, burst, millis) in
            [("100/s", 100, 10), ("500/5m", 500, 600), ("1/h", 1, 3_600_000), ("2/500ms", 2, 250)]
        {
            let quota = rate(text).unwrap();
            assert_eq!((quota.burst_size().get(), quota.replenish_interval().as_millis()), (burst, millis), "{text}");
        }
        for text in
            ["", "100", "0/s", "-1/s", "1.5/s", "1/", "1/0", "1/0s", "1/5", "1/soon", "4000000000/s", "1/2years"]
        {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_named_namespace_has_its_own_limit() {
        let of = |text, name| per_namespace(text, count).unwrap().of(&Namespace::new(name).unwrap()).map(u32::from);
        assert_eq!([of("5, acme=50", "acme"), of("5, acme=50", "b"), of("acme=50", "b")], [Some(50), Some(5), None]);
        for text in ["", "5,6", "a=1,a=2", "=1", "Acme=1", "a=0", "a"] {
            assert!(per_namespace(text, count).is_err(), "{text}");
        }
    }

    #[test]
    fn a_proxy_is_an_address_or_a_range() {
        assert_eq!(network(" ::1").unwrap().to_string(), "::1/128");
        assert_eq!(network("10.0.0.0/8").unwrap().to_string(), "10.0.0.0/8");
        assert!(network("10.0.0.0/33").is_err() && network("proxy").is_err());
    }
}
