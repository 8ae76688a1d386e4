//! Shortens and escapes text for people to read.

use std::time::SystemTime;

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

/// Picks the message out of a stack trace. It is the last line that is not indented, since stack frames are.
pub(crate) fn summary(error: &str) -> String {
    let line = error.lines().rfind(|line| line.starts_with(char::is_alphabetic)).unwrap_or(error.trim());
    match line.char_indices().nth(MAX_SUMMARY_CHARACTERS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.to_owned(),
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
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_summary_of_a_stack_trace_is_its_message() {
        assert_eq!(summary("Traceback:\n  File \"a.py\"\nValueError: no\n"), "ValueError: no");
        assert_eq!(summary("TypeError: no\n    at main (a.js:1)\n}"), "TypeError: no");
        assert_eq!(summary(&"é".repeat(101)), "é".repeat(100) + "...");
    }

    #[test]
    fn an_age_has_two_units_at_most_and_is_never_negative() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        assert_eq!([59, 61, 3725, 90_000].map(|now| age(at(now), at(0))), ["59s", "1m1s", "1h2m", "1d1h"]);
        assert_eq!(age(at(0), at(5)), "0s");
    }
}
