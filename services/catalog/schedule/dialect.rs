//! Rewrites a TimeTrigger's cron fields, so that croner reads them as Fission's library, robfig/cron 3.0.1, does.
//!
//! Left alone, croner would accept `L`, `W`, `#` and the weekday 7, refuse `?` in a time, run `1/2` on to a second
//! Sunday, and see a day field as unrestricted only if it begins with a bare `*`.

/// The lowest and the highest value of a field, and the names of its values from the lowest on.
struct Range(u64, u64, &'static [&'static str]);

const SECOND: Range = Range(0, 59, &[]);
const MINUTE: Range = Range(0, 59, &[]);
const HOUR: Range = Range(0, 23, &[]);
const DAY: Range = Range(1, 31, &[]);
const MONTH: Range =
    Range(1, 12, &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]);
const WEEKDAY: Range = Range(0, 6, &["sun", "mon", "tue", "wed", "thu", "fri", "sat"]);
const NICKNAMES: [&str; 7] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"];

/// Returns `None` for what Fission would refuse. croner checks the rest, such as the order of a range's ends.
pub(super) fn for_croner(text: &str) -> Option<String> {
    if NICKNAMES.contains(&text) {
        return Some(text.to_owned());
    }
    let mut fields = Vec::from_iter(text.split_whitespace());
    if fields.len() == 5 {
        fields.insert(0, "0");
    }
    let ranges = [SECOND, MINUTE, HOUR, DAY, MONTH, WEEKDAY];
    if fields.len() != ranges.len() {
        return None;
    }
    let mut fields: Vec<_> = ranges.iter().zip(fields).map(|(range, text)| range.field(text)).collect::<Option<_>>()?;
    // A wildcard is what makes a schedule run on through a repeated hour.
    for (field, Range(min, max, _)) in fields.iter_mut().zip([SECOND, MINUTE, HOUR]) {
        if *field == format!("{min}-{max}") {
            *field = "*".to_owned();
        }
    }
    Some(fields.join(" "))
}

impl Range {
    fn field(&self, text: &str) -> Option<String> {
        let items = text.split(',').filter(|item| !item.is_empty());
        let mut items: Vec<_> = items.map(|item| self.item(item)).collect::<Option<_>>()?;
        items.sort_by_key(|item| item != "*");
        (!items.is_empty()).then(|| items.join(","))
    }

    fn item(&self, text: &str) -> Option<String> {
        let Self(min, max, _) = *self;
        let (span, step) = match text.split_once('/') {
            Some((span, step)) => (span, Some(step.parse::<u64>().ok()?)),
            None => (text, None),
        };
        let (low, high) = match span.split_once('-') {
            _ if matches!(span, "*" | "?") && step.is_none_or(|step| step == 1) => return Some("*".to_owned()),
            _ if matches!(span, "*" | "?") => (min, max),
            Some((low, high)) => (self.value(low)?, self.value(high)?),
            None if step.is_some() => (self.value(span)?, max),
            None => return Some(self.value(span)?.to_string()),
        };
        Some(match step {
            None | Some(1) => format!("{low}-{high}"),
            Some(step) => format!("{low}-{high}/{}", step.min(max + 1)),
        })
    }

    fn value(&self, text: &str) -> Option<u64> {
        let Self(min, max, names) = *self;
        let named = (min..).zip(names).find(|(_, name)| name.eq_ignore_ascii_case(text));
        named.map(|(value, _)| value).or_else(|| text.parse().ok()).filter(|value| (min..=max).contains(value))
    }
}
