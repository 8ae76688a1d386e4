//! Tracks where a caller's requests begin and end, in the bytes on their way to hyper. It does no I/O.
//!
//! hyper still does all the parsing, but it does not say how large a head was or whether a body has fully arrived. It
//! also refuses some request targets that Fission accepts. The scanner masks the bytes that hyper would refuse, none of
//! which affects framing, and keeps the original target.

use std::collections::VecDeque;

/// Replaces a byte that hyper would refuse. It is valid in a path and in a query, but not in a method or a host.
const PLACEHOLDER: u8 = b'{';
pub(super) const HTTP2_FIRST_LINE: &[u8] = b"PRI * HTTP/2.0";
const HTTP2_REST_OF_PREFACE: &[u8] = b"\r\nSM\r\n\r\n";
const FRAME_HEADER_BYTES: usize = 9;
const HEADERS_FRAME: u8 = 1;
const CONTINUATION_FRAME: u8 = 9;

/// What the scanner expects once it has skipped `Scanner::skip` bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Next {
    #[default]
    RequestLine,
    Header {
        length: u64,
        is_chunked: bool,
    },
    EndOfBody,
    ChunkSize,
    Trailer,
    Http2Frame,
    /// A WebSocket, or something that hyper is about to refuse.
    Unknown,
}

#[derive(Default)]
pub(super) struct Scanner {
    next: Next,
    skip: u64,
    /// The start of a line or of a frame's header, if a read ended within it.
    partial: Vec<u8>,
    head_bytes: usize,
    largest_head: usize,
    complete_requests: u64,
    taken_requests: u64,
    /// The originals of the targets that were masked, each with its request's number.
    targets: VecDeque<(u64, Vec<u8>)>,
}

pub(super) struct RequestLine {
    /// Counts a connection's requests from 0.
    pub number: u64,
    /// The original target, if it was masked.
    pub target: Option<Vec<u8>>,
}

impl Scanner {
    pub fn scan(&mut self, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            let used = match self.next {
                Next::Unknown => return,
                _ if self.skip > 0 => self.skip_bytes(bytes.len()),
                Next::Http2Frame => self.scan_frame_header(bytes),
                _ => self.scan_line(bytes),
            };
            bytes = &mut bytes[used..];
            self.largest_head = self.largest_head.max(self.head_bytes);
            if self.next == Next::EndOfBody && self.skip == 0 {
                self.complete_requests += 1;
                self.head_bytes = 0;
                self.next = Next::RequestLine;
            }
        }
    }

    /// Must be called once for each HTTP/1 request, in order.
    pub fn next_request(&mut self) -> RequestLine {
        let number = self.taken_requests;
        self.taken_requests += 1;
        let target = self.targets.pop_front_if(|(of, _)| *of == number).map(|(_, target)| target);
        RequestLine { number, target }
    }

    /// Whether the last byte of that request's body has been read from the socket.
    pub fn is_complete(&self, request: u64) -> bool {
        request < self.complete_requests
    }

    pub fn is_http2(&self) -> bool {
        self.next == Next::Http2Frame
    }

    /// The size of the largest head so far. A connection's buffers never shrink, so this bounds their memory.
    pub fn largest_head(&self) -> usize {
        self.largest_head
    }

    /// For a connection that has switched protocols, so that what follows is not HTTP.
    pub fn stop(&mut self) {
        self.next = Next::Unknown;
    }

    fn skip_bytes(&mut self, available: usize) -> usize {
        let count = usize::try_from(self.skip).unwrap_or(usize::MAX).min(available);
        self.skip -= count as u64;
        count
    }

    fn scan_frame_header(&mut self, bytes: &[u8]) -> usize {
        let count = bytes.len().min(FRAME_HEADER_BYTES - self.partial.len());
        self.partial.extend_from_slice(&bytes[..count]);
        if let [high, middle, low, kind, _, _, _, _, _] = self.partial[..] {
            let length = u32::from_be_bytes([0, high, middle, low]);
            match kind {
                HEADERS_FRAME => self.head_bytes = length as usize,
                CONTINUATION_FRAME => self.head_bytes += length as usize,
                _ => {}
            }
            self.skip = length.into();
            self.partial.clear();
        }
        count
    }

    fn scan_line(&mut self, bytes: &mut [u8]) -> usize {
        let end = memchr::memchr(b'\n', bytes);
        let count = end.map_or(bytes.len(), |end| end + 1);
        let piece = &mut bytes[..count];
        let is_request_line = self.next == Next::RequestLine;
        if self.next != Next::ChunkSize {
            self.head_bytes += count;
        }
        if end.is_none() {
            self.partial.extend_from_slice(piece);
        } else if self.partial.is_empty() {
            self.next = self.after_line(piece);
        } else {
            let mut line = std::mem::take(&mut self.partial);
            line.extend_from_slice(piece);
            self.next = self.after_line(&line);
        }
        if is_request_line {
            for byte in piece {
                *byte = if is_refused_by_uri(*byte) { PLACEHOLDER } else { *byte };
            }
        }
        count
    }

    fn after_line(&mut self, line: &[u8]) -> Next {
        let line = line.trim_ascii_end();
        match self.next {
            Next::RequestLine if line.is_empty() => Next::RequestLine,
            Next::RequestLine if line == HTTP2_FIRST_LINE => {
                self.skip = HTTP2_REST_OF_PREFACE.len() as u64;
                Next::Http2Frame
            }
            Next::RequestLine => {
                // The loop has no early exit, so that the compiler can vectorize it.
                if line.iter().fold(false, |found, &byte| found | is_refused_by_uri(byte)) {
                    let target = line.split(|&byte| byte == b' ').nth(1).unwrap_or_default();
                    self.targets.push_back((self.complete_requests, target.to_vec()));
                }
                Next::Header { length: 0, is_chunked: false }
            }
            Next::Header { is_chunked: true, .. } if line.is_empty() => Next::ChunkSize,
            Next::Header { length, .. } if line.is_empty() => {
                self.skip = length;
                Next::EndOfBody
            }
            Next::Header { length, is_chunked } => match value_of("content-length:", line) {
                Some(digits) => number(digits, 10).map_or(Next::Unknown, |length| Next::Header { length, is_chunked }),
                // hyper refuses any request whose last coding is not `chunked`.
                None => {
                    Next::Header { length, is_chunked: is_chunked || value_of("transfer-encoding:", line).is_some() }
                }
            },
            Next::ChunkSize => match line.split(|&byte| byte == b';').next().and_then(|digits| number(digits, 16)) {
                Some(0) => Next::Trailer,
                Some(size) => {
                    self.skip = size.saturating_add(b"\r\n".len() as u64);
                    Next::ChunkSize
                }
                None => Next::Unknown,
            },
            Next::Trailer if line.is_empty() => Next::EndOfBody,
            other => other,
        }
    }
}

/// `http::Uri` accepts `#`, but would drop everything after it.
fn is_refused_by_uri(byte: u8) -> bool {
    matches!(byte, b'"' | b'<' | b'>' | b'`' | b'#' | 0x80..)
}

fn value_of<'a>(name: &str, line: &'a [u8]) -> Option<&'a [u8]> {
    let (start, value) = line.split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name.as_bytes()).then_some(value)
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits.trim_ascii()).ok()?, radix).ok()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;
    use crate::testing::fuzzing;

    const DECOY: &str = "GET /?\"a\" HTTP/1.1\r\n\r\n";

    /// What follows a request line. Each body looks like a request.
    fn rests() -> Vec<String> {
        let length = DECOY.len();
        vec![
            "If-Match: \"a\"\r\n\r\n".to_owned(),
            "Content-Length: 0\n\n".to_owned(),
            format!("content-LENGTH:\t0{length} \r\nA: <b>\r\n\r\n{DECOY}"),
            format!("Transfer-Encoding: chunked\r\n\r\n{length:X} ;a=\"b\"\r\n{DECOY}\r\n0\r\nA: \"b\"\r\n\r\n"),
            format!("Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n{length:x}\r\n{DECOY}\r\n0\r\n\r\n\r\n"),
        ]
    }

    proptest! {
        #![proptest_config(fuzzing(512))]

        #[test]
        fn only_targets_are_changed_however_the_bytes_are_cut(
            requests in vec(("/[a?\"<>`#é]{0,4}", select(rests())), 1..5),
            piece_bytes in prop_oneof![1..40_usize, Just(4096)],
        ) {
            let masked = |target: &str| target.replace(['"', '<', '>', '`', '#'], "{").replace('é', "{{");
            let text = |show: &dyn Fn(&str) -> String| -> String {
                requests.iter().map(|(target, rest)| format!("POST {} HTTP/1.1\r\n{rest}", show(target))).collect()
            };
            let mut bytes = text(&str::to_owned).into_bytes();
            let mut scanner = Scanner::default();
            for piece in bytes.chunks_mut(piece_bytes) {
                scanner.scan(piece);
            }
            prop_assert_eq!(String::from_utf8_lossy(&bytes), text(&masked));
            for (target, _) in &requests {
                let line = scanner.next_request();
                prop_assert!(scanner.is_complete(line.number));
                prop_assert_eq!(line.target, (masked(target) != *target).then(|| target.clone().into_bytes()));
            }
        }
    }

    #[test]
    fn an_http2_head_is_measured_over_its_frames_and_nothing_is_changed() {
        let frame = |kind, length: u8| [&[0, 0, length, kind, 0, 0, 0, 0, 1][..], &vec![b'"'; length.into()]].concat();
        let frames =
            [frame(HEADERS_FRAME, 90), frame(0, 250), frame(HEADERS_FRAME, 100), frame(CONTINUATION_FRAME, 50)];
        let sent = [HTTP2_FIRST_LINE, b"\r\n", HTTP2_REST_OF_PREFACE, &frames.concat()].concat();
        let mut bytes = sent.clone();
        let mut scanner = Scanner::default();
        for piece in bytes.chunks_mut(7) {
            scanner.scan(piece);
        }
        assert_eq!((scanner.largest_head(), bytes), (150, sent));
    }
}
