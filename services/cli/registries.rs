//! The flag for registries that are reached without TLS.

use clap::Args;

use super::flags::{Expected, fission_variable};

#[derive(Args)]
pub(super) struct InsecureRegistries {
    /// Registries of OCI packages to reach by plain HTTP, as host[:port], besides those on loopback [default:
    /// FETCHER_ALLOW_INSECURE_REGISTRIES]
    #[arg(long, env = "TAPLINE_INSECURE_REGISTRIES", value_name = "HOSTS", value_parser = hosts)]
    insecure_registries: Option<Hosts>,
}

/// An alias, since clap would read a plain `Vec` as a flag that is repeated.
type Hosts = Vec<String>;

impl InsecureRegistries {
    pub fn get(&self) -> anyhow::Result<Vec<String>> {
        match &self.insecure_registries {
            Some(hosts) => Ok(hosts.clone()),
            None => Ok(fission_variable("FETCHER_ALLOW_INSECURE_REGISTRIES", hosts)?.unwrap_or_default()),
        }
    }
}

fn hosts(text: &str) -> Result<Hosts, Expected> {
    let hosts = Vec::from_iter(text.split(',').map(str::trim).filter(|host| !host.is_empty()).map(str::to_owned));
    let is_valid = hosts.iter().flat_map(|host| host.chars()).all(|c| c.is_ascii_alphanumeric() || ".-:".contains(c));
    is_valid.then_some(hosts).ok_or(Expected("a list such as registry.internal:5000,10.0.0.7"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_listed_without_a_scheme_or_a_path() {
        assert_eq!(hosts(" a.example:5000, ,b "), Ok(vec!["a.example:5000".into(), "b".into()]));
        assert!(hosts("http://a.example").is_err() && hosts("a.example/team").is_err());
    }
}
