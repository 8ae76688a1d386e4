//! Reads a ResourceQuota's refusal, and reports it.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::ObjectReference;

use super::{
    Shared,
    api::{ApiError, FORBIDDEN},
    events,
};
use crate::contract::{FunctionMeta, Namespace};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Refusal {
    pub quota: String,
    /// What was requested, used and allowed, in the API server's words.
    pub figures: String,
    /// False if the pod alone is more than the quota allows, so that no other pod need go for it.
    pub could_fit: bool,
}

impl Refusal {
    pub fn of(error: &ApiError) -> Option<Self> {
        Self::parse(&error.to_string()).filter(|_| error.code() == Some(FORBIDDEN))
    }

    /// The API server gives a quota's refusal no reason of its own, so only the message tells.
    pub fn parse(message: &str) -> Option<Self> {
        let (quota, figures) = message.split_once("exceeded quota: ")?.1.split_once(", ")?;
        let requested = amounts(figures, "requested: ");
        let limited = amounts(figures, "limited: ");
        let could_fit = requested.iter().all(|(name, amount)| limited.get(name).is_none_or(|limit| amount <= limit));
        Some(Self { quota: quota.into(), figures: figures.into(), could_fit })
    }

    pub fn describe(&self, namespace: &Namespace) -> String {
        format!("ResourceQuota {namespace}/{} has no room for another pod ({})", self.quota, self.figures)
    }
}

fn amounts<'a>(figures: &'a str, heading: &str) -> HashMap<&'a str, f64> {
    let list = figures.split(", ").find_map(|part| part.strip_prefix(heading)).unwrap_or_default();
    let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
    pairs.filter_map(|(name, amount)| Some((name, quantity(amount)?))).collect()
}

/// The value of a Kubernetes quantity such as `250m` or `16Mi`.
pub(crate) fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|last: char| last.is_ascii_alphabetic());
    let power = |units: &[&str]| units.iter().position(|unit| *unit == &text[number.len()..]).map(|power| power as i32);
    let decimal = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).map(|power| 1000_f64.powi(power - 3));
    let binary = power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024_f64.powi(power));
    Some(number.parse::<f64>().ok().filter(|number| *number >= 0.0)? * decimal.or(binary)?)
}

/// Logs that a function got no pod, and records an Event in the namespace of the quota.
pub(super) fn report(shared: &Shared, namespace: &Namespace, function: &FunctionMeta, refusal: &Refusal) {
    let message = format!("function {function} has no pod: {}", refusal.describe(namespace));
    tracing::warn!("{message}");
    // An Event must be in the namespace of its subject.
    let subject = if function.namespace() == namespace {
        events::reference_to(function)
    } else {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("ResourceQuota".into()),
            name: Some(refusal.quota.clone()),
            ..ObjectReference::default()
        }
    };
    events::record(shared, namespace, subject, "QuotaExceeded", &message);
}
