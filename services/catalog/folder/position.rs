//! Finds a field's line by indentation, since parsed documents carry no positions.

use super::yaml::Piece;

struct Line<'a> {
    number: usize,
    indent: usize,
    key: &'a str,
}

/// The line of a path such as `spec.host`, or of as much of it as is written in block style and outside any list.
pub(super) fn line_of(piece: &Piece, path: &str) -> usize {
    let lines: Vec<_> =
        (piece.line..).zip(piece.text.lines()).filter_map(|(number, text)| read(number, text)).collect();
    let mut block = lines.as_slice();
    let mut found = piece.line;
    for step in path.split('.') {
        let name = step.split('[').next().unwrap_or(step);
        let Some(indent) = block.first().map(|line| line.indent) else { break };
        let is_wanted = |line: &Line| line.indent == indent && line.key.eq_ignore_ascii_case(name);
        let Some(at) = block.iter().position(is_wanted) else { break };
        found = block[at].number;
        if name != step {
            break;
        }
        let below = &block[at + 1..];
        block = &below[..below.iter().take_while(|line| line.indent > indent).count()];
    }
    found
}

fn read(number: usize, text: &str) -> Option<Line<'_>> {
    let content = text.trim_start();
    let key = content.split(':').next()?.trim_matches(['"', '\'', ' ']);
    (!content.is_empty() && !content.starts_with('#')).then_some(Line {
        number,
        indent: text.len() - content.len(),
        key,
    })
}
