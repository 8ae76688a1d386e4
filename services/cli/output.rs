//! Formats tables and JSON. Their text may come from anyone, so characters that could control a terminal are escaped.

use std::time::SystemTime;

use serde_json::Value;

use crate::text::{is_terminal_control, sanitize};

/// Returns an empty string if there are no rows.
pub(super) fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut lines = vec![headings.map(str::to_owned)];
    lines.extend(rows.into_iter().map(|row| row.map(|cell| sanitize(&cell))));
    if lines.len() == 1 {
        return String::new();
    }
    let widths: [usize; N] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    let mut text = String::new();
    for line in lines {
        // Pad by hand, since a format width above 65,535 panics.
        let pad = |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width - cell.chars().count() + 2);
        text += line.iter().zip(widths).map(pad).collect::<String>().trim_end();
        text.push('\n');
    }
    text
}

pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub(super) fn json_document(value: &Value) -> String {
    escaped(&format!("{value:#}\n"))
}

pub(super) fn json_line(value: &Value) -> String {
    escaped(&format!("{value}\n"))
}

/// Escapes the characters that could control a terminal. JSON itself escapes only those below a space.
fn escaped(json: &str) -> String {
    let mut text = String::new();
    for character in json.chars() {
        if character > ' ' && is_terminal_control(character) {
            text += &format!("\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}

pub(super) fn rfc3339(time: SystemTime) -> Option<String> {
    jiff::Timestamp::try_from(time).ok().map(|time| format!("{time:.3}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_after_their_text_is_sanitized() {
        let rows = [["\x1b[2J", "a\nb"], ["é", "\u{9b}\u{202e}\r"]].map(|row| row.map(str::to_owned));
        assert_eq!(table(["A", "B"], rows), "A          B\n\\u{1b}[2J  a b\né          \\u{9b}\\u{202e}\\r\n");
        assert_eq!(table(["A"], []), "");
    }
}
