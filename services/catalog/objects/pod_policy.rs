//! Parses what a poolmgr Function says about when its pods start and stop: two annotations and
//! `provisionedConcurrency`.

use std::{collections::BTreeSet, sync::Arc};

use jiff::SignedDuration;

use super::field::{Field, Parsed};
use crate::catalog::{
    PodPolicy,
    provisioned::{Provisioned, Window},
    schedule::Schedule,
};

const START_POLICY: &str = "tapline.io/start-policy";
const KEEP_ALIVE: &str = "tapline.io/keep-alive";
const MAX_WINDOWS: usize = 32;
const LONGEST_WINDOW: SignedDuration = SignedDuration::from_hours(366 * 24);

pub(super) fn parse(function: &Field) -> Parsed<PodPolicy> {
    let annotations = function.get("metadata.annotations")?.entries()?;
    // Returns whether the annotation has the first of its two values.
    let choice = |name: &str, yes: &str, no: &str| {
        let Some((_, field)) = annotations.iter().find(|(key, field)| *key == name && field.is_set()) else {
            return Ok(None);
        };
        let value = field.text()?;
        if value == yes || value == no {
            Ok(Some(value == yes))
        } else {
            Err(field.error(format!("must be {yes} or {no}")))
        }
    };
    Ok(PodPolicy {
        waits_for_slots: choice(START_POLICY, "wait", "eager")?,
        learns_keep_alive: choice(KEEP_ALIVE, "learned", "fixed")?,
        has_idle_timeout: function.get("spec.idletimeout")?.is_set(),
        // The function works without it, so `unsupported` reports an error in it as a warning.
        provisioned: parse_provisioned(function).unwrap_or_default().map(Arc::new),
    })
}

pub(super) fn parse_provisioned(function: &Field) -> Parsed<Option<Provisioned>> {
    let field = function.get("spec.provisionedConcurrency")?;
    if !field.is_set() {
        return Ok(None);
    }
    let mut names = BTreeSet::new();
    let mut windows = Vec::new();
    for window in field.get("windows")?.items_up_to(MAX_WINDOWS)? {
        let name = window.get("name")?;
        if !names.insert(name.required_text()?) {
            return Err(name.error("is used by another window"));
        }
        windows.push(parse_window(&window)?);
    }
    Ok(Some(Provisioned { target: field.get("target")?.count()?.unwrap_or(0), windows }))
}

fn parse_window(window: &Field) -> Parsed<Window> {
    let start = window.get("start")?;
    let duration = window.get("duration")?;
    let target = window.get("target")?;
    let parsed =
        humantime::parse_duration(&duration.required_text()?).ok().and_then(|it| SignedDuration::try_from(it).ok());
    Ok(Window {
        start: start.required_text()?.parse::<Schedule>().map_err(|invalid| start.error(invalid.to_string()))?,
        duration: parsed
            .filter(|it| it.is_positive() && *it <= LONGEST_WINDOW)
            .ok_or_else(|| duration.error("must be a duration such as 90m, above zero and of a year at most"))?,
        target: target.count()?.ok_or_else(|| target.error("is required"))?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::catalog::objects::{Kind, unsupported};

    fn parsed(function: Value) -> Result<PodPolicy, String> {
        parse(&Field::root(&function)).map_err(|error| error.to_string())
    }

    #[test]
    fn annotations_choose_policies_and_an_unknown_value_is_refused() {
        let annotated = |name: &str, value: &str| parsed(json!({"metadata": {"annotations": {name: value}}}));
        assert_eq!(parsed(json!({})), Ok(PodPolicy::default()));
        assert_eq!(annotated(START_POLICY, "eager").unwrap().waits_for_slots, Some(false));
        assert_eq!(annotated(KEEP_ALIVE, "learned").unwrap().learns_keep_alive, Some(true));
        let error = annotated(KEEP_ALIVE, "on").unwrap_err();
        assert_eq!(error, "metadata.annotations.tapline.io/keep-alive must be learned or fixed");
    }

    #[test]
    fn a_bad_window_is_named_with_its_field() {
        let good = json!({"name": "day", "start": "@daily", "duration": "90m", "target": 0});
        let with = |windows: Value| json!({"spec": {"provisionedConcurrency": {"target": 1, "windows": windows}}});
        assert_eq!(parsed(with(json!([good]))).unwrap().provisioned.unwrap().windows[0].duration.as_mins(), 90);
        for (field, value) in
            [("name", json!("day")), ("start", json!("daily")), ("duration", json!("0s")), ("target", json!(null))]
        {
            let mut bad = good.clone();
            bad["name"] = "night".into();
            bad[field] = value;
            let function = with(json!([good, bad]));
            let [error] = &unsupported(Kind::Function, &function)[..] else { panic!("{field} is not reported once") };
            assert_eq!(parsed(function), Ok(PodPolicy::default()));
            assert!(error.starts_with(&format!("spec.provisionedConcurrency.windows[1].{field} ")), "{error}");
        }
    }
}
