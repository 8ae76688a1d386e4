//! The `OTEL_*` variables, in their standard forms and in those that Fission's chart writes.
//!
//! As the OpenTelemetry specification asks, a value that cannot be used gets a warning and stops nothing.

use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};
use opentelemetry_otlp::Protocol;

const GRPC_PORT: u16 = 4317;
const MAX_COUNT: u32 = 1_000_000;

pub(super) struct Settings {
    pub sampler: Sampler,
    pub collector: Option<Collector>,
    /// One for each variable whose value is not used as given.
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Collector {
    pub url: String,
    pub protocol: Protocol,
    pub batching: Batching,
}

/// The SDK could read these itself, but it would accept any number, such as a delay of zero.
#[derive(Debug, PartialEq)]
pub(super) struct Batching {
    pub export_timeout: Duration,
    pub delay: Duration,
    pub queue_size: usize,
    pub batch_size: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Sampler {
    follows_caller: bool,
    ratio: f64,
}

impl Sampler {
    pub const DEFAULT: Self = Self { follows_caller: true, ratio: 1.0 };

    /// `caller` is the caller's own decision. A ratio is applied as OpenTelemetry's SDKs apply it, so that services with
    /// the same ratio sample the same traces.
    pub fn samples(self, trace: [u8; 16], caller: Option<bool>) -> bool {
        let draw = u128::from_be_bytes(trace) as u64 >> 1;
        caller.filter(|_| self.follows_caller).unwrap_or(draw < (self.ratio * (1u64 << 63) as f64) as u64)
    }
}

impl Settings {
    pub fn read(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let mut variables = Variables { lookup: &lookup, warnings: Vec::new() };
        if let Some(names) = variables.get("OTEL_PROPAGATORS")
            && names.to_lowercase().split(',').any(|name| !matches!(name.trim(), "tracecontext" | "baggage"))
        {
            variables.warn(format!(
                "OTEL_PROPAGATORS is {names:?}, but only tracecontext is read; other headers pass unchanged"
            ));
        }
        Self { sampler: variables.sampler(), collector: variables.collector(), warnings: variables.warnings }
    }
}

struct Variables<'a> {
    lookup: &'a dyn Fn(&str) -> Option<String>,
    warnings: Vec<String>,
}

impl Variables<'_> {
    fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// An empty variable is an unset one.
    fn get(&self, name: &str) -> Option<String> {
        (self.lookup)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// The variable that holds an exporter's setting. The one for traces alone wins.
    fn otlp_name(&self, setting: &str) -> String {
        let for_traces = format!("OTEL_EXPORTER_OTLP_TRACES_{setting}");
        if self.get(&for_traces).is_some() { for_traces } else { format!("OTEL_EXPORTER_OTLP_{setting}") }
    }

    /// `parse` gets the value in lower case. One that it does not take counts as unset.
    fn parse<T>(&mut self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let value = self.get(name)?;
        let parsed = parse(&value.to_lowercase());
        if parsed.is_none() {
            self.warn(format!("{name} is {value:?}, not {expected}, and is ignored"));
        }
        parsed
    }

    /// Anything but `true` is false, so that a typing mistake never turns TLS off.
    fn boolean(&mut self, name: &str) -> Option<bool> {
        let value = self.get(name)?;
        let parsed = value.to_lowercase().parse();
        if parsed.is_err() {
            self.warn(format!("{name} is {value:?}, not true or false, and counts as false"));
        }
        Some(parsed.unwrap_or(false))
    }

    fn count(&mut self, name: &str, default: u32) -> u32 {
        let in_range = |value: &str| value.parse().ok().filter(|count| (1..=MAX_COUNT).contains(count));
        self.parse(name, &format!("a whole number from 1 to {MAX_COUNT}"), in_range).unwrap_or(default)
    }

    fn sampler(&mut self) -> Sampler {
        let expected = "always_on, always_off or traceidratio, with or without parentbased_";
        let chosen = self.parse("OTEL_TRACES_SAMPLER", expected, |name| {
            let rule = name.strip_prefix("parentbased_");
            let fixed_ratio = match rule.unwrap_or(name) {
                "always_on" => Some(1.0),
                "always_off" => Some(0.0),
                "traceidratio" => None,
                _ => return None,
            };
            Some((rule.is_some(), fixed_ratio))
        });
        let Some((follows_caller, fixed_ratio)) = chosen else { return Sampler::DEFAULT };
        let in_range = |value: &str| value.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
        let ratio = fixed_ratio.or_else(|| self.parse("OTEL_TRACES_SAMPLER_ARG", "a number from 0 to 1", in_range));
        Sampler { follows_caller, ratio: ratio.unwrap_or(1.0) }
    }

    fn collector(&mut self) -> Option<Collector> {
        let name = self.otlp_name("ENDPOINT");
        let endpoint = self.get(&name)?;
        if self.boolean("OTEL_SDK_DISABLED") == Some(true) || !self.wants_otlp() {
            return None;
        }
        let is_bare = !endpoint.contains("://");
        let scheme = if self.boolean(&self.otlp_name("INSECURE")).unwrap_or(true) { "http" } else { "https" };
        let mut url = if is_bare { format!("{scheme}://{endpoint}") } else { endpoint };
        // The value is not quoted, since it may hold a password.
        if url.contains(['@', '?']) {
            self.warn(format!(
                "{name} has a user or a query, so no trace is exported; put credentials in OTEL_EXPORTER_OTLP_HEADERS"
            ));
            return None;
        }
        let Some(uri) = url.parse::<Uri>().ok().filter(is_usable) else {
            self.warn(format!("{name} is neither host:port nor an http or https URL, so no trace is exported"));
            return None;
        };
        let usual = if is_bare || uri.port_u16() == Some(GRPC_PORT) { Protocol::Grpc } else { Protocol::HttpBinary };
        let protocol = self.protocol().unwrap_or(usual);
        if protocol != Protocol::Grpc && !name.contains("TRACES") {
            url = format!("{}/v1/traces", url.trim_end_matches('/'));
        }
        self.check_what_the_exporter_reads();
        Some(Collector { url, protocol, batching: self.batching() })
    }

    /// The variable is a list. Someone who names only other exporters has not asked for OTLP.
    fn wants_otlp(&mut self) -> bool {
        let Some(list) = self.get("OTEL_TRACES_EXPORTER") else { return true };
        let names: Vec<_> = list.split(',').map(|name| name.trim().to_lowercase()).collect();
        if names.iter().any(|name| name != "otlp" && name != "none") {
            self.warn(format!("OTEL_TRACES_EXPORTER is {list:?}, but the only exporter is otlp; others get nothing"));
        }
        names.iter().any(|name| name == "otlp")
    }

    fn protocol(&mut self) -> Option<Protocol> {
        let name = self.otlp_name("PROTOCOL");
        // A collector takes both encodings on its HTTP port.
        if self.get(&name).is_some_and(|value| value.eq_ignore_ascii_case("http/json")) {
            self.warn(format!("{name} is http/json, which is not supported; http/protobuf is used"));
            return Some(Protocol::HttpBinary);
        }
        self.parse(&name, "grpc or http/protobuf", |value| match value {
            "grpc" => Some(Protocol::Grpc),
            "http/protobuf" => Some(Protocol::HttpBinary),
            _ => None,
        })
    }

    /// The defaults are the specification's.
    fn batching(&mut self) -> Batching {
        Batching {
            export_timeout: Duration::from_millis(self.count(&self.otlp_name("TIMEOUT"), 10_000).into()),
            delay: Duration::from_millis(self.count("OTEL_BSP_SCHEDULE_DELAY", 5_000).into()),
            queue_size: self.count("OTEL_BSP_MAX_QUEUE_SIZE", 2_048) as usize,
            batch_size: self.count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512) as usize,
        }
    }

    /// The exporter reads these variables itself, and would ignore a bad value without logging it.
    fn check_what_the_exporter_reads(&mut self) {
        self.parse(&self.otlp_name("COMPRESSION"), "gzip or none", |it| matches!(it, "gzip" | "none").then_some(()));

        let name = self.otlp_name("HEADERS");
        let is_header = |(name, value): (&str, &str)| {
            name.trim().parse::<HeaderName>().is_ok() && value.parse::<HeaderValue>().is_ok()
        };
        let headers = self.get(&name).unwrap_or_default();
        if !headers.split_terminator(',').all(|pair| pair.split_once('=').is_some_and(is_header)) {
            self.warn(format!("{name} has an entry that is not name=value, and that entry is ignored"));
        }

        for setting in ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"] {
            let name = self.otlp_name(setting);
            if self.get(&name).is_some() {
                self.warn(format!(
                    "{name} is ignored: no client certificate is sent, and SSL_CERT_FILE names the roots to trust"
                ));
            }
        }
    }
}

fn is_usable(uri: &Uri) -> bool {
    let has_host = uri.authority().is_some_and(|authority| {
        !authority.host().is_empty() && (authority.port_u16().is_some() || authority.as_str() == authority.host())
    });
    has_host && matches!(uri.scheme_str(), Some("http" | "https"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `~` stands for `OTEL_EXPORTER_OTLP_`.
    fn read(variables: &str) -> Settings {
        let variables = variables.replace('~', "OTEL_EXPORTER_OTLP_");
        Settings::read(|name| {
            Some(variables.split(' ').find_map(|it| it.strip_prefix(name)?.strip_prefix('='))?.into())
        })
    }

    #[test]
    fn each_form_of_endpoint_finds_its_collector() {
        for (variables, url, protocol) in [
            ("~ENDPOINT=otel:9", "http://otel:9", Protocol::Grpc),
            ("~ENDPOINT=otel:9 ~INSECURE=false", "https://otel:9", Protocol::Grpc),
            ("~ENDPOINT=http://otel:4317", "http://otel:4317", Protocol::Grpc),
            ("~ENDPOINT=https://otel/base/", "https://otel/base/v1/traces", Protocol::HttpBinary),
            ("~ENDPOINT=otel:9 ~PROTOCOL=http/protobuf", "http://otel:9/v1/traces", Protocol::HttpBinary),
            ("~ENDPOINT=http://otel ~PROTOCOL=GRPC OTEL_TRACES_EXPORTER=OTLP", "http://otel", Protocol::Grpc),
            ("~ENDPOINT=otel:9 ~TRACES_ENDPOINT=http://own/in", "http://own/in", Protocol::HttpBinary),
        ] {
            let settings = read(variables);
            let collector = settings.collector.unwrap();
            assert_eq!((collector.url.as_str(), collector.protocol), (url, protocol));
            assert_eq!(settings.warnings, [""; 0]);
        }
        for off in [
            "~ENDPOINT= ~INSECURE=true",
            "~ENDPOINT=a:1 OTEL_SDK_DISABLED=TRUE",
            "~ENDPOINT=a:1 OTEL_TRACES_EXPORTER=none",
        ] {
            assert_eq!(read(off).collector, None, "{off}");
        }
    }

    #[test]
    fn a_value_that_cannot_be_used_is_named_and_no_secret_is_shown() {
        let usual = "~ENDPOINT=a:1 OTEL_TRACES_SAMPLER=traceidratio";
        for (unusable, url) in [
            ("~ENDPOINT=unix:///otel.sock", None),
            ("~ENDPOINT=otel:port", None),
            ("~ENDPOINT=http://me:hunter2@otel", None),
            ("OTEL_TRACES_EXPORTER=zipkin", None),
            ("OTEL_TRACES_EXPORTER=console,otlp", Some("http://a:1")),
            ("OTEL_SDK_DISABLED=1", Some("http://a:1")),
            ("~HEADERS=hunter2", Some("http://a:1")),
            ("~PROTOCOL=http/json", Some("http://a:1/v1/traces")),
            ("~PROTOCOL=smoke", Some("http://a:1")),
            ("~COMPRESSION=zstd", Some("http://a:1")),
            ("~INSECURE=maybe", Some("https://a:1")),
            ("~TIMEOUT=0", Some("http://a:1")),
            ("OTEL_BSP_SCHEDULE_DELAY=0", Some("http://a:1")),
            ("OTEL_BSP_MAX_QUEUE_SIZE=2000000000", Some("http://a:1")),
            ("OTEL_TRACES_SAMPLER=parentbased_jaeger_remote", Some("http://a:1")),
            ("OTEL_TRACES_SAMPLER_ARG=NaN", Some("http://a:1")),
        ] {
            let Settings { sampler, collector, warnings } = read(&format!("{unusable} {usual}"));
            let name = unusable.split('=').next().unwrap().trim_start_matches('~');
            assert!(
                matches!(&warnings[..], [only] if only.contains(name) && !only.contains("hunter2")),
                "{warnings:?}"
            );
            assert_eq!(collector.as_ref().map(|collector| collector.url.as_str()), url, "{unusable}");
            assert_eq!(sampler.ratio, 1.0, "{unusable}");
            if let Some(collector) = collector {
                assert_eq!(collector.batching, read(usual).collector.unwrap().batching, "{unusable}");
            }
        }
    }

    #[test]
    fn a_ratio_holds_for_new_traces_and_a_caller_decides_for_its_own() {
        let sampler = read("OTEL_TRACES_SAMPLER=parentbased_traceidratio OTEL_TRACES_SAMPLER_ARG=0.1").sampler;
        let count = |caller| {
            let mut random = fastrand::Rng::with_seed(1);
            (0..10_000).filter(|_| sampler.samples(random.u128(..).to_be_bytes(), caller)).count()
        };
        assert!((900..1100).contains(&count(None)));
        assert_eq!((count(Some(true)), count(Some(false))), (10_000, 0));
    }
}
