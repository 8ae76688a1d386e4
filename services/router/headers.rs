//! The headers that the router adds and removes.

use std::{net::IpAddr, sync::Arc};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Uri,
    header::{
        CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, FORWARDED, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
        TRANSFER_ENCODING, UPGRADE,
    },
};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode_byte, utf8_percent_encode};

use crate::contract::FunctionRoute;

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-fission-request-id");
const FULL_URL: HeaderName = HeaderName::from_static("x-fission-full-url");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const MAX_REQUEST_ID_BYTES: usize = 192;
/// Room for all that is added, so that the map grows once.
const ADDED: usize = 10;
const UNQUOTABLE: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

/// A function as it is named to its own pods.
pub(super) struct Identity {
    pub route: Arc<FunctionRoute>,
    values: [HeaderValue; 4],
}

impl Identity {
    const NAMES: [HeaderName; 4] = [
        HeaderName::from_static("x-fission-function-uid"),
        HeaderName::from_static("x-fission-function-name"),
        HeaderName::from_static("x-fission-function-namespace"),
        HeaderName::from_static("x-fission-function-resourceversion"),
    ];

    pub fn of(route: Arc<FunctionRoute>) -> Arc<Self> {
        let meta = &route.meta;
        let values =
            [meta.uid().as_str(), meta.name().as_str(), meta.namespace().as_str(), meta.resource_version().as_str()];
        Arc::new(Self { values: values.map(text), route })
    }

    pub fn stamp(&self, headers: &mut HeaderMap) {
        for (name, value) in Self::NAMES.into_iter().zip(&self.values) {
            headers.insert(name, value.clone());
        }
    }
}

/// Any text as a header's value. Control characters, which could end the header, are percent-encoded.
pub(super) fn text(text: &str) -> HeaderValue {
    HeaderValue::from_str(text).unwrap_or_else(|_| {
        let escape = |byte: u8| if byte.is_ascii_control() { percent_encode_byte(byte).into() } else { vec![byte] };
        value(text.bytes().flat_map(escape).collect())
    })
}

/// For bytes that are put together from valid values.
fn value(bytes: Vec<u8>) -> HeaderValue {
    HeaderValue::from_maybe_shared(Bytes::from(bytes)).unwrap_or(HeaderValue::from_static(""))
}

pub(super) fn address(peer: IpAddr) -> HeaderValue {
    text(&peer.to_canonical().to_string())
}

/// The caller's, if it is usable.
pub(super) fn request_id(headers: &HeaderMap) -> HeaderValue {
    let is_usable = |id: &&HeaderValue| {
        (1..=MAX_REQUEST_ID_BYTES).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
    };
    headers.get(REQUEST_ID).filter(is_usable).cloned().unwrap_or_else(|| {
        let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
        text(id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()))
    })
}

/// HTTP/2 and absolute targets carry the host in the URI.
pub(super) fn host(uri: &Uri, headers: &HeaderMap) -> Option<HeaderValue> {
    uri.authority().map(|authority| text(authority.as_str())).or_else(|| headers.get(HOST).cloned())
}

fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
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

fn is_hop_by_hop(name: &HeaderName) -> bool {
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
    let named = tokens(headers, &CONNECTION).filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"));
    let named = named.filter_map(|token| HeaderName::from_bytes(token).ok());
    let unwanted: Vec<_> = headers.keys().filter(|name| is_unwanted(name)).cloned().chain(named).collect();
    for name in unwanted {
        headers.remove(name);
    }
}

/// Some runtimes add a request's trailers to its headers.
pub(super) fn prepare_trailers(trailers: &mut HeaderMap) {
    remove_where(trailers, is_ours);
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

/// For another router, which sets the rest itself.
pub(super) fn prepare_relay(headers: &mut HeaderMap, peer: &HeaderValue) {
    let takes_trailers = has_token(headers, &TE, "trailers");
    // The router answers `Expect` itself, once it has a pod to send the body to.
    remove_where(headers, |name| is_hop_by_hop(name) || is_ours(name) || name == EXPECT);
    headers.reserve(ADDED);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    // HTTP/2 may split cookies, and HTTP/1.1 may not.
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        headers.insert(COOKIE, joined(headers.get_all(COOKIE), "; "));
    }
    let is_relayed = headers.contains_key(FORWARDED_FOR);
    let chain =
        if is_relayed { joined(headers.get_all(FORWARDED_FOR).iter().chain([peer]), ", ") } else { peer.clone() };
    headers.insert(FORWARDED_FOR, chain);
}

/// All but what depends on the route and the pod.
pub(super) fn prepare_request(headers: &mut HeaderMap, uri: &Uri, host: Option<HeaderValue>, peer: &HeaderValue) {
    prepare_relay(headers, peer);
    headers.insert(FULL_URL, text(uri.path_and_query().map_or("/", |target| target.as_str())));
    if let Some(host) = host.filter(|_| !headers.contains_key(FORWARDED) && !headers.contains_key(FORWARDED_HOST)) {
        headers.insert(FORWARDED, forwarded(host.as_bytes()));
        headers.insert(FORWARDED_HOST, host);
    }
}

fn joined<'a>(values: impl IntoIterator<Item = &'a HeaderValue>, separator: &str) -> HeaderValue {
    value(values.into_iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(separator.as_bytes()))
}

/// Fission never quotes. An ordinary host is left as it writes it, and any other cannot add a field.
fn forwarded(host: &[u8]) -> HeaderValue {
    if host.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(byte)) {
        return value([b"host=", host, b";"].concat());
    }
    text(&format!("host=\"{}\";", utf8_percent_encode(&String::from_utf8_lossy(host), UNQUOTABLE)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(text("é\r\nX-Admin: 1").as_bytes(), "é%0D%0AX-Admin: 1".as_bytes());
        assert_eq!(forwarded(b"[::1]:80"), "host=\"[::1]:80\";");
        assert_eq!(forwarded(b"a\";proto=https"), "host=\"a%22;proto=https\";");
    }

    #[test]
    fn no_spelling_of_our_headers_gets_through() {
        let forged = ["x-fission-params-id", "x_fission_function_name", "x-fission_full-url"];
        let names = forged.into_iter().chain(["x-fission-other"]).map(HeaderName::from_static);
        let mut headers: HeaderMap = names.map(|name| (name, text("forged"))).collect();
        prepare_request(&mut headers, &Uri::default(), None, &text("peer"));
        let left: Vec<_> = headers.iter().filter(|(_, value)| *value == "forged").map(|(name, _)| name).collect();
        assert_eq!(left, ["x-fission-other"]);
    }
}
