//! Reads a section of header fields, which is a response's head or its trailers.

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::Failure;

pub(super) const MAX_HEADERS: usize = 100;
const MAX_SECTION_BYTES: usize = 512 << 10;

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

/// As lenient as Go's client.
pub(super) fn parser() -> httparse::ParserConfig {
    let mut parser = httparse::ParserConfig::default();
    parser.allow_spaces_after_header_name_in_responses(true).allow_obsolete_multiline_headers_in_responses(true);
    parser
}

pub(super) fn trailers(lines: &Bytes) -> Result<HeaderMap, Failure> {
    let mut trailers = HeaderMap::new();
    if lines.len() <= 2 {
        return Ok(trailers);
    }
    // httparse can be lenient only with a whole response.
    let lines = Bytes::from([b"HTTP/1.1 200\r\n", &lines[..]].concat());
    let mut storage = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut storage);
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
pub(super) fn name_of(header: &httparse::Header<'_>, lines: &[u8]) -> Result<Option<HeaderName>, Failure> {
    let end = header.name.as_bytes().as_ptr_range().end.addr() - lines.as_ptr().addr();
    let name =
        HeaderName::from_bytes(header.name.as_bytes()).map_err(|_| Failure::Malformed("an invalid header name"))?;
    Ok((lines.get(end) == Some(&b':')).then_some(name))
}

pub(super) fn value_of(header: &httparse::Header<'_>, lines: &Bytes) -> Result<HeaderValue, Failure> {
    let unfolded = || header.value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect::<Vec<_>>().join(&b' ');
    HeaderValue::from_maybe_shared(lines.slice_ref(header.value))
        .or_else(|_| HeaderValue::try_from(unfolded()))
        .map_err(|_| Failure::Malformed("an invalid header"))
}

pub(super) fn malformed(error: httparse::Error) -> Failure {
    Failure::Malformed(match error {
        httparse::Error::TooManyHeaders => "more than 100 headers",
        httparse::Error::Status | httparse::Error::Version => "no HTTP/1 status line",
        _ => "an invalid header",
    })
}
