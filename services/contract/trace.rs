//! W3C Trace Context: a trace's id, and the `traceparent` header.

use std::fmt;

use http::{HeaderName, HeaderValue};

pub(crate) const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TEMPLATE: [u8; 55] = *b"00-00000000000000000000000000000000-0000000000000000-00";
const SAMPLED: u8 = 1;

/// A W3C trace id. It prints as 32 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TraceId(pub(crate) [u8; 16]);

impl TraceId {
    /// `None` for anything but a valid id: it only labels a row, so a bad one is no reason to refuse a call.
    pub(crate) fn from_hex(text: &str) -> Option<Self> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(text, &mut bytes).ok()?;
        (bytes != [0; 16]).then_some(Self(bytes))
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

/// The value of a `traceparent` header, which names one span of one trace.
///
/// Every request has one, and OpenTelemetry's own propagator would make several allocations for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TraceParent {
    pub trace_id: TraceId,
    pub span_id: [u8; 8],
    pub flags: u8,
}

impl TraceParent {
    /// The start of a new trace, not sampled.
    pub fn random() -> Self {
        Self {
            trace_id: TraceId(fastrand::u128(1..).to_be_bytes()),
            span_id: fastrand::u64(1..).to_be_bytes(),
            flags: 0,
        }
    }

    pub fn parse(header: &[u8]) -> Option<Self> {
        let (known, rest) = header.split_at_checked(TEMPLATE.len())?;
        let fits =
            |(&byte, model)| if model == b'-' { byte == b'-' } else { matches!(byte, b'0'..=b'9' | b'a'..=b'f') };
        // Later versions may add fields.
        let ends_well = rest.is_empty() || (rest.starts_with(b"-") && !known.starts_with(b"00"));
        if !known.iter().zip(TEMPLATE).all(fits) || !ends_well || known.starts_with(b"ff") {
            return None;
        }
        let trace_id = TraceId(hex::FromHex::from_hex(&known[3..35]).ok()?);
        let span_id = hex::FromHex::from_hex(&known[36..52]).ok()?;
        let [flags]: [u8; 1] = hex::FromHex::from_hex(&known[53..]).ok()?;
        (trace_id.0 != [0; 16] && span_id != [0; 8]).then_some(Self { trace_id, span_id, flags })
    }

    pub fn is_sampled(self) -> bool {
        self.flags & SAMPLED != 0
    }

    pub fn with_sampled(self, is_sampled: bool) -> Self {
        Self { flags: if is_sampled { self.flags | SAMPLED } else { self.flags & !SAMPLED }, ..self }
    }

    pub fn header(self) -> HeaderValue {
        HeaderValue::from_bytes(&self.text()).unwrap_or(HeaderValue::from_static(""))
    }

    pub fn text(self) -> [u8; TEMPLATE.len()] {
        let mut text = TEMPLATE;
        // These fail only if a length is wrong, and the lengths are fixed.
        let _ = hex::encode_to_slice(self.trace_id.0, &mut text[3..35]);
        let _ = hex::encode_to_slice(self.span_id, &mut text[36..52]);
        let _ = hex::encode_to_slice([self.flags], &mut text[53..]);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-0123456789abcdef0123456789abcdef-1122334455667788-01";

    #[test]
    fn a_header_survives_and_a_later_version_is_read() {
        assert_eq!(TraceParent::parse(GOOD.as_bytes()).unwrap().header(), GOOD);
        assert_eq!(TraceParent::parse(format!("01{}-more", &GOOD[2..]).as_bytes()).unwrap().header(), GOOD);
    }

    #[test]
    fn a_malformed_header_is_none() {
        let zeroed = |part: &str| GOOD.replace(part, &"0".repeat(part.len()));
        let no_trace = zeroed(&GOOD[3..35]);
        let no_span = zeroed(&GOOD[36..52]);
        let longer = format!("{GOOD}-more");
        let forbidden = format!("ff{}", &GOOD[2..]);
        for bad in
            ["", &GOOD[1..], &GOOD.to_uppercase(), &GOOD.replace('-', "_"), &longer, &forbidden, &no_trace, &no_span]
        {
            assert_eq!(TraceParent::parse(bad.as_bytes()), None, "{bad}");
        }
    }
}

#[cfg(test)]
mod fuzz {
    use std::sync::LazyLock;

    use proptest::prelude::*;
    use regex::Regex;

    use super::*;
    use crate::testing::fuzzing;

    static GRAMMAR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*|)$").unwrap());

    fn by_the_grammar(header: &str) -> Option<String> {
        let (_, [version, trace, span, flags, more]) = GRAMMAR.captures(header)?.extract();
        let has_ids = [trace, span].iter().all(|id| id.contains(|digit| digit != '0'));
        (has_ids && version != "ff" && (version != "00" || more.is_empty()))
            .then(|| format!("00-{trace}-{span}-{flags}"))
    }

    proptest! {
        #![proptest_config(fuzzing(1024))]

        #[test]
        fn parsing_agrees_with_the_grammar(
            mut header in "(00|01|ff)-(0{32}|[0-9a-f]{32}|[0-9a-f]{32})-(0{16}|[0-9a-f]{16}|[0-9a-f]{16})-[0-9a-f]{2}(-x|x)?",
            edit in proptest::option::of((0..55_usize, "[0aFgé -]{0,2}")),
        ) {
            if let Some((at, text)) = edit {
                header.replace_range(at..=at, &text);
            }
            let parsed = TraceParent::parse(header.as_bytes()).map(|it| it.header().to_str().unwrap().to_owned());
            prop_assert_eq!(parsed, by_the_grammar(&header));
        }
    }
}
