//! Writes the head of an HTTP/1 message, or its trailers, as bytes.

use http::{HeaderName, HeaderValue};

use super::headers;

/// Enough for the router's headers and an ordinary caller's.
const USUAL_BYTES: usize = 1024;

pub(crate) struct HeadBuffer(pub Vec<u8>);

impl HeadBuffer {
    /// Begins with a request line, a status line or the last chunk's size, given in pieces and without a line end.
    #[inline(always)]
    pub fn new(first_line: &[&[u8]]) -> Self {
        let mut bytes = Vec::with_capacity(USUAL_BYTES);
        for piece in first_line {
            bytes.extend_from_slice(piece);
        }
        bytes.extend_from_slice(b"\r\n");
        Self(bytes)
    }

    /// Adds a header with any bytes as its value. Control characters are escaped, so the value cannot end the line.
    pub fn add_escaped(&mut self, name: &'static str, value: impl AsRef<[u8]>) {
        self.add(name, headers::escaped(value.as_ref()));
    }

    /// Adds a header whose value is valid by its type, as a `HeaderValue` or a function's name is.
    #[inline(always)]
    pub fn add(&mut self, name: &'static str, value: impl AsRef<[u8]>) {
        self.0.extend_from_slice(name.as_bytes());
        self.end_line(value.as_ref());
    }

    /// Adds a header with its name in Title-Case. Fission's Go router sends them so, and some functions rely on it.
    pub fn copy(&mut self, name: &HeaderName, value: &HeaderValue) {
        let mut begins_word = true;
        self.0.extend(name.as_str().bytes().map(|byte| {
            if std::mem::replace(&mut begins_word, byte == b'-') { byte.to_ascii_uppercase() } else { byte }
        }));
        self.end_line(value.as_bytes());
    }

    /// Adds the empty line that ends a head.
    pub fn finish(&mut self) {
        self.0.extend_from_slice(b"\r\n");
    }

    /// Inlined, so that the constant pieces are copied without a call.
    #[inline(always)]
    fn end_line(&mut self, value: &[u8]) {
        debug_assert!(HeaderValue::from_bytes(value).is_ok());
        self.0.extend_from_slice(b": ");
        self.0.extend_from_slice(value);
        self.0.extend_from_slice(b"\r\n");
    }
}
