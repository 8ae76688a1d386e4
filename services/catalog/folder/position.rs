//! Finds a field's line by indentation, since parsed documents carry no positions.

use super::yaml::RawDocument;

struct Line<'a> {
    number: usize,
    indent: usize,
    key: &'a str,
}

/// The line of a path such as `spec.host`, or of as much of it as is written in block style and outside any list.
pub(super) fn line_of(raw: &RawDocument, path: &str) -> usize {
    let lines: Vec<_> = (raw.line..).zip(raw.text.lines()).filter_map(|(number, text)| read(number, text)).collect();
    let mut block = lines.as_slice();
    let mut found = raw.line;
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
    let indent = text.len() - content.len();
    (!content.is_empty() && !content.starts_with('#')).then_some(Line { number, indent, key })
}
