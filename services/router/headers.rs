//! The headers that the router adds and removes.

use std::{borrow::Cow, net::IpAddr, sync::Arc};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Uri,
    header::{
        AUTHORIZATION, CACHE_CONTROL, CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE,
        COOKIE, EXPECT, FORWARDED, HOST, MAX_FORWARDS, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, SET_COOKIE, TE,
        TRAILER, TRANSFER_ENCODING, UPGRADE,
    },
    request::Parts,
};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode_byte, utf8_percent_encode};

use super::{http1::Head, path};
use crate::contract::FunctionRoute;

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-fission-request-id");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const MAX_REQUEST_ID_BYTES: usize = 192;
const UNQUOTABLE: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

/// A function as it is named to its own pods.
pub(super) struct Identity {
    pub route: Arc<FunctionRoute>,
    pub lines: Head,
}

impl Identity {
    pub fn of(route: Arc<FunctionRoute>) -> Arc<Self> {
        let meta = &route.meta;
        let mut lines = Head::default();
        lines.add_text("X-Fission-Function-Uid", meta.uid().as_str());
        lines.add_text("X-Fission-Function-Name", meta.name().as_str());
        lines.add_text("X-Fission-Function-Namespace", meta.namespace().as_str());
        lines.add_text("X-Fission-Function-Resourceversion", meta.resource_version().as_str());
        Arc::new(Self { route, lines })
    }
}

/// Any bytes as a header's value. Control characters, which could end the header, are percent-encoded.
#[inline]
pub(super) fn escaped(value: &[u8]) -> Cow<'_, [u8]> {
    // Without an early exit, so that many bytes are checked at a time.
    if !value.iter().fold(false, |found, &byte| found | (byte.is_ascii_control() & (byte != b'\t'))) {
        return value.into();
    }
    let escape = |&byte: &u8| if byte.is_ascii_control() { percent_encode_byte(byte).into() } else { vec![byte] };
    value.iter().flat_map(escape).collect()
}

pub(super) fn text(text: &str) -> HeaderValue {
    HeaderValue::from_str(text).unwrap_or_else(|_| value(escaped(text.as_bytes()).into_owned()))
}

/// For bytes that are put together from valid values.
pub(super) fn value(bytes: Vec<u8>) -> HeaderValue {
    HeaderValue::from_maybe_shared(Bytes::from(bytes)).unwrap_or(HeaderValue::from_static(""))
}

pub(super) fn address(peer: IpAddr) -> HeaderValue {
    text(&peer.to_canonical().to_string())
}

/// Among a request's few headers, comparing names is quicker than hashing a long one.
pub(super) fn has(headers: &HeaderMap, name: &HeaderName) -> bool {
    headers.keys().any(|key| key == name)
}

/// Removes a header, and returns its first value.
pub(super) fn take(headers: &mut HeaderMap, name: &HeaderName) -> Option<HeaderValue> {
    has(headers, name).then(|| headers.remove(name))?
}

/// The caller's, if it is usable.
pub(super) fn request_id(given: Option<HeaderValue>) -> HeaderValue {
    let is_usable = |id: &HeaderValue| {
        (1..=MAX_REQUEST_ID_BYTES).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
    };
    given.filter(is_usable).unwrap_or_else(|| {
        let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
        text(id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()))
    })
}

/// HTTP/2 and absolute targets carry the host in the URI.
pub(super) fn host<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> Option<&'a [u8]> {
    uri.authority().map(|authority| authority.as_str().as_bytes()).or_else(|| Some(headers.get(HOST)?.as_bytes()))
}

fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers.get_all(name).into_iter().flat_map(|value| split(value.as_bytes()))
}

/// The items of a list such as `a, b`.
pub(super) fn split(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// The headers that a `Connection` or a `Trailer` names.
pub(super) fn names_in<'a>(headers: &'a HeaderMap, list: &HeaderName) -> impl Iterator<Item = HeaderName> + use<'a> {
    let names = tokens(headers, list).filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"));
    names.filter_map(|token| HeaderName::from_bytes(token).ok())
}

pub(super) fn has_token(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

/// Only a WebSocket is passed on: a tunnel of `h2c` would carry requests that the router never sees.
pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    has_token(headers, &UPGRADE, "websocket") && has_token(headers, &CONNECTION, "upgrade")
}

pub(super) fn mark_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

pub(super) fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(*name, CONNECTION | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION | TE | TRANSFER_ENCODING | UPGRADE)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// CGI-style runtimes read `_`, and some `.` and other marks, as `-`, so any such spelling could pass for the router's word.
fn is_ours(name: &HeaderName) -> bool {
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

/// Some runtimes add a request's trailers to its headers.
pub(super) fn prepare_trailers(trailers: &mut HeaderMap) {
    let is_only_for_a_head = |name: &HeaderName| {
        matches!(*name, AUTHORIZATION | CACHE_CONTROL | HOST | MAX_FORWARDS | SET_COOKIE | TRAILER)
            || matches!(*name, CONTENT_ENCODING | CONTENT_LENGTH | CONTENT_RANGE | CONTENT_TYPE)
    };
    remove_where(trailers, |name| is_ours(name) || is_hop_by_hop(name) || is_only_for_a_head(name));
}

pub(super) fn prepare_response(headers: &mut HeaderMap) {
    remove_where(headers, is_hop_by_hop);
}

/// hyper would take a GET of unknown length to have no body.
pub(super) fn frame_upload(headers: &mut HeaderMap, body: &impl http_body::Body) {
    if !body.is_end_stream() && !headers.contains_key(CONTENT_LENGTH) {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}

/// Leaves what may go on to a pod or to another router, and takes out what `X-Forwarded-For` is to be.
fn prepare<'a>(headers: &mut HeaderMap, peer: &'a HeaderValue) -> Cow<'a, HeaderValue> {
    let takes_trailers = has_token(headers, &TE, "trailers");
    // The router answers `Expect` itself, once it has a pod to send the body to.
    remove_where(headers, |name| is_hop_by_hop(name) || is_ours(name) || name == EXPECT);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if !has(headers, &FORWARDED_FOR) {
        return Cow::Borrowed(peer);
    }
    let chain = joined(headers.get_all(FORWARDED_FOR).iter().chain([peer]), ", ");
    headers.remove(FORWARDED_FOR);
    Cow::Owned(chain)
}

/// HTTP/2 may split cookies, and HTTP/1.1 may not.
pub(super) fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        headers.insert(COOKIE, joined(headers.get_all(COOKIE), "; "));
    }
}

/// For another router, which sets the rest itself.
pub(super) fn prepare_relay(headers: &mut HeaderMap, peer: &HeaderValue) {
    let chain = prepare(headers, peer);
    headers.insert(FORWARDED_FOR, chain.into_owned());
}

/// For a pod, which `head` tells how the request came.
pub(super) fn prepare_request(request: &mut Parts, peer: &HeaderValue, head: &mut Head) {
    head.add_text("X-Fission-Full-Url", path::with_sent_query(request.uri.path_and_query(), request));
    let Parts { headers, uri, .. } = request;
    head.add("X-Forwarded-For", &prepare(headers, peer));
    if !has(headers, &FORWARDED) && !has(headers, &FORWARDED_HOST) {
        let host = host(uri, headers).unwrap_or_default();
        head.add_text("Forwarded", forwarded(host));
        head.add_text("X-Forwarded-Host", host);
    }
}

fn joined<'a>(values: impl IntoIterator<Item = &'a HeaderValue>, separator: &str) -> HeaderValue {
    value(values.into_iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(separator.as_bytes()))
}

/// Fission never quotes. An ordinary host is left as it writes it, and any other cannot add a field.
fn forwarded(host: &[u8]) -> Vec<u8> {
    if host.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(byte)) {
        return [b"host=", host, b";"].concat();
    }
    format!("host=\"{}\";", utf8_percent_encode(&String::from_utf8_lossy(host), UNQUOTABLE)).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(text("é\r\nX-Admin: 1").as_bytes(), "é%0D%0AX-Admin: 1".as_bytes());
        assert_eq!(forwarded(b"[::1]:80"), b"host=\"[::1]:80\";");
        assert_eq!(forwarded(b"a\";proto=https"), b"host=\"a%22;proto=https\";");
    }

    #[test]
    fn a_caller_cannot_hide_the_host_that_it_was_routed_by() {
        let mut headers = HeaderMap::from_iter([(CONNECTION, text("host")), (HOST, text("shop.test"))]);
        prepare_relay(&mut headers, &text("peer"));
        assert_eq!(host(&Uri::default(), &headers), Some(&b"shop.test"[..]));
    }

    #[test]
    fn no_spelling_of_our_headers_gets_through() {
        let forged = ["x-fission-params-id", "x_fission_function_name", "x-fission_full-url"];
        let names = forged.into_iter().chain(["x-fission-other"]).map(HeaderName::from_static);
        let mut headers: HeaderMap = names.map(|name| (name, text("forged"))).collect();
        prepare_relay(&mut headers, &text("peer"));
        let left: Vec<_> = headers.iter().filter(|(_, value)| *value == "forged").map(|(name, _)| name).collect();
        assert_eq!(left, ["x-fission-other"]);
    }
}
