//! W3C's `traceparent`, as a value that costs no allocation. The SDK's propagator makes several for each request.

use http::{HeaderName, HeaderValue};

use super::{TRACING, settings::Sampler};
use crate::contract::TraceId;

pub(crate) const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TEMPLATE: [u8; 55] = *b"00-00000000000000000000000000000000-0000000000000000-00";

/// Names one span of one trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Context {
    pub(super) trace: [u8; 16],
    pub(super) span: [u8; 8],
    pub is_sampled: bool,
}

impl Context {
    pub fn parse(header: &[u8]) -> Option<Self> {
        let (known, rest) = header.split_at_checked(TEMPLATE.len())?;
        let fits =
            |(&byte, model)| if model == b'-' { byte == b'-' } else { matches!(byte, b'0'..=b'9' | b'a'..=b'f') };
        // Later versions may add fields.
        let ends_well = rest.is_empty() || (rest.starts_with(b"-") && !known.starts_with(b"00"));
        if !known.iter().zip(TEMPLATE).all(fits) || !ends_well || known.starts_with(b"ff") {
            return None;
        }
        let mut trace = [0; 16];
        let mut span = [0; 8];
        let mut flags = [0];
        hex::decode_to_slice(&known[3..35], &mut trace).ok()?;
        hex::decode_to_slice(&known[36..52], &mut span).ok()?;
        hex::decode_to_slice(&known[53..], &mut flags).ok()?;
        (trace != [0; 16] && span != [0; 8]).then_some(Self { trace, span, is_sampled: flags[0] & 1 == 1 })
    }

    /// The context of a service's first span, with the sampler's verdict.
    pub fn entering(caller: Option<Self>) -> Self {
        let trace = caller.map_or_else(|| fastrand::u128(1..).to_be_bytes(), |caller| caller.trace);
        let sampler = TRACING.get().map_or(Sampler::DEFAULT, |tracing| tracing.sampler);
        Self { trace, span: span_id(), is_sampled: sampler.samples(trace, caller.map(|caller| caller.is_sampled)) }
    }

    pub(super) fn child(self) -> Self {
        Self { span: span_id(), ..self }
    }

    pub fn trace_id(self) -> TraceId {
        TraceId(self.trace)
    }

    pub fn header(self) -> HeaderValue {
        HeaderValue::from_bytes(&self.text()).unwrap_or(HeaderValue::from_static(""))
    }

    pub fn text(self) -> [u8; TEMPLATE.len()] {
        let mut text = TEMPLATE;
        // The lengths fit.
        let _ = hex::encode_to_slice(self.trace, &mut text[3..35]);
        let _ = hex::encode_to_slice(self.span, &mut text[36..52]);
        text[54] += u8::from(self.is_sampled);
        text
    }
}

fn span_id() -> [u8; 8] {
    fastrand::u64(1..).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-0123456789abcdef0123456789abcdef-1122334455667788-01";

    #[test]
    fn a_header_survives_and_a_later_version_is_read() {
        assert_eq!(Context::parse(GOOD.as_bytes()).unwrap().header(), GOOD);
        assert_eq!(Context::parse(format!("01{}-more", &GOOD[2..]).as_bytes()).unwrap().header(), GOOD);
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
            assert_eq!(Context::parse(bad.as_bytes()), None, "{bad}");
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
        let sampled = u8::from_str_radix(flags, 16).ok()? & 1;
        (has_ids && version != "ff" && (version != "00" || more.is_empty()))
            .then(|| format!("00-{trace}-{span}-0{sampled}"))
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
            let parsed = Context::parse(header.as_bytes()).map(|it| it.header().to_str().unwrap().to_owned());
            prop_assert_eq!(parsed, by_the_grammar(&header));
        }
    }
}
