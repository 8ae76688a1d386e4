//! Finds the pieces of a response's body, and its end. It does no I/O.

use bytes::{Buf, Bytes, BytesMut};
use http_body::Frame;

use super::{
    Failure,
    fields::{self, Section},
};

/// With its extensions, which are ignored.
const MAX_SIZE_LINE_BYTES: usize = 16 << 10;
const BAD_CHUNK: Failure = Failure::Malformed("an invalid chunk");

/// What comes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    Bytes(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers(Section),
    Ended,
}

impl Framing {
    pub fn of_length(length: u64) -> Self {
        if length == 0 { Self::Ended } else { Self::Bytes(length) }
    }

    /// `None` if the body has ended, or more must be read.
    pub fn take(&mut self, unread: &mut BytesMut) -> Result<Option<Frame<Bytes>>, Failure> {
        while !unread.is_empty() {
            match self {
                Self::Ended => break,
                Self::UntilClose => return Ok(Some(Frame::data(unread.split().freeze()))),
                Self::Bytes(left) | Self::Chunk(left) => {
                    let piece = unread.split_to(usize::try_from(*left).unwrap_or(usize::MAX).min(unread.len()));
                    *left -= piece.len() as u64;
                    match self {
                        Self::Bytes(0) => *self = Self::Ended,
                        Self::Chunk(0) => *self = Self::ChunkEnd,
                        _ => {}
                    }
                    return Ok(Some(Frame::data(piece.freeze())));
                }
                Self::ChunkSize => {
                    let Some(size) = take_size(unread)? else { break };
                    *self = if size == 0 { Self::Trailers(Section::default()) } else { Self::Chunk(size) };
                }
                Self::ChunkEnd => match unread[..] {
                    [b'\r'] => break,
                    [b'\r', b'\n', ..] => {
                        unread.advance(2);
                        *self = Self::ChunkSize;
                    }
                    _ => return Err(BAD_CHUNK),
                },
                Self::Trailers(section) => {
                    let Some(lines) = section.take(unread)? else { break };
                    let trailers = fields::trailers(&lines)?;
                    *self = Self::Ended;
                    return Ok((!trailers.is_empty()).then(|| Frame::trailers(trailers)));
                }
            }
        }
        Ok(None)
    }
}

fn take_size(unread: &mut BytesMut) -> Result<Option<u64>, Failure> {
    let Some(end) = memchr::memchr(b'\n', &unread[..unread.len().min(MAX_SIZE_LINE_BYTES)]) else {
        return if unread.len() < MAX_SIZE_LINE_BYTES { Ok(None) } else { Err(BAD_CHUNK) };
    };
    match httparse::parse_chunk_size(&unread[..=end]) {
        // httparse reads a line without digits as 0.
        Ok(httparse::Status::Complete((_, size))) if unread[0].is_ascii_hexdigit() => {
            unread.advance(end + 1);
            Ok(Some(size))
        }
        _ => Err(BAD_CHUNK),
    }
}
