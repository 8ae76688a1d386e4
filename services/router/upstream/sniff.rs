//! The `Content-Type` of a response that names none. Go's server guesses one, and Fission's callers rely on it.

use http::{
    HeaderMap, HeaderValue,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE},
};

const BYTES_LOOKED_AT: usize = 512;
const HTML_TAGS: &str = "!doctype html,html,head,script,iframe,h1,div,font,table,a,style,title,b,body,br,p,!--";
const SIGNATURES: [(&[u8], &str); 8] = [
    (b"%PDF-", "application/pdf"),
    (b"GIF87a", "image/gif"),
    (b"GIF89a", "image/gif"),
    (b"\x89PNG\r\n\x1a\n", "image/png"),
    (b"\xff\xd8\xff", "image/jpeg"),
    (b"PK\x03\x04", "application/zip"),
    (b"\x1f\x8b\x08", "application/x-gzip"),
    (b"\0asm", "application/wasm"),
];

/// The head of a response of unknown length never waits for the body.
pub(super) fn is_needed(headers: &HeaderMap) -> bool {
    !headers.contains_key(CONTENT_TYPE)
        && headers.contains_key(CONTENT_LENGTH)
        && !headers.contains_key(CONTENT_ENCODING)
}

pub(super) fn content_type(body: &[u8]) -> HeaderValue {
    let start = &body[..body.len().min(BYTES_LOOKED_AT)];
    let markup = start.trim_ascii_start().strip_prefix(b"<").unwrap_or_default();
    let opens = |tag: &str| match markup.split_at_checked(tag.len()) {
        Some((name, [b' ' | b'>', ..])) => name.eq_ignore_ascii_case(tag.as_bytes()),
        _ => false,
    };
    HeaderValue::from_static(if !markup.is_empty() && HTML_TAGS.split(',').any(opens) {
        "text/html; charset=utf-8"
    } else if markup.starts_with(b"?xml") {
        "text/xml; charset=utf-8"
    } else if let Some((_, name)) = SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)) {
        name
    } else if start.iter().any(|byte| matches!(byte, 0..=8 | 11 | 14..=26 | 28..=31)) {
        "application/octet-stream"
    } else {
        "text/plain; charset=utf-8"
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_bytes_decide() {
        for (body, expected) in [
            (&b"\n <!DOCTYPE HTML>"[..], "text/html; charset=utf-8"),
            (b"<pre>", "text/plain; charset=utf-8"),
            (b"<?xml ", "text/xml; charset=utf-8"),
            (b"\x89PNG\r\n\x1a\n", "image/png"),
            (b"a\0", "application/octet-stream"),
        ] {
            assert_eq!(content_type(body), expected);
        }
    }
}
