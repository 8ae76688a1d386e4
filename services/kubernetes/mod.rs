//! Access to the Kubernetes API server, shared by the catalog, the leader election, the back end and `tapline cleanup`.

pub(crate) mod api;
pub(crate) mod backoff;
mod client;
mod connections;
pub(crate) mod deadline;
pub(crate) mod fission_variables;
pub(crate) mod labels;
mod pages;
mod watch;

pub(crate) use self::{
    api::ApiError,
    backoff::RetryTimer,
    client::{config_of, connect},
    labels::{Installation, Labels},
    watch::{Definition, WatchEvent, watch, watch_with_list_limit},
};

/// Parses a Kubernetes quantity such as `250m` or `16Mi`.
pub(crate) fn parse_quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|last: char| last.is_ascii_alphabetic());
    let power = |units: &[&str]| units.iter().position(|unit| *unit == &text[number.len()..]).map(|power| power as i32);
    let decimal = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).map(|power| 1000_f64.powi(power - 3));
    let binary = power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024_f64.powi(power));
    Some(number.parse::<f64>().ok().filter(|number| *number >= 0.0)? * decimal.or(binary)?)
}
