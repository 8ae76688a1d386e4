//! Decodes a spec file, splits it into YAML documents, and parses each.

use std::{fs::File, io::Read as _, path::Path};

use encoding_rs::{Encoding, UTF_8};
use serde::de::DeserializeSeed as _;
use serde_json::Value;
use serde_saphyr::{
    Error, MessageFormatter as _, NonFiniteFloatPolicy, Options, UserMessageFormatter, budget::BudgetBreach,
};

use super::verbatim::Verbatim;

pub(super) const MAX_FILE_BYTES: u64 = 16 << 20;
// The limits of one document.
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 250_000;
const MAX_ALIASED_EVENTS: usize = 10_000;
const MAX_TEXT_BYTES: usize = 32 << 20;

/// Why a file or a document cannot be read.
#[derive(Debug)]
pub(super) struct Unreadable {
    pub line: Option<usize>,
    pub reason: String,
}

impl Unreadable {
    pub fn whole(reason: impl Into<String>) -> Self {
        Self { line: None, reason: reason.into() }
    }
}

pub(super) fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml"))
}

pub(super) fn read_text(path: &Path) -> Result<String, Unreadable> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Unreadable::whole(format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Unreadable::whole("is larger than 16 MiB"));
    }
    // A byte order mark can switch the encoding to UTF-16.
    let (text, encoding, is_malformed) = UTF_8.decode(&bytes);
    if is_malformed && encoding != UTF_8 {
        return Err(Unreadable::whole("is not valid UTF-16; save it as UTF-8"));
    } else if is_malformed {
        let line = bytes[..Encoding::utf8_valid_up_to(&bytes)].split(|byte| *byte == b'\n').count();
        return Err(Unreadable { line: Some(line), reason: "is not valid UTF-8; save it as UTF-8".to_owned() });
    }
    if text.contains('\0') {
        return Err(Unreadable::whole("holds NUL bytes; save it as UTF-8"));
    }
    // Files that were joined with `cat` have a byte order mark at the start of each part.
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{FEFF}", "\n"))
}

/// The text of one document, from its first line of content.
pub(super) struct RawDocument<'a> {
    pub line: usize,
    pub text: &'a str,
}

/// Splits before parsing, as Fission does, so that one broken document hides no other. Empty ones are left out.
pub(super) fn split(text: &str) -> Vec<RawDocument<'_>> {
    let mut documents = Vec::new();
    let mut open: Option<(usize, usize)> = None;
    let mut offset = 0;
    for (index, line) in text.split_inclusive('\n').enumerate() {
        let after_marker =
            line.strip_prefix("---").map(|rest| rest.trim_start_matches('-')).or(line.strip_prefix("..."));
        let after_marker =
            after_marker.filter(|rest| rest.chars().next().is_none_or(|c| c.is_whitespace() || c == '#'));
        if after_marker.is_some() {
            documents.extend(open.take().map(|(line, start)| RawDocument { line, text: &text[start..offset] }));
        }
        let content = after_marker.unwrap_or(line);
        offset += line.len();
        if open.is_none() && !line.starts_with('%') && content.trim_start().chars().next().is_some_and(|c| c != '#') {
            open = Some((index + 1, offset - content.len()));
        }
    }
    documents.extend(open.map(|(line, start)| RawDocument { line, text: &text[start..] }));
    documents
}

impl RawDocument<'_> {
    pub fn parse(&self) -> Result<Value, Unreadable> {
        let reread = |shape: Value| {
            serde_saphyr::with_deserializer_from_str_with_options(self.text, options(), |yaml| {
                Verbatim(&shape).deserialize(yaml)
            })
        };
        reread(self.parse_typed()?).map_err(|error| self.unreadable(&error))
    }

    /// Unlike `parse`, which reads every scalar as text, this finds numbers and booleans.
    pub fn parse_typed(&self) -> Result<Value, Unreadable> {
        serde_saphyr::from_str_with_options(self.text, options()).map_err(|error| self.unreadable(&error))
    }

    fn unreadable(&self, error: &Error) -> Unreadable {
        let line = error.location().map_or(0, |at| at.line().saturating_sub(1) as usize);
        Unreadable { line: Some(self.line + line), reason: self.explain(error) }
    }

    /// The line of a path such as `spec.host`, or of as much of it as is written in block style and outside any list.
    /// It is found by indentation, since parsed documents carry no positions.
    pub fn line_of(&self, path: &str) -> usize {
        let lines: Vec<_> =
            (self.line..).zip(self.text.lines()).filter_map(|(number, text)| read_line(number, text)).collect();
        let mut block = lines.as_slice();
        let mut found = self.line;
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

    fn explain(&self, error: &Error) -> String {
        if let Some(exceeded_limit) = exceeded_limit(error) {
            return format!("the document {exceeded_limit}");
        }
        // The parser's messages may quote the text.
        if self.may_be_secret() {
            return "invalid YAML (details are withheld, since the document may be a Secret)".to_owned();
        }
        // Text copied from a web page often has no-break spaces, which look like ordinary ones.
        let pasted = self.text.lines().position(|line| line.contains('\u{A0}'));
        let hint = pasted.map(|index| format!(" (line {} holds a no-break space)", self.line + index));
        let message = UserMessageFormatter.format_message(error.without_snippet());
        format!("invalid YAML: {message}{}", hint.unwrap_or_default())
    }

    fn may_be_secret(&self) -> bool {
        let text = self.text.to_ascii_lowercase();
        text.contains("stringdata") || text.lines().any(|line| line.contains("kind") && line.contains("secret"))
    }
}

struct Line<'a> {
    number: usize,
    indent: usize,
    key: &'a str,
}

fn read_line(number: usize, text: &str) -> Option<Line<'_>> {
    let content = text.trim_start();
    let key = content.split(':').next()?.trim_matches(['"', '\'', ' ']);
    let indent = text.len() - content.len();
    (!content.is_empty() && !content.starts_with('#')).then_some(Line { number, indent, key })
}

fn exceeded_limit(error: &Error) -> Option<String> {
    Some(match error.without_snippet() {
        Error::AliasError { error, .. } => return exceeded_limit(error),
        Error::AliasReplayLimitExceeded { .. } => {
            format!("repeats more than {MAX_ALIASED_EVENTS} values through aliases")
        }
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("is nested more than {MAX_DEPTH} levels deep")
        }
        Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => format!("holds more than {MAX_NODES} values"),
        Error::Budget { breach: BudgetBreach::ScalarBytes { .. }, .. } => "expands to more than 32 MiB".to_owned(),
        _ => return None,
    })
}

fn options() -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: MAX_TEXT_BYTES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_EVENTS },
        emit_comments: false,
        with_snippet: false,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    }
}
