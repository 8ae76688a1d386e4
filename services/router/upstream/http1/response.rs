//! Parses the head of a pod's response, and works out how its body is framed.

use bytes::{Bytes, BytesMut};
use http::{
    HeaderMap, HeaderName, Method, Response, StatusCode,
    header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING},
    response::Parts,
};
use hyper::ext::ReasonPhrase;

use super::{
    Failure,
    fields::{MAX_HEADERS, Section, malformed, name_of, parser, value_of},
    framing::Framing,
};
use crate::router::message::headers;

pub(super) struct ResponseHead {
    /// Without its hop-by-hop headers.
    pub head: Parts,
    pub framing: Framing,
    pub keeps_alive: bool,
    /// Whether it answers a HEAD request, or has a status that allows no body.
    pub forbids_body: bool,
}

/// The next final head, or `None` until it has all come. `on_interim` is shown those before it, except `100 Continue`.
pub(super) fn take(
    section: &mut Section,
    unread: &mut BytesMut,
    method: &Method,
    spare: &mut HeaderMap,
    on_interim: impl Fn(&Parts),
) -> Result<Option<ResponseHead>, Failure> {
    while let Some(lines) = section.take(unread)? {
        // Some servers leave an empty line after the last body.
        if lines.len() <= 2 {
            continue;
        }
        let reply = parse(&lines, method, std::mem::take(spare))?;
        match reply.head.status.as_u16() {
            100 => {}
            102..200 => on_interim(&reply.head),
            _ => return Ok(Some(reply)),
        }
    }
    // A server that speaks another protocol may never send an empty line, so it is detected here.
    let may_be_http = unread.iter().zip(b"HTTP/1.").all(|(got, wanted)| got == wanted) || unread[..] == *b"\r";
    if may_be_http { Ok(None) } else { Err(Failure::Malformed("no HTTP/1 status line")) }
}

fn parse(lines: &Bytes, method: &Method, empty: HeaderMap) -> Result<ResponseHead, Failure> {
    let mut storage = [const { std::mem::MaybeUninit::uninit() }; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    let outcome = parser().parse_response_with_uninit_headers(&mut parsed, lines, &mut storage);
    let status = outcome.map_err(malformed).map(|_| parsed.code.and_then(|code| StatusCode::from_u16(code).ok()))?;

    let (mut head, ()) = Response::new(()).into_parts();
    head.status = status.ok_or(Failure::Malformed("an invalid status"))?;
    if let Some(reason) = parsed.reason.filter(|reason| Some(*reason) != head.status.canonical_reason())
        && let Ok(reason) = ReasonPhrase::try_from(reason.as_bytes())
    {
        head.extensions.insert(reason);
    }
    head.headers = empty;
    let mut hop = HopByHop::default();
    for header in parsed.headers.iter() {
        let Some(name) = name_of(header, lines)? else {
            // The header is dropped. It may have been meant to frame the body, so the connection is not reused.
            hop.closes = true;
            continue;
        };
        if hop.observe(&name, header.value) {
            head.headers.append(name, value_of(header, lines)?);
        }
    }
    let is_ambiguous = hop.length.is_some_and(|length| length.is_none() || hop.is_chunked.is_some());
    for name in hop.named.iter().chain(is_ambiguous.then_some(&CONTENT_LENGTH)) {
        head.headers.remove(name);
    }

    let is_http_11 = parsed.version == Some(1);
    let leaves_http =
        head.status == StatusCode::SWITCHING_PROTOCOLS || (method == Method::CONNECT && head.status.is_success());
    let has_no_body = leaves_http || method == Method::HEAD || matches!(head.status.as_u16(), 100..200 | 204 | 304);
    let framing = match (hop.is_chunked, hop.length) {
        _ if has_no_body => Framing::Ended,
        (Some(_), _) if !is_http_11 => return Err(Failure::Malformed("a Transfer-Encoding over HTTP/1.0")),
        (Some(true), _) => Framing::ChunkSize,
        (Some(false), _) | (None, None) => Framing::UntilClose,
        (None, Some(length)) => Framing::of_length(length.ok_or(Failure::Malformed("an invalid Content-Length"))?),
    };
    let is_last = hop.closes || leaves_http || is_ambiguous || framing == Framing::UntilClose;
    Ok(ResponseHead {
        head,
        framing,
        keeps_alive: (is_http_11 || hop.keeps_alive) && !is_last,
        forbids_body: has_no_body,
    })
}

/// What the hop-by-hop headers say about the framing and the connection.
#[derive(Default)]
struct HopByHop {
    /// `Some(None)` if it is no number, or not the same each time.
    length: Option<Option<u64>>,
    /// `None` without a `Transfer-Encoding`.
    is_chunked: Option<bool>,
    closes: bool,
    keeps_alive: bool,
    /// The headers that `Connection` lists, which are hop-by-hop too.
    named: Vec<HeaderName>,
}

impl HopByHop {
    /// Records a header, and returns whether it is passed on to the caller.
    fn observe(&mut self, name: &HeaderName, value: &[u8]) -> bool {
        match *name {
            CONTENT_LENGTH => {
                let is_first = self.length.is_none();
                for token in headers::split(value) {
                    let length = decimal(token);
                    self.length = Some(length.filter(|_| self.length.is_none_or(|earlier| earlier == length)));
                }
                // A list such as `5, 5` is not passed on, and the body then says how long it is.
                return is_first && !value.contains(&b',');
            }
            TRANSFER_ENCODING => {
                self.is_chunked = headers::split(value).last().map(|last| last.eq_ignore_ascii_case(b"chunked"));
            }
            CONNECTION => headers::split(value).for_each(|token| match token {
                _ if token.eq_ignore_ascii_case(b"keep-alive") => self.keeps_alive = true,
                _ if token.eq_ignore_ascii_case(b"close") => self.closes = true,
                _ => self.named.extend(HeaderName::from_bytes(token)),
            }),
            _ => {}
        }
        !headers::is_hop_by_hop(name)
    }
}

fn decimal(digits: &[u8]) -> Option<u64> {
    let shift = |number: u64, &digit: &u8| number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into());
    digits.iter().try_fold(0, shift).filter(|_| !digits.is_empty())
}
