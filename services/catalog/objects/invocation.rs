//! Parses what a Function says about its asynchronous calls: `spec.invocation` and one annotation.

use std::{num::NonZeroU32, time::Duration};

use super::{Field, Parsed, field::is_nonzero, trigger};
use crate::{
    catalog::{AsyncSettings, duration::parse_go_duration},
    contract::{InvocationPolicy, Key},
};

const CONCURRENCY: &str = "tapline.io/async-concurrency";
const MAX_CONCURRENCY: u32 = 10_000;
const MAX_ATTEMPTS: u32 = 3;
const LONGEST_AGE: Duration = Duration::from_hours(168);

/// Returns `None` if everything is at its default.
pub(super) fn parse(function: &Field, namespace: &str) -> Parsed<Option<AsyncSettings>> {
    let policy = policy(&function.get("spec.invocation")?, namespace)?;
    let settings = AsyncSettings { policy, concurrency: concurrency(function)? };
    Ok((settings != AsyncSettings::default()).then_some(settings))
}

fn concurrency(function: &Field) -> Parsed<Option<NonZeroU32>> {
    let annotations = function.get("metadata.annotations")?.entries()?;
    let Some((_, field)) = annotations.iter().find(|(name, _)| *name == CONCURRENCY) else { return Ok(None) };
    Ok(count_up_to(field, MAX_CONCURRENCY)?.and_then(NonZeroU32::new))
}

fn policy(invocation: &Field, namespace: &str) -> Parsed<InvocationPolicy> {
    let defaults = InvocationPolicy::default();
    let retry = invocation.get("retry")?;
    let backoff = |name| Ok(duration(&retry.get(name)?)?.filter(|backoff| !backoff.is_zero()));
    let base = backoff("backoffBase")?;
    let cap = backoff("backoffCap")?;
    if base.zip(cap).is_some_and(|(base, cap)| cap < base) {
        return Err(retry.get("backoffCap")?.error("must not be less than backoffBase"));
    }
    let age = invocation.get("maxAge")?;
    let max_age = duration(&age)?.unwrap_or(defaults.max_age);
    if max_age.is_zero() || max_age > LONGEST_AGE {
        return Err(age.error("must be above zero and at most 168h"));
    }
    let jitter = retry.get("jitter")?;
    Ok(InvocationPolicy {
        max_attempts: count_up_to(&retry.get("maxAttempts")?, MAX_ATTEMPTS)?.unwrap_or(defaults.max_attempts),
        backoff_base: base.unwrap_or(defaults.backoff_base),
        backoff_cap: cap.unwrap_or(defaults.backoff_cap),
        has_jitter: if jitter.is_set() { jitter.flag()? } else { defaults.has_jitter },
        max_age,
        on_success: destination(&invocation.get("onSuccess")?, namespace)?,
        on_failure: destination(&invocation.get("onFailure")?, namespace)?,
    })
}

fn count_up_to(field: &Field, max: u32) -> Parsed<Option<u32>> {
    let count = field.count().ok().filter(|count| count.is_none_or(|count| (1..=max).contains(&count)));
    count.ok_or_else(|| field.error(format!("must be a whole number from 1 to {max}")))
}

fn duration(field: &Field) -> Parsed<Option<Duration>> {
    if !field.is_set() {
        return Ok(None);
    }
    let signed = parse_go_duration(&field.text()?).ok_or_else(|| field.error("must be a duration such as 1m30s"))?;
    Duration::try_from(signed).map(Some).map_err(|_| field.error("must not be negative"))
}

/// A topic is no destination here, and `other_features` reports it as ignored.
fn destination(field: &Field, namespace: &str) -> Parsed<Option<Key>> {
    if !field.is_set() {
        return Ok(None);
    }
    let function = field.get("function")?;
    match (is_nonzero(function.value()), is_nonzero(field.get("topic")?.value())) {
        (false, true) => Ok(None),
        (true, false) if trigger::is_weighted(&function)? => Err(function.get("type")?.error("must be name")),
        (true, false) => trigger::named_function(&function, namespace).map(Some),
        _ => Err(field.error("needs exactly one of function and topic")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parsed(invocation: &str) -> Parsed<Option<AsyncSettings>> {
        let function: Value = serde_saphyr::from_str(&format!("spec: {{invocation: {invocation}}}")).unwrap();
        parse(&Field::root(&function), "a")
    }

    #[test]
    fn each_field_replaces_its_default() {
        for unset in ["null", "{}", "{retry: {backoffBase: 0s, backoffCap: 0}}", "{onSuccess: {topic: {topic: t}}}"] {
            assert_eq!(parsed(unset), Ok(None), "{unset}");
        }
        let settings = parsed(
            "{retry: {maxAttempts: 1, backoffBase: 250ms, backoffCap: 1m30s, jitter: false}, maxAge: 168h, \
             onSuccess: {function: {type: name, name: f, alias: live}}, onFailure: {function: {name: g, version: g-v2}}}",
        );
        let expected = InvocationPolicy {
            max_attempts: 1,
            backoff_base: Duration::from_millis(250),
            backoff_cap: Duration::from_secs(90),
            has_jitter: false,
            max_age: LONGEST_AGE,
            on_success: Key::new("a", "f").unwrap().qualified("live").ok(),
            on_failure: Key::new("a", "g").unwrap().qualified("g-v2").ok(),
        };
        assert_eq!(settings.unwrap().unwrap().policy, expected);
    }

    #[test]
    fn what_fission_refuses_is_named_with_its_field() {
        for (invocation, field) in [
            ("{retry: {maxAttempts: 0}}", "retry.maxAttempts"),
            ("{retry: {maxAttempts: 4}}", "retry.maxAttempts"),
            ("{retry: {backoffBase: -1s}}", "retry.backoffBase"),
            ("{retry: {backoffBase: 2s, backoffCap: 1s}}", "retry.backoffCap"),
            ("{retry: {jitter: some}}", "retry.jitter"),
            ("{maxAge: 0s}", "maxAge"),
            ("{maxAge: 168h1s}", "maxAge"),
            ("{maxAge: 1d}", "maxAge"),
            ("{onSuccess: {}}", "onSuccess"),
            ("{onFailure: {function: {name: f}, topic: {topic: t}}}", "onFailure"),
            ("{onFailure: {function: {type: function-weights, functionweights: {f: 1}}}}", "onFailure.function.type"),
            ("{onFailure: {function: {name: f, version: g-v1}}}", "onFailure.function.version"),
        ] {
            assert_eq!(parsed(invocation).unwrap_err().field, format!("spec.invocation.{field}"));
        }
    }

    #[test]
    fn the_annotation_has_a_range() {
        let annotated = |value| concurrency(&Field::root(&json!({"metadata": {"annotations": {CONCURRENCY: value}}})));
        assert_eq!(annotated("10000"), Ok(NonZeroU32::new(10_000)));
        for value in ["0", "-1", "10001", "many"] {
            assert_eq!(annotated(value).unwrap_err().field, format!("metadata.annotations.{CONCURRENCY}"));
        }
    }
}
