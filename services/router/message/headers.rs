//! Reads, escapes and removes headers.

use std::borrow::Cow;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Uri,
    header::{
        AUTHORIZATION, CACHE_CONTROL, CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE,
        COOKIE, EXPECT, HOST, MAX_FORWARDS, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, SET_COOKIE, TE, TRAILER,
        TRANSFER_ENCODING, UPGRADE,
    },
};
use percent_encoding::percent_encode_byte;

pub(crate) const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub(crate) const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Makes any bytes a valid header value. Control characters, which could end the header, are percent-encoded.
#[inline]
pub(crate) fn escaped(value: &[u8]) -> Cow<'_, [u8]> {
    // The loop has no early exit, so that the compiler can vectorize it.
    if !value.iter().fold(false, |found, &byte| found | (byte.is_ascii_control() & (byte != b'\t'))) {
        return value.into();
    }
    let escape = |&byte: &u8| if byte.is_ascii_control() { percent_encode_byte(byte).into() } else { vec![byte] };
    value.iter().flat_map(escape).collect()
}

pub(crate) fn text(text: &str) -> HeaderValue {
    HeaderValue::from_str(text).unwrap_or_else(|_| value(escaped(text.as_bytes()).into_owned()))
}

/// For bytes that are known to be a valid value.
pub(crate) fn value(bytes: Vec<u8>) -> HeaderValue {
    HeaderValue::from_maybe_shared(Bytes::from(bytes)).unwrap_or(HeaderValue::from_static(""))
}

/// Like `HeaderMap::get`, but compares names. Among a request's few headers that is quicker than hashing a long name.
pub(crate) fn get<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a HeaderValue> {
    headers.keys().any(|key| key == name).then(|| headers.get(name))?
}

/// Removes a header, and returns its first value.
pub(crate) fn take(headers: &mut HeaderMap, name: &HeaderName) -> Option<HeaderValue> {
    get(headers, name)?;
    headers.remove(name)
}

/// HTTP/2 and absolute targets carry the host in the URI.
pub(crate) fn host<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> Option<&'a [u8]> {
    uri.authority().map(|authority| authority.as_str().as_bytes()).or_else(|| Some(headers.get(HOST)?.as_bytes()))
}

fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers.get_all(name).into_iter().flat_map(|value| split(value.as_bytes()))
}

/// The items of a list such as `a, b`.
pub(crate) fn split(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// The header names that a `Connection` or a `Trailer` header lists.
pub(crate) fn names_in<'a>(headers: &'a HeaderMap, list: &HeaderName) -> impl Iterator<Item = HeaderName> + use<'a> {
    let names = tokens(headers, list).filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"));
    names.filter_map(|token| HeaderName::from_bytes(token).ok())
}

pub(crate) fn has_token(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

/// No other upgrade is passed on. An `h2c` tunnel, for one, would carry requests that the router never sees.
pub(crate) fn is_websocket(headers: &HeaderMap) -> bool {
    has_token(headers, &UPGRADE, "websocket") && has_token(headers, &CONNECTION, "upgrade")
}

pub(crate) fn mark_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

pub(crate) fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(*name, CONNECTION | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION | TE | TRANSFER_ENCODING | UPGRADE)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// Whether only the router may set this header. CGI-style runtimes read `_`, and some read any punctuation, as `-`, so
/// a caller could forge the header under any of those spellings.
fn is_reserved(name: &HeaderName) -> bool {
    let starts_with = |prefix: &str| {
        let same = |(ours, theirs): (u8, u8)| ours == theirs || (ours == b'-' && !theirs.is_ascii_alphanumeric());
        name.as_str().len() >= prefix.len() && prefix.bytes().zip(name.as_str().bytes()).all(same)
    };
    ["x-fission-function-", "x-fission-params-", "x-fission-full-url"].into_iter().any(starts_with)
}

fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    let mut unwanted: Vec<_> = headers.keys().filter(|name| is_unwanted(name)).cloned().collect();
    if unwanted.contains(&CONNECTION) {
        unwanted.extend(names_in(headers, &CONNECTION).filter(|name| name != HOST));
    }
    for name in unwanted {
        headers.remove(name);
    }
}

/// Removes what belongs only in a head, since some runtimes merge a request's trailers into its headers.
pub(crate) fn sanitize_trailers(trailers: &mut HeaderMap) {
    let is_only_for_a_head = |name: &HeaderName| {
        matches!(*name, AUTHORIZATION | CACHE_CONTROL | HOST | MAX_FORWARDS | SET_COOKIE | TRAILER)
            || matches!(*name, CONTENT_ENCODING | CONTENT_LENGTH | CONTENT_RANGE | CONTENT_TYPE)
    };
    remove_where(trailers, |name| is_reserved(name) || is_hop_by_hop(name) || is_only_for_a_head(name));
}

pub(crate) fn sanitize_response(headers: &mut HeaderMap) {
    remove_where(headers, is_hop_by_hop);
}

/// Removes the headers that must not reach a pod or another router.
pub(crate) fn sanitize_request(headers: &mut HeaderMap) {
    let takes_trailers = has_token(headers, &TE, "trailers");
    // The router answers `Expect` itself, once it has a pod to send the body to.
    remove_where(headers, |name| is_hop_by_hop(name) || is_reserved(name) || name == EXPECT);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
}

/// Removes `X-Forwarded-For`, and returns it with `peer` appended.
pub(crate) fn take_forwarded_for<'a>(headers: &mut HeaderMap, peer: &'a HeaderValue) -> Cow<'a, HeaderValue> {
    if get(headers, &FORWARDED_FOR).is_none() {
        return Cow::Borrowed(peer);
    }
    let chain = joined(headers.get_all(FORWARDED_FOR).iter().chain([peer]), ", ");
    headers.remove(FORWARDED_FOR);
    Cow::Owned(chain)
}

/// HTTP/2 may split cookies over several headers, and HTTP/1.1 may not.
pub(crate) fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        headers.insert(COOKIE, joined(headers.get_all(COOKIE), "; "));
    }
}

pub(crate) fn joined<'a>(values: impl IntoIterator<Item = &'a HeaderValue>, separator: &str) -> HeaderValue {
    value(values.into_iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(separator.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(text("é\r\nX-Admin: 1").as_bytes(), "é%0D%0AX-Admin: 1".as_bytes());
    }

    #[test]
    fn a_caller_cannot_hide_the_host_that_it_was_routed_by() {
        let mut headers = HeaderMap::from_iter([(CONNECTION, text("host")), (HOST, text("shop.test"))]);
        sanitize_request(&mut headers);
        assert_eq!(host(&Uri::default(), &headers), Some(&b"shop.test"[..]));
    }

    #[test]
    fn no_spelling_of_our_headers_gets_through() {
        let forged = ["x-fission-params-id", "x_fission_function_name", "x-fission_full-url"];
        let names = forged.into_iter().chain(["x-fission-other"]).map(HeaderName::from_static);
        let mut headers: HeaderMap = names.map(|name| (name, text("forged"))).collect();
        sanitize_request(&mut headers);
        let left: Vec<_> = headers.iter().filter(|(_, value)| *value == "forged").map(|(name, _)| name).collect();
        assert_eq!(left, ["x-fission-other"]);
    }
}
