//! The flags that limit the pods of each namespace and Environment.

use clap::Args;

use super::flags::Expected;
use crate::{
    contract::{Key, Namespace},
    executor::ledger::{self, PodLimit},
};

#[derive(Args)]
pub(super) struct PodLimits {
    /// The most pods for the functions of one namespace, such as 50, or 50,team-a=200 [default: no limit]
    #[arg(long, env = "TAPLINE_MAX_NAMESPACE_PODS", value_name = "LIMITS", value_parser = namespace_limit)]
    max_namespace_pods: Option<PodLimit<Namespace>>,
    /// The most pods for the functions of one Environment, such as 50, or 50,team-a/python=200 [default: no limit]
    #[arg(long, env = "TAPLINE_MAX_ENVIRONMENT_PODS", value_name = "LIMITS", value_parser = environment_limit)]
    max_environment_pods: Option<PodLimit<Key>>,
}

impl PodLimits {
    pub fn get(&self) -> ledger::PodLimits {
        ledger::PodLimits {
            namespaces: self.max_namespace_pods.clone().unwrap_or_default(),
            environments: self.max_environment_pods.clone().unwrap_or_default(),
        }
    }
}

fn namespace_limit(text: &str) -> Result<PodLimit<Namespace>, Expected> {
    let namespace = |name: &str| Namespace::new(name).ok().filter(|_| !name.contains('/'));
    limit(text, namespace)
        .ok_or(Expected("a number for all namespaces, NAMESPACE=NUMBER, or several with commas, each once"))
}

fn environment_limit(text: &str) -> Result<PodLimit<Key>, Expected> {
    let environment = |name: &str| name.split_once('/').and_then(|(namespace, name)| Key::new(namespace, name).ok());
    limit(text, environment)
        .ok_or(Expected("a number for all Environments, NAMESPACE/NAME=NUMBER, or several with commas, each once"))
}

fn limit<Name: Ord>(text: &str, parse_name: impl Fn(&str) -> Option<Name>) -> Option<PodLimit<Name>> {
    let mut limit = PodLimit::default();
    for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        let earlier = match entry.split_once('=') {
            Some((name, pods)) => limit.named.insert(parse_name(name.trim())?, pods.trim().parse().ok()?),
            None => limit.default.replace(entry.parse().ok()?),
        };
        if earlier.is_some() {
            return None;
        }
    }
    Some(limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_for_all_or_for_one_name_and_is_given_once() {
        let named = [(Namespace::new("a").unwrap(), 0)].into();
        assert_eq!(namespace_limit("5, a=0"), Ok(PodLimit { default: Some(5), named }));
        assert_eq!(namespace_limit(""), Ok(PodLimit::default()));
        for text in ["-1", "many", "5,6", "a=1,a=2", "=1", "a=", "a/b=1"] {
            assert!(namespace_limit(text).is_err(), "{text}");
        }
        assert!(environment_limit("a/python=1").is_ok() && environment_limit("python=1").is_err());
    }
}
