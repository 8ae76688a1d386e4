//! Finds the triggers that can match the same request as another, or as a route of the router's own.

use std::{cmp::Reverse, sync::Arc};

use http::Method;
use regex::Regex;

use crate::contract::{Key, Segment, Template, Trigger, TriggerPath};

/// Each path with its method, or with `None` for a prefix that takes every method.
const BUILT_IN: [(&str, Option<Method>); 4] = [
    ("/router-healthz", Some(Method::GET)),
    ("/readyz", Some(Method::GET)),
    ("/_version", Some(Method::GET)),
    ("/fission-function/", None),
];

struct PathPattern {
    segments: Vec<Segment>,
    /// Matches the rest of the path, after the segments.
    tail: Option<Regex>,
    is_prefix: bool,
}

impl PathPattern {
    fn new(template: &str, is_prefix: bool) -> Option<Self> {
        let template = if is_prefix { template.trim_end_matches('/') } else { template };
        if template.is_empty() {
            return Some(Self { segments: Vec::new(), tail: None, is_prefix });
        }
        let Template { segments, tail, .. } = Template::parse(template).ok()?;
        Some(Self { segments, tail: tail.map(|tail| tail.compile(is_prefix)).transpose().ok()?, is_prefix })
    }

    /// Two regular expressions are taken to overlap, since they can't be compared.
    fn overlaps(&self, other: &Self) -> bool {
        let mut pairs = self.segments.iter().zip(&other.segments);
        !pairs.any(|pair| matches!(pair, (Segment::Text(one), Segment::Text(other)) if one != other))
            && (self.covers_the_end_of(other) || other.covers_the_end_of(self))
    }

    fn covers_the_end_of(&self, longer: &Self) -> bool {
        let Some(rest) = longer.segments.get(self.segments.len()..) else { return false };
        let Some(tail) = &self.tail else { return self.is_prefix || (rest.is_empty() && longer.tail.is_none()) };
        let literal = rest.iter().map(|segment| match segment {
            Segment::Text(text) => Some(&**text),
            Segment::Variable => None,
        });
        match literal.collect::<Option<Vec<_>>>().filter(|_| longer.tail.is_none()) {
            Some(texts) => !texts.is_empty() && tail.is_match(&texts.join("/")),
            None => true,
        }
    }
}

/// For each trigger, the built-in routes and the first other trigger that take requests from it.
pub(super) fn find(triggers: &[Arc<Trigger>]) -> Vec<(&Key, String)> {
    let is_prefix = |trigger: &Trigger| matches!(trigger.path, TriggerPath::Prefix { .. });
    let mut ranked: Vec<_> =
        triggers.iter().filter_map(|it| Some((&**it, PathPattern::new(it.path.template(), is_prefix(it))?))).collect();
    // This is the order in which the router tries them.
    ranked.sort_by_key(|&(it, _)| {
        (it.host.is_empty(), is_prefix(it).then(|| Reverse(it.path.template().len())), it.created, &it.key)
    });
    let built_in = BUILT_IN.map(|(path, method)| (path, PathPattern::new(path, method.is_none()), method));

    let mut found = Vec::new();
    for (rank, (trigger, pattern)) in ranked.iter().enumerate() {
        for (path, own, method) in &built_in {
            if method.as_ref().is_none_or(|method| trigger.methods.contains(method))
                && own.as_ref().is_some_and(|own| own.overlaps(pattern))
            {
                found.push((&trigger.key, format!("gets no request for {path}, which the router keeps for itself")));
            }
        }
        let winner = ranked[..rank].iter().find(|(other, other_pattern)| {
            (trigger.host.is_empty() || other.host.eq_ignore_ascii_case(&trigger.host))
                && other.methods.iter().any(|method| trigger.methods.contains(method))
                && other_pattern.overlaps(pattern)
        });
        if let Some((winner, _)) = winner {
            let outcome = "which wins; Fission v1.22 picks either";
            found.push((&trigger.key, format!("can match the same requests as HTTPTrigger {}, {outcome}", winner.key)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_overlap_when_one_request_can_match_both() {
        let pattern = |text: &str| PathPattern::new(text.trim_end_matches("..."), text.ends_with("...")).unwrap();
        for (one, other, overlaps) in [
            ("/a", "/a", true),
            ("/a", "/a/", false),
            ("/a", "/a/b", false),
            ("/a...", "/a/b", true),
            ("/a...", "/ab", false),
            ("/...", "/readyz", true),
            ("/u/{id}", "/u/me", true),
            ("/u/{id:[0-9]+}", "/u/me", false),
            ("/u/{id:[0-9]+}", "/u/7", true),
            ("/u/{id:[0-9]+}", "/u", false),
            ("/{rest:.*}", "/a/b", true),
        ] {
            assert_eq!(pattern(one).overlaps(&pattern(other)), overlaps, "{one} {other}");
            assert_eq!(pattern(other).overlaps(&pattern(one)), overlaps, "{other} {one}");
        }
    }
}
