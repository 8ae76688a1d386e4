//! A request's path: as it is matched, and as the function sees it.

#[cfg(test)]
mod fuzz;

use std::borrow::Cow;

use http::{Uri, uri::PathAndQuery};
use percent_encoding::{percent_decode, percent_decode_str, percent_encode};

use crate::router::message::target::ESCAPED_IN_PATH;

/// A path that still changes after this many percent-decodings is treated as a load endpoint.
const MAX_DECODINGS: usize = 8;

pub(crate) struct Path<'a> {
    uri: &'a Uri,
    /// What routes are matched against.
    pub text: Cow<'a, str>,
    /// `None` if `text` is the path as it came.
    decoded: Option<Vec<u8>>,
    keeps_encoded: bool,
}

impl<'a> Path<'a> {
    pub fn of(uri: &'a Uri, keep_encoded: bool) -> Self {
        let raw = uri.path();
        if keep_encoded || raw.bytes().all(|byte| byte != b'%') {
            return Self { uri, text: raw.into(), decoded: None, keeps_encoded: keep_encoded };
        }
        let decoded: Vec<u8> = percent_decode_str(raw).collect();
        Self {
            uri,
            text: String::from_utf8_lossy(&decoded).into_owned().into(),
            decoded: Some(decoded),
            keeps_encoded: false,
        }
    }

    /// Where to send the caller instead, if the path has an empty, `.` or `..` segment.
    pub fn redirect(&self) -> Option<String> {
        let is_suspect = self.text.as_bytes().windows(2).any(|pair| matches!(pair, b"//" | b"/."));
        let bytes = self.bytes();
        let cleaned = is_suspect.then(|| clean(bytes)).filter(|cleaned| cleaned != bytes)?;
        // A browser reads `/\host` as another site.
        Some(self.with_query(&self.escape(&cleaned).replace('\\', "%5C")))
    }

    /// The path without its first `stripped` bytes, and the query. `None` if a runtime could mistake it for
    /// `/specialize`, the endpoint that loads code.
    pub fn forwarded(&self, stripped: usize) -> Option<PathAndQuery> {
        if stripped == self.text.len() && self.uri.query().is_none() {
            return Some(const { PathAndQuery::from_static("/") });
        }
        let rest = if stripped == 0 {
            self.uri.path().into()
        } else {
            self.escape(self.bytes().get(stripped..).unwrap_or_default())
        };
        let rest = if rest.starts_with('/') { rest } else { format!("/{rest}").into() };
        if is_load_endpoint(&rest) {
            return None;
        }
        PathAndQuery::try_from(self.with_query(&rest)).ok()
    }

    /// The bytes that `part`, a slice of `text`, stands for. They differ from it where the path is not UTF-8.
    pub fn bytes_of<'b>(&'b self, part: &'b str) -> &'b [u8] {
        if !part.contains(char::REPLACEMENT_CHARACTER) {
            return part.as_bytes();
        }
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        // One length for each character of `text`.
        let lengths = || {
            self.bytes().utf8_chunks().flat_map(|chunk| {
                chunk
                    .valid()
                    .chars()
                    .map(char::len_utf8)
                    .chain(Some(chunk.invalid().len()).filter(|length| *length > 0))
            })
        };
        let offset = |at: usize| lengths().take(self.text[..at].chars().count()).sum::<usize>();
        &self.bytes()[offset(start)..offset(start + part.len())]
    }

    fn bytes(&self) -> &[u8] {
        self.decoded.as_deref().unwrap_or(self.text.as_bytes())
    }

    fn escape<'b>(&self, bytes: &'b [u8]) -> Cow<'b, str> {
        if self.keeps_encoded { String::from_utf8_lossy(bytes) } else { percent_encode(bytes, ESCAPED_IN_PATH).into() }
    }

    fn with_query(&self, path: &str) -> String {
        self.uri.query().map_or_else(|| path.to_owned(), |query| [path, "?", query].concat())
    }
}

fn resolve<'a>(segments: impl Iterator<Item = &'a [u8]>) -> Vec<&'a [u8]> {
    segments.fold(Vec::new(), |mut kept, segment| {
        match segment {
            b"" | b"." => {}
            b".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
        kept
    })
}

fn clean(path: &[u8]) -> Vec<u8> {
    let segments = resolve(path.split(|&byte| byte == b'/'));
    let end: &[u8] = if path.ends_with(b"/") && !segments.is_empty() { b"/" } else { b"" };
    [b"/", &segments.join(&b'/')[..], end].concat()
}

/// Whether a runtime could read the path as `/specialize` or `/v2/specialize`. Each web framework is lenient in its own
/// way, so this errs on the side of refusing.
fn is_load_endpoint(path: &str) -> bool {
    if !path.bytes().any(|byte| matches!(byte, b'z' | b'Z' | b'%')) {
        return false;
    }
    let mut path = path.as_bytes().to_ascii_lowercase();
    for _ in 0..MAX_DECODINGS {
        if names_load_endpoint(&path) {
            return true;
        }
        let decoded = percent_decode(&path).collect::<Vec<_>>().to_ascii_lowercase();
        if decoded == path {
            return false;
        }
        path = decoded;
    }
    true
}

/// Frameworks differ in how much of the path a `..` or a `;` removes, so after either, any segment may end up first.
fn names_load_endpoint(path: &[u8]) -> bool {
    let mut is_first = true;
    let mut may_be_first = false;
    for segment in path.split(|byte| b"/\\".contains(byte)) {
        if (is_first || may_be_first) && before(segment, b".;?#\0").trim_ascii() == b"specialize" {
            return true;
        }
        may_be_first |= segment.trim_ascii() == b".." || segment.contains(&b';');
        is_first &= matches!(segment.trim_ascii(), b"" | b"." | b"v2");
    }
    false
}

fn before<'a>(bytes: &'a [u8], marks: &[u8]) -> &'a [u8] {
    bytes.split(|byte| marks.contains(byte)).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forwarded(target: &str, stripped: usize, keep_encoded: bool) -> Option<String> {
        Path::of(&target.parse().unwrap(), keep_encoded).forwarded(stripped).map(|uri| uri.to_string())
    }

    #[test]
    fn stripping_decodes_once_and_leaves_the_query_alone() {
        assert_eq!(forwarded("/api", 4, false).unwrap(), "/");
        assert_eq!(forwarded("/api/x?q=a%26b", 5, false).unwrap(), "/x?q=a%26b");
        assert_eq!(forwarded("/%61pi/x%2Fy%2541%FF%3F", 4, false).unwrap(), "/x/y%2541%FF%3F");
        assert_eq!(forwarded("/api/x%2Fy", 0, false).unwrap(), "/api/x%2Fy");
        assert_eq!(forwarded("/api/x%2Fy", 4, true).unwrap(), "/x%2Fy");
        assert_eq!(forwarded("/api/x(y)", 4, false).unwrap(), "/x%28y%29");
        assert_eq!(forwarded("/api/x(y)", 0, false).unwrap(), "/api/x(y)");
    }

    #[test]
    fn a_variable_keeps_bytes_that_are_not_utf_8() {
        let uri = "/%FF%C3%A9/a%E2%82%FEb/%FF".parse().unwrap();
        let path = Path::of(&uri, false);
        assert_eq!(path.bytes_of(path.text.split('/').nth(2).unwrap()), b"a\xE2\x82\xFEb");
    }

    #[test]
    fn an_unclean_path_is_redirected_within_the_site() {
        for (target, expected) in [
            ("/a//b/./c/../d/?q=//", Some("/a/b/d/?q=//")),
            ("//other.test", Some("/other.test")),
            ("/./\\other.test", Some("/%5Cother.test")),
            ("/a/%2e%2e/%0d%0a", Some("/%0D%0A")),
            ("/..", Some("/")),
            ("/.well-known/a..b/", None),
        ] {
            assert_eq!(Path::of(&target.parse().unwrap(), false).redirect().as_deref(), expected, "{target}");
        }
    }

    #[test]
    fn a_load_endpoint_is_known_however_it_is_spelled() {
        let deep = format!("/%{}73", "25".repeat(MAX_DECODINGS));
        for path in [
            "/x/..;/specialize",
            "/speciali%257ae",
            "/specialize%00",
            "/specialize.json",
            "/;%3F/specialize",
            "/a\\b/../specialize",
            &deep,
        ] {
            assert!(is_load_endpoint(path), "{path}");
        }
        for path in ["/specialized", "/v2", "/v3/specialize", "/100%25"] {
            assert!(!is_load_endpoint(path), "{path}");
        }
    }
}
