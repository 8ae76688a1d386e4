//! Formats tables. Their text may come from anyone, so characters that could control a terminal are escaped.

/// Whether this is a control character, a line separator, or a mark that changes the direction of text.
pub(super) fn is_terminal_control(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Puts the text on one line, and escapes every character that could control a terminal.
pub(super) fn sanitize(text: &str) -> String {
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

/// Returns an empty string if there are no rows.
pub(in crate::cli) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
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
