//! Reads a duration as Go writes it, such as `1h30m`, `1.5s` or `-2ms`.

use jiff::SignedDuration;

/// Digits beyond these are worth less than a nanosecond.
const MAX_FRACTION_DIGITS: usize = 18;

/// Unlike `humantime`, it knows no days and no spaces, so what works here also passes Fission's validation.
pub(super) fn parse_go_duration(text: &str) -> Option<SignedDuration> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(SignedDuration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_i64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        total = total.checked_add(nanoseconds(number, unit)?)?;
        rest = tail;
        if rest.is_empty() {
            return Some(SignedDuration::from_nanos(sign * total));
        }
    }
}

fn nanoseconds(number: &str, unit: &str) -> Option<i64> {
    let unit: i128 = match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction = fraction.get(..MAX_FRACTION_DIGITS).unwrap_or(fraction);
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    (digits.checked_mul(unit)? / 10_i128.pow(fraction.len() as u32)).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_gos_forms_are_read() {
        for (text, millis) in [("0", 0), ("1h30m", 5_400_000), ("+.5s", 500), ("1.s2000µs", 1_002), ("-1.5m", -90_000)]
        {
            assert_eq!(parse_go_duration(text), Some(SignedDuration::from_millis(millis)), "{text}");
        }
        for text in ["", "-", "5", "1h5", "s", ".s", "1d", "1 h", "1h 5m", "1H", "1.2.3s", "1h-5m", "2562048h"] {
            assert_eq!(parse_go_duration(text), None, "{text}");
        }
    }
}
