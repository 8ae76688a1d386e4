//! Turns a trigger's path into the match of an Ingress or an HTTPRoute, which must cover no other path.

use crate::contract::{Segment, Template, TemplateError, TriggerPath};

/// The first segment of the paths on which the router calls any function.
const INTERNAL: &str = "fission-function";

pub(crate) struct ExposedPath {
    segments: Vec<Segment>,
    /// A regular expression for what follows the segments.
    tail: Option<String>,
    is_prefix: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum PathMatch {
    Exact(String),
    /// It matches whole segments.
    Prefix(String),
    /// It begins with `/`, and has no anchors.
    Regex(String),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum PathError {
    #[error("matches no request that the trigger takes; leave it out to expose the trigger's own path")]
    Disjoint,
    #[error("must be a plain path, with no variable or pattern; leave it out to expose the trigger's own path")]
    NotPlain,
    #[error("must end before the first segment of the trigger's path that has a pattern")]
    InsidePattern,
    #[error(transparent)]
    Template(#[from] TemplateError),
}

impl ExposedPath {
    /// The part of the trigger's path that lies under `prefix`.
    pub(super) fn of(own: &TriggerPath, prefix: Option<&str>) -> Result<Self, PathError> {
        let Template { segments, tail, variables } = Template::parse(own.template())?;
        let tail = tail.map(|tail| tail.without_names(variables.len()));
        let mut path = Self { segments, tail, is_prefix: matches!(own, TriggerPath::Prefix { .. }) };
        for (index, part) in parts(prefix.unwrap_or_default()).enumerate() {
            path.restrict(index, part)?;
        }
        Ok(path)
    }

    /// Keeps only the paths that have `part` as this segment.
    fn restrict(&mut self, index: usize, part: &str) -> Result<(), PathError> {
        let is_open_end = self.is_prefix && self.tail.is_none() && index + 1 == self.segments.len();
        match self.segments.get(index) {
            Some(Segment::Text(text)) if **text == *part => {}
            _ if part.contains(|it| "{}[]()*?^$|\\".contains(it)) => return Err(PathError::NotPlain),
            _ if matches!(part, "" | "." | "..") => return Err(PathError::NotPlain),
            // The last segment of a prefix that ends in a slash is empty, and stands for any.
            Some(Segment::Text(text)) if !(text.is_empty() && is_open_end) => return Err(PathError::Disjoint),
            Some(_) => self.segments[index] = Segment::Text(part.into()),
            None if self.tail.is_some() => return Err(PathError::InsidePattern),
            None if self.is_prefix => self.segments.push(Segment::Text(part.into())),
            None => return Err(PathError::Disjoint),
        }
        Ok(())
    }

    /// Whether it has segments that the prefix from which it was made does not have.
    pub(super) fn is_narrower_than(&self, prefix: &str) -> bool {
        let mut rest = self.segments.iter().skip(parts(prefix).count());
        self.tail.is_some() || rest.any(|segment| !matches!(segment, Segment::Text(text) if text.is_empty()))
    }

    /// Whether it may match a path under `/fission-function/`. A variable's pattern is taken to match anything.
    pub fn may_cover_internal_routes(&self) -> bool {
        let can_go_deeper = self.is_prefix || self.tail.is_some() || self.segments.len() > 1;
        match (&self.segments[..], &self.tail) {
            ([Segment::Text(only)], None) if only.is_empty() => self.is_prefix,
            ([Segment::Text(first), ..], _) => **first == *INTERNAL && can_go_deeper,
            ([], Some(tail)) => regex::escape(INTERNAL).starts_with(tail.split("(?:").next().unwrap_or_default()),
            _ => can_go_deeper,
        }
    }

    /// `encode` is applied to each segment of plain text.
    pub fn to_match(&self, encode: impl Fn(&str) -> String) -> PathMatch {
        let is_plain = self.tail.is_none() && !self.segments.contains(&Segment::Variable);
        let segments = self.segments.iter().map(|segment| match segment {
            Segment::Text(text) if is_plain => encode(text),
            Segment::Text(text) => regex::escape(&encode(text)),
            Segment::Variable => "[^/]+".to_owned(),
        });
        let path: String = segments.chain(self.tail.clone()).flat_map(|segment| ["/".to_owned(), segment]).collect();
        match (is_plain, self.is_prefix) {
            (true, false) => PathMatch::Exact(path),
            (true, true) => PathMatch::Prefix(path),
            (false, false) => PathMatch::Regex(path),
            (false, true) if path.ends_with('/') => PathMatch::Regex(path + ".*"),
            (false, true) => PathMatch::Regex(path + "(?:/.*)?"),
        }
    }
}

fn parts(prefix: &str) -> impl Iterator<Item = &str> {
    prefix.trim_end_matches('/').split('/').skip(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A path that ends in `...` is a `prefix`.
    fn exposed(own: &str, prefix: &str) -> Result<ExposedPath, PathError> {
        let own = match own.strip_suffix("...") {
            Some(prefix) => TriggerPath::Prefix { prefix: prefix.into(), keep: false },
            None => TriggerPath::Whole(own.into()),
        };
        ExposedPath::of(&own, Some(prefix))
    }

    #[test]
    fn the_match_is_what_both_the_trigger_and_the_prefix_cover() {
        use PathMatch::{Exact, Prefix, Regex};
        for (own, prefix, expected) in [
            ("/a.b", "", Exact("/a.b".into())),
            ("/a/b", "/", Exact("/a/b".into())),
            ("/a/", "/a", Exact("/a/".into())),
            ("/...", "", Prefix("/".into())),
            ("/...", "/a", Prefix("/a".into())),
            ("/a/b...", "/a", Prefix("/a/b".into())),
            ("/a...", "/a/b/c/", Prefix("/a/b/c".into())),
            ("/a/...", "/a/b", Prefix("/a/b".into())),
            ("/a.b/{id}", "/a.b", Regex(r"/a\.b/[^/]+".into())),
            ("/a/{id}", "/a/7", Exact("/a/7".into())),
            ("/a/{id}/b/{name}", "/a/7", Regex("/a/7/b/[^/]+".into())),
            ("/a/{id:x|y}.{type}", "", Regex(r"/a/(?:x|y)\.(?:[^/]+)".into())),
            ("/a/{id}...", "", Regex("/a/[^/]+(?:/.*)?".into())),
            ("/a/{id}/...", "", Regex("/a/[^/]+/.*".into())),
        ] {
            assert_eq!(exposed(own, prefix).unwrap().to_match(str::to_owned), expected, "{own} under {prefix}");
        }
    }

    #[test]
    fn a_prefix_that_leads_elsewhere_is_refused() {
        for (own, prefix, complaint) in [
            ("/a", "/b", "matches no request"),
            ("/a", "/a/b", "matches no request"),
            ("/a/", "/a/b", "matches no request"),
            ("/ab...", "/a", "matches no request"),
            ("/a...", "/a/../b", "plain path"),
            ("/a/{id}", "/a/.*", "plain path"),
            ("/a/{id}", "/a/{other}", "plain path"),
            ("/a/{id:[0-9]+}", "/a/7", "must end before"),
        ] {
            let error = exposed(own, prefix).err().unwrap().to_string();
            assert!(error.contains(complaint), "{own} under {prefix}: {error}");
        }
    }

    #[test]
    fn paths_that_reach_the_internal_routes_are_recognised() {
        for own in ["/...", "/fission-function...", "/fission-function/f", "/{a}/{b}", "/{a}...", "/{a:.*}", "/f{a:.*}"]
        {
            assert!(exposed(own, "").unwrap().may_cover_internal_routes(), "{own}");
        }
        for own in ["/", "/{page}", "/fission-function", "/a...", "/a/{rest:.*}", "/v{n:[0-9]+}/a"] {
            assert!(!exposed(own, "").unwrap().may_cover_internal_routes(), "{own}");
        }
        assert!(!exposed("/...", "/site").unwrap().may_cover_internal_routes());
    }
}
