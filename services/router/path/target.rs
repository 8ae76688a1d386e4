//! Brings a request's target into the form that Go gives it: the path validly escaped, and the query untouched.

use std::borrow::Cow;

use http::{Uri, request::Parts, uri::PathAndQuery};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use super::ESCAPED;
use crate::router::validation::Invalid;

const REFUSED_IN_QUERY: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'#');

/// A query that `http::Uri` can hold only in percent-encoded form.
#[derive(Clone)]
struct SentQuery(Vec<u8>);

/// `sent` is the target as the caller sent it, if hyper was shown another.
pub(in crate::router) fn normalize(head: &mut Parts, sent: Option<&[u8]>) -> Result<(), Invalid> {
    let (path, query) = match sent {
        Some(sent) => split(sent, head.uri.path()),
        None => (head.uri.path().as_bytes(), head.uri.query().map(str::as_bytes)),
    };
    let is_escape = |at: usize| path.get(at + 1..at + 3).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    if !memchr::memchr_iter(b'%', path).all(is_escape) {
        return Err(Invalid::Escape);
    }
    let is_validly_escaped =
        path.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~%!$&'()*+,;=:@[]".contains(byte));
    if is_validly_escaped && sent.is_none() {
        return Ok(());
    }
    let mut target = if is_validly_escaped {
        String::from_utf8_lossy(path).into_owned()
    } else {
        percent_encode(&Cow::from(percent_decode(path)), ESCAPED).to_string()
    };
    if let Some(query) = query {
        target.push('?');
        target.extend(percent_encode(query, REFUSED_IN_QUERY));
        head.extensions.insert(SentQuery(query.to_vec()));
    }
    let mut parts = head.uri.clone().into_parts();
    parts.path_and_query = Some(PathAndQuery::try_from(target).map_err(|_| Invalid::TooLong)?);
    head.uri = Uri::from_parts(parts).map_err(|_| Invalid::Escape)?;
    Ok(())
}

/// `shown` is the path that hyper saw. It is as long as the one that was sent, which may follow a scheme and a host.
fn split<'a>(sent: &'a [u8], shown: &str) -> (&'a [u8], Option<&'a [u8]>) {
    let (start, query) = memchr::memchr(b'?', sent).map_or((sent, None), |at| (&sent[..at], Some(&sent[at + 1..])));
    let path = if shown == "/" { b"/" } else { &start[start.len().saturating_sub(shown.len())..] };
    (path, query)
}

/// The path of `target`, which has this request's query, and then that query as the caller sent it.
pub(in crate::router) fn with_sent_query<'a>(target: Option<&'a PathAndQuery>, head: &Parts) -> Cow<'a, [u8]> {
    match (target, head.extensions.get()) {
        (Some(target), Some(SentQuery(query))) => [target.path().as_bytes(), b"?", query].concat().into(),
        (target, _) => target.map_or("/", PathAndQuery::as_str).as_bytes().into(),
    }
}
