//! The head of a pod's reply.

use bytes::{Bytes, BytesMut};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode,
    header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING},
    response::Parts,
};
use hyper::ext::ReasonPhrase;

use super::{Failure, framing::Framing};
use crate::router::headers;

pub(super) const MAX_HEADERS: usize = 100;
const MAX_SECTION_BYTES: usize = 512 << 10;

pub(super) struct Reply {
    /// Without its hop-by-hop headers.
    pub head: Parts,
    pub framing: Framing,
    pub keeps_alive: bool,
    /// It answers HEAD, or its status is one that has no body.
    pub forbids_body: bool,
}

/// Finds the end of a head or of trailers. It looks at no byte twice, however slowly they come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Section {
    searched: usize,
}

impl Section {
    /// Takes the lines up to and with the first empty one, once they have all come.
    pub fn take(&mut self, unread: &mut BytesMut) -> Result<Option<Bytes>, Failure> {
        let ends_empty_line = |&at: &usize| matches!(unread[..at], [] | [b'\r'] | [.., b'\n'] | [.., b'\n', b'\r']);
        let end =
            memchr::memchr_iter(b'\n', &unread[self.searched..]).map(|at| self.searched + at).find(ends_empty_line);
        if end.unwrap_or(unread.len()) >= MAX_SECTION_BYTES {
            return Err(Failure::Malformed("more than 512 KiB of headers"));
        }
        self.searched = if end.is_some() { 0 } else { unread.len() };
        Ok(end.map(|end| unread.split_to(end + 1).freeze()))
    }
}

/// The next final head, or `None` until it has all come. `on_interim` is shown those before it, except `100 Continue`.
pub(super) fn take(
    section: &mut Section,
    unread: &mut BytesMut,
    method: &Method,
    spare: &mut HeaderMap,
    on_interim: impl Fn(&Parts),
) -> Result<Option<Reply>, Failure> {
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
    // Another protocol may never send an empty line.
    let may_be_http = unread.iter().zip(b"HTTP/1.").all(|(got, wanted)| got == wanted) || unread[..] == *b"\r";
    if may_be_http { Ok(None) } else { Err(Failure::Malformed("no HTTP/1 status line")) }
}

/// As lenient as Go's client.
fn parser() -> httparse::ParserConfig {
    let mut parser = httparse::ParserConfig::default();
    parser.allow_spaces_after_header_name_in_responses(true).allow_obsolete_multiline_headers_in_responses(true);
    parser
}

fn parse(lines: &Bytes, method: &Method, empty: HeaderMap) -> Result<Reply, Failure> {
    let mut room = [const { std::mem::MaybeUninit::uninit() }; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    let outcome = parser().parse_response_with_uninit_headers(&mut parsed, lines, &mut room);
    let status = outcome.map_err(malformed).map(|_| parsed.code.and_then(|code| StatusCode::from_u16(code).ok()))?;

    let (mut head, ()) = Response::new(()).into_parts();
    head.status = status.ok_or(Failure::Malformed("an invalid status"))?;
    if let Some(reason) = parsed.reason.filter(|reason| Some(*reason) != head.status.canonical_reason())
        && let Ok(reason) = ReasonPhrase::try_from(reason.as_bytes())
    {
        head.extensions.insert(reason);
    }
    head.headers = empty;
    let mut hop = Hop::default();
    for header in parsed.headers.iter() {
        let Some(name) = name_of(header, lines)? else {
            // The runtime may have meant it to say where the body ends.
            hop.closes = true;
            continue;
        };
        if hop.lets_pass(&name, header.value) {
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
    Ok(Reply { head, framing, keeps_alive: (is_http_11 || hop.keeps_alive) && !is_last, forbids_body: has_no_body })
}

/// What the headers say about this connection.
#[derive(Default)]
struct Hop {
    /// `Some(None)` if it is no number, or not the same each time.
    length: Option<Option<u64>>,
    /// `None` without a `Transfer-Encoding`.
    is_chunked: Option<bool>,
    closes: bool,
    keeps_alive: bool,
    named: Vec<HeaderName>,
}

impl Hop {
    fn lets_pass(&mut self, name: &HeaderName, value: &[u8]) -> bool {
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

pub(super) fn trailers(lines: &Bytes) -> Result<HeaderMap, Failure> {
    let mut trailers = HeaderMap::new();
    if lines.len() <= 2 {
        return Ok(trailers);
    }
    // httparse can be lenient only with a whole response.
    let lines = Bytes::from([b"HTTP/1.1 200\r\n", &lines[..]].concat());
    let mut room = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut room);
    if parser().parse_response(&mut parsed, &lines).map_err(malformed)?.is_partial() {
        return Err(Failure::Malformed("invalid trailers"));
    }
    for header in parsed.headers.iter() {
        if let Some(name) = name_of(header, &lines)? {
            trailers.append(name, value_of(header, &lines)?);
        }
    }
    Ok(trailers)
}

/// `None` if a space stands before the colon. Go drops such a header.
fn name_of(header: &httparse::Header<'_>, lines: &[u8]) -> Result<Option<HeaderName>, Failure> {
    let end = header.name.as_bytes().as_ptr_range().end.addr() - lines.as_ptr().addr();
    let name =
        HeaderName::from_bytes(header.name.as_bytes()).map_err(|_| Failure::Malformed("an invalid header name"))?;
    Ok((lines.get(end) == Some(&b':')).then_some(name))
}

fn value_of(header: &httparse::Header<'_>, lines: &Bytes) -> Result<HeaderValue, Failure> {
    let unfolded = || header.value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect::<Vec<_>>().join(&b' ');
    HeaderValue::from_maybe_shared(lines.slice_ref(header.value))
        .or_else(|_| HeaderValue::try_from(unfolded()))
        .map_err(|_| Failure::Malformed("an invalid header"))
}

fn malformed(error: httparse::Error) -> Failure {
    Failure::Malformed(match error {
        httparse::Error::TooManyHeaders => "more than 100 headers",
        httparse::Error::Status | httparse::Error::Version => "no HTTP/1 status line",
        _ => "an invalid header",
    })
}
