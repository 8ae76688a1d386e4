//! Normalizes a request's target as Fission's Go server does: the path is validly escaped, and the query is untouched.

use std::borrow::Cow;

use http::{Uri, request::Parts, uri::PathAndQuery};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode, percent_encode};

/// The characters that Go escapes in a path. Functions written for Fission expect the same.
pub(crate) const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b'/')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@');
const REFUSED_IN_QUERY: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'#');

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InvalidTarget {
    Escape,
    TooLong,
}

/// An extension with the query as it was sent, if `http::Uri` can hold it only in percent-encoded form.
#[derive(Clone)]
struct SentQuery(Vec<u8>);

/// `sent` is the original target, if it had bytes that were masked before hyper parsed it.
pub(crate) fn normalize(head: &mut Parts, sent: Option<&[u8]>) -> Result<(), InvalidTarget> {
    let (path, query) = match sent {
        Some(sent) => split(sent, head.uri.path()),
        None => (head.uri.path().as_bytes(), head.uri.query().map(str::as_bytes)),
    };
    let is_escape = |at: usize| path.get(at + 1..at + 3).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    if !memchr::memchr_iter(b'%', path).all(is_escape) {
        return Err(InvalidTarget::Escape);
    }
    // Letters, digits and `/-._~%!$&'()*+,;=:@[]`, written as ranges because every request is checked.
    let is_validly_escaped = path
        .iter()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'$'..=b';' | b'@'..=b'[' | b'!' | b'=' | b']' | b'_' | b'~'));
    if is_validly_escaped && sent.is_none() {
        return Ok(());
    }
    let mut target = if is_validly_escaped {
        String::from_utf8_lossy(path).into_owned()
    } else {
        percent_encode(&Cow::from(percent_decode(path)), ESCAPED_IN_PATH).to_string()
    };
    if let Some(query) = query {
        target.push('?');
        target.extend(percent_encode(query, REFUSED_IN_QUERY));
        head.extensions.insert(SentQuery(query.to_vec()));
    }
    let mut parts = head.uri.clone().into_parts();
    parts.path_and_query = Some(PathAndQuery::try_from(target).map_err(|_| InvalidTarget::TooLong)?);
    head.uri = Uri::from_parts(parts).map_err(|_| InvalidTarget::Escape)?;
    Ok(())
}

/// Splits the original target into path and query. It may begin with a scheme and a host, so the path is found by its
/// length, which is that of the masked path that hyper parsed.
fn split<'a>(sent: &'a [u8], masked_path: &str) -> (&'a [u8], Option<&'a [u8]>) {
    let (start, query) = memchr::memchr(b'?', sent).map_or((sent, None), |at| (&sent[..at], Some(&sent[at + 1..])));
    let path = if masked_path == "/" { b"/" } else { &start[start.len().saturating_sub(masked_path.len())..] };
    (path, query)
}

/// `target` as bytes, with the query in the form that the caller sent.
pub(crate) fn with_sent_query<'a>(target: Option<&'a PathAndQuery>, head: &Parts) -> Cow<'a, [u8]> {
    match (target, head.extensions.get()) {
        (Some(target), Some(SentQuery(query))) => [target.path().as_bytes(), b"?", query].concat().into(),
        (target, _) => target.map_or("/", PathAndQuery::as_str).as_bytes().into(),
    }
}
