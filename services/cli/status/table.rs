//! Columns of text that may come from anyone, and so must not steer a terminal.

/// Controls, line separators, and the marks that reorder what follows.
pub(super) fn steers(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with whatever would steer a terminal spelled out.
pub(super) fn harmless(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        match character {
            '\t' | '\n' => line.push(' '),
            _ if steers(character) => line.extend(character.escape_default()),
            _ => line.push(character),
        }
    }
    line
}

/// Empty if there are no rows.
pub(super) fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut lines = vec![headings.map(str::to_owned)];
    lines.extend(rows.into_iter().map(|row| row.map(|cell| harmless(&cell))));
    if lines.len() == 1 {
        return String::new();
    }
    let widths: [usize; N] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    let mut text = String::new();
    for line in lines {
        // Not a format width, which panics past 65,535.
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
    fn columns_line_up_after_their_text_is_made_harmless() {
        let rows = [["\x1b[2J", "a\nb"], ["é", "\u{9b}\u{202e}\r"]].map(|row| row.map(str::to_owned));
        assert_eq!(table(["A", "B"], rows), "A          B\n\\u{1b}[2J  a b\né          \\u{9b}\\u{202e}\\r\n");
        assert_eq!(table(["A"], []), "");
    }
}
