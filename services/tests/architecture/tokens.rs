//! Splits Rust source into just the tokens that are needed to find its paths.

/// Returns words, `::` and single punctuation marks. Comments, literals and `#[cfg(test)]` items are left out.
pub fn of(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        if let Some(length) = ignored_length(text) {
            text = &text[length..];
            continue;
        }
        let word_length = text.find(|c| !is_in_word(c)).unwrap_or(text.len());
        let length = if text.starts_with("::") { 2 } else { word_length.max(first.len_utf8()) };
        tokens.push(&text[..length]);
        text = &text[length..];
    }
    without_test_items(&tokens)
}

pub fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The length of the whitespace, comment, string or character with which `text` starts, if it does.
fn ignored_length(text: &str) -> Option<usize> {
    let through = |from: usize, end: &str| text[from..].find(end).map_or(text.len(), |at| from + at + end.len());
    if let Some(raw) = text.trim_start_matches('b').strip_prefix('r')
        && let Some(content) = raw.trim_start_matches('#').strip_prefix('"')
    {
        let hashes = &raw[..raw.len() - content.len() - 1];
        return Some(through(text.len() - content.len(), &format!("\"{hashes}")));
    }
    let mut chars = text.chars();
    match (chars.next()?, chars.next(), chars.next()) {
        (space, _, _) if space.is_whitespace() => Some(space.len_utf8()),
        ('/', Some('/'), _) => Some(through(2, "\n")),
        ('/', Some('*'), _) => Some(through(2, "*/")),
        ('\'', Some('\\'), _) => Some(through(3, "'")),
        ('\'', Some(character), Some('\'')) => Some(character.len_utf8() + 2),
        ('"', _, _) => {
            let mut end = 1;
            while text.as_bytes()[end] != b'"' {
                end += if text.as_bytes()[end] == b'\\' { 2 } else { 1 };
            }
            Some(end + 1)
        }
        _ => None,
    }
}

fn without_test_items<'a>(mut tokens: &[&'a str]) -> Vec<&'a str> {
    let mut kept = Vec::new();
    loop {
        match tokens {
            ["#", "[", "cfg", "(", "test", ")", "]", rest @ ..] => tokens = &rest[item_length(rest)..],
            [first, rest @ ..] => {
                kept.push(*first);
                tokens = rest;
            }
            [] => return kept,
        }
    }
}

/// The number of tokens in the item, statement or field with which `tokens` start.
pub fn item_length(tokens: &[&str]) -> usize {
    let mut depth = 0;
    // A comma ends a field, but not an item with generic parameters.
    let mut ends_at_comma = true;
    for (index, token) in tokens.iter().enumerate() {
        match (*token, depth) {
            ("fn" | "impl" | "struct" | "enum" | "trait" | "type" | "const" | "static", 0) => ends_at_comma = false,
            (";", 0) | ("}", 1) => return index + 1,
            (",", 0) if ends_at_comma => return index + 1,
            (")" | "]" | "}", 0) => return index,
            ("(" | "[" | "{", _) => depth += 1,
            (")" | "]" | "}", _) => depth -= 1,
            _ => {}
        }
    }
    tokens.len()
}
