//! The `OTEL_*` variables, in their standard forms and in those that Fission's chart writes.

use anyhow::{Context, bail, ensure};
use http::{HeaderName, HeaderValue, Uri};
use opentelemetry_otlp::Protocol;
use tracing::warn;

const GRPC_PORT: u16 = 4317;
/// The libraries read these, and would pass over a bad value in silence.
const COUNTS: [&str; 5] = [
    "OTEL_EXPORTER_OTLP_TIMEOUT",
    "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT",
    "OTEL_BSP_SCHEDULE_DELAY",
    "OTEL_BSP_MAX_QUEUE_SIZE",
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE",
];
const MAX_COUNT: u32 = 1_000_000;

pub(super) struct Settings {
    pub sampler: Sampler,
    pub collector: Option<Collector>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Collector {
    pub url: String,
    pub protocol: Protocol,
}

#[derive(Clone, Copy)]
pub(super) struct Sampler {
    follows_caller: bool,
    ratio: f64,
}

impl Sampler {
    pub const DEFAULT: Self = Self { follows_caller: true, ratio: 1.0 };

    /// The same rule as the SDKs', so that services with one ratio choose the same traces.
    pub fn samples(self, trace: [u8; 16], caller: Option<bool>) -> bool {
        let draw = u128::from_be_bytes(trace) as u64 >> 1;
        caller.filter(|_| self.follows_caller).unwrap_or(draw < (self.ratio * (1u64 << 63) as f64) as u64)
    }
}

impl Settings {
    pub fn read(lookup: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let variables = Variables(&lookup);
        if let Some(names) = variables.get("OTEL_PROPAGATORS")
            && names.split(',').any(|name| !matches!(name.trim(), "tracecontext" | "baggage"))
        {
            warn!("OTEL_PROPAGATORS is {names:?}, but only tracecontext is read; other headers pass unchanged");
        }
        Ok(Self { sampler: variables.sampler()?, collector: variables.collector()? })
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    /// An empty variable is an unset one.
    fn get(&self, name: &str) -> Option<String> {
        self.0(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// The name and value of an exporter's setting. The one for traces alone wins.
    fn otlp(&self, setting: &str) -> Option<(String, String)> {
        let names = ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{setting}"));
        names.into_iter().find_map(|name| self.get(&name).map(|value| (name, value)))
    }

    fn sampler(&self) -> anyhow::Result<Sampler> {
        let Some(name) = self.get("OTEL_TRACES_SAMPLER").map(|name| name.to_lowercase()) else {
            return Ok(Sampler::DEFAULT);
        };
        let rule = name.strip_prefix("parentbased_");
        let ratio = match (rule.unwrap_or(&name), self.get("OTEL_TRACES_SAMPLER_ARG")) {
            ("always_on", _) | ("traceidratio", None) => 1.0,
            ("always_off", _) => 0.0,
            ("traceidratio", Some(ratio)) => (ratio.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)))
                .with_context(|| format!("OTEL_TRACES_SAMPLER_ARG is {ratio:?}, not a number from 0 to 1"))?,
            _ => bail!(
                "OTEL_TRACES_SAMPLER is {name:?}, not always_on, always_off or traceidratio, with or without parentbased_"
            ),
        };
        Ok(Sampler { follows_caller: rule.is_some(), ratio })
    }

    fn collector(&self) -> anyhow::Result<Option<Collector>> {
        let Some((name, endpoint)) = self.otlp("ENDPOINT") else { return Ok(None) };
        if self.get("OTEL_SDK_DISABLED").map_or(Ok(false), |value| boolean("OTEL_SDK_DISABLED", &value))? {
            return Ok(None);
        }
        match self.get("OTEL_TRACES_EXPORTER").as_deref() {
            None | Some("otlp") => {}
            Some("none") => return Ok(None),
            Some(other) => bail!("OTEL_TRACES_EXPORTER is {other:?}, not otlp or none"),
        }
        self.check_the_libraries_own()?;

        let is_bare = !endpoint.contains("://");
        let is_insecure = self.otlp("INSECURE").map_or(Ok(true), |(name, value)| boolean(&name, &value))?;
        let scheme = if is_insecure { "http" } else { "https" };
        let mut url = if is_bare { format!("{scheme}://{endpoint}") } else { endpoint };
        // The value is not quoted, since it may hold a password.
        ensure!(
            !url.contains(['@', '?']),
            "{name} has a user or a query; put credentials in OTEL_EXPORTER_OTLP_HEADERS"
        );
        let uri = url.parse::<Uri>().ok().filter(is_usable);
        let uri = uri.with_context(|| format!("{name} is neither host:port nor an http or https URL"))?;
        let protocol = match self.otlp("PROTOCOL") {
            None if is_bare || uri.port_u16() == Some(GRPC_PORT) => Protocol::Grpc,
            None => Protocol::HttpBinary,
            Some((_, value)) if value == "grpc" => Protocol::Grpc,
            Some((_, value)) if value == "http/protobuf" => Protocol::HttpBinary,
            Some((name, value)) => bail!("{name} is {value:?}, not grpc or http/protobuf"),
        };
        if protocol != Protocol::Grpc && !name.contains("TRACES") {
            url = format!("{}/v1/traces", url.trim_end_matches('/'));
        }
        Ok(Some(Collector { url, protocol }))
    }

    fn check_the_libraries_own(&self) -> anyhow::Result<()> {
        for (name, value) in COUNTS.iter().filter_map(|name| Some((name, self.get(name)?))) {
            let is_count = value.parse().is_ok_and(|count: u32| (1..=MAX_COUNT).contains(&count));
            ensure!(is_count, "{name} is {value:?}, not a whole number from 1 to {MAX_COUNT}");
        }
        if let Some((name, headers)) = self.otlp("HEADERS") {
            let is_header = |(name, value): (&str, &str)| {
                name.trim().parse::<HeaderName>().is_ok() && value.parse::<HeaderValue>().is_ok()
            };
            let is_list = headers.split_terminator(',').all(|pair| pair.split_once('=').is_some_and(is_header));
            ensure!(is_list, "{name} is not a list such as name=value,other=value");
        }
        for (name, _) in ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"].iter().filter_map(|it| self.otlp(it)) {
            warn!("{name} is ignored: no client certificate is sent, and SSL_CERT_FILE names the roots to trust");
        }
        Ok(())
    }
}

fn is_usable(uri: &Uri) -> bool {
    let has_host = uri.authority().is_some_and(|authority| {
        !authority.host().is_empty() && (authority.port_u16().is_some() || authority.as_str() == authority.host())
    });
    has_host && matches!(uri.scheme_str(), Some("http" | "https"))
}

fn boolean(name: &str, value: &str) -> anyhow::Result<bool> {
    value.to_lowercase().parse().ok().with_context(|| format!("{name} is {value:?}, not true or false"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `~` stands for `OTEL_EXPORTER_OTLP_`.
    fn read(variables: &str) -> anyhow::Result<Settings> {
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
            ("~ENDPOINT=otel:9 ~TRACES_ENDPOINT=http://own/in", "http://own/in", Protocol::HttpBinary),
        ] {
            assert_eq!(read(variables).unwrap().collector, Some(Collector { url: url.into(), protocol }));
        }
        for off in [
            "~ENDPOINT= ~INSECURE=true",
            "~ENDPOINT=a:1 OTEL_SDK_DISABLED=TRUE",
            "~ENDPOINT=a:1 OTEL_TRACES_EXPORTER=none",
        ] {
            assert_eq!(read(off).unwrap().collector, None, "{off}");
        }
    }

    #[test]
    fn a_bad_value_is_named_and_no_secret_is_shown() {
        for bad in [
            "~ENDPOINT=ftp://otel",
            "~ENDPOINT=otel:port",
            "~ENDPOINT=http://me:hunter2@otel",
            "~HEADERS=hunter2",
            "~PROTOCOL=http/json",
            "~INSECURE=maybe",
            "OTEL_BSP_SCHEDULE_DELAY=0",
            "OTEL_TRACES_SAMPLER=sometimes",
            "OTEL_TRACES_SAMPLER_ARG=NaN",
        ] {
            let error =
                read(&format!("{bad} ~ENDPOINT=a:1 OTEL_TRACES_SAMPLER=traceidratio")).err().expect(bad).to_string();
            let name = bad.split('=').next().unwrap().trim_start_matches('~');
            assert!(error.contains(name) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_ratio_holds_for_new_traces_and_a_caller_decides_for_its_own() {
        let sampler = read("OTEL_TRACES_SAMPLER=parentbased_traceidratio OTEL_TRACES_SAMPLER_ARG=0.1").unwrap().sampler;
        let count = |caller| {
            let mut random = fastrand::Rng::with_seed(1);
            (0..10_000).filter(|_| sampler.samples(random.u128(..).to_be_bytes(), caller)).count()
        };
        assert!((900..1100).contains(&count(None)));
        assert_eq!((count(Some(true)), count(Some(false))), (10_000, 0));
    }
}
