//! Shortens and escapes text for people to read.

use std::time::{Duration, SystemTime};

use crate::contract::Event;

const MAX_SUMMARY_CHARACTERS: usize = 100;

/// Whether this is a control character, a line separator, or a mark that changes the direction of text.
pub(crate) fn is_terminal_control(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Puts the text on one line, and escapes every character that could control a terminal.
pub(crate) fn sanitize(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        match character {
            '\t' | '\n' => line.push(' '),
            _ if is_terminal_control(character) => line.extend(character.escape_default()),
            _ => line.push(character),
        }
    }
    line
}

/// Escapes whatever could move a terminal's cursor or forge a log line.
pub(crate) fn printable(line: &str) -> String {
    let mut text = String::with_capacity(line.len());
    for character in line.chars() {
        if character.is_control() && character != '\t' {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}

/// Picks the message out of a stack trace: the last line that names an exception, or else that is not indented.
pub(crate) fn summary(error: &str) -> String {
    let mut lines = error.lines().filter(|line| line.starts_with(char::is_alphabetic));
    let names_exception = |line: &&str| line.split(' ').next().is_some_and(|word| word.ends_with("Error:"));
    let line = lines.clone().rfind(names_exception).or_else(|| lines.next_back()).unwrap_or(error.trim());
    match line.char_indices().nth(MAX_SUMMARY_CHARACTERS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.to_owned(),
    }
}

/// Why it happened, with how long a start took and why it failed.
pub(crate) fn describe(event: &Event) -> String {
    let took = event.took.map(|took| format!(" (took {} ms)", took.as_millis())).unwrap_or_default();
    let error = event.error.as_deref().map(|error| format!(": {}", summary(error))).unwrap_or_default();
    format!("{}{took}{error}", event.reason.text)
}

/// Such as `0.25ms`, `12ms` or `1.5s`.
pub(crate) fn latency(time: Duration) -> String {
    match time.as_micros() {
        0 => "0".to_owned(),
        micros @ 1..1000 => format!("{:.2}ms", micros as f64 / 1e3),
        micros @ 1000..10_000 => format!("{:.1}ms", micros as f64 / 1e3),
        10_000..1_000_000 => format!("{}ms", time.as_millis()),
        _ => format!("{:.1}s", time.as_secs_f64()),
    }
}

/// Formats the time since `since`. It is zero if the executor's clock is ahead of ours.
pub(crate) fn age(now: SystemTime, since: SystemTime) -> String {
    match now.duration_since(since).unwrap_or_default().as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_of_a_stack_trace_is_its_message() {
        assert_eq!(summary("Traceback:\n  File \"a.py\"\nValueError: no\n"), "ValueError: no");
        assert_eq!(summary("TypeError: no\n    at main (a.js:1)\n}"), "TypeError: no");
        assert_eq!(summary("Traceback:\nImportError: no\nInstall it"), "ImportError: no");
        assert_eq!(summary(&"é".repeat(101)), "é".repeat(100) + "...");
    }

    #[test]
    fn an_age_has_two_units_at_most_and_is_never_negative() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        assert_eq!([59, 61, 3725, 90_000].map(|now| age(at(now), at(0))), ["59s", "1m1s", "1h2m", "1d1h"]);
        assert_eq!(age(at(0), at(5)), "0s");
    }
}
