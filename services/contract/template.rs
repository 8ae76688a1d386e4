//! An HTTPTrigger's path template, such as `/items/{id:[0-9]+}`.
//!
//! Leading segments that are plain text or one bare variable can be looked up in a tree. Only the rest, if there is
//! any, needs a regular expression.

use std::sync::Arc;

use regex::{Regex, RegexBuilder};

const MAX_TEMPLATE_BYTES: usize = 4096;
const MAX_COMPILED_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum TemplateError {
    #[error("it must begin with /")]
    NoLeadingSlash,
    #[error("it is longer than {MAX_TEMPLATE_BYTES} bytes")]
    TooLong,
    #[error("its braces are unbalanced")]
    Unbalanced,
    #[error("the variable {0:?} needs a name that is valid in a header")]
    BadName(String),
    #[error("the variable {0:?} has an empty pattern")]
    EmptyPattern(String),
    #[error("its regular expression is invalid: {0}")]
    BadRegex(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Template {
    pub segments: Vec<Segment>,
    /// The expression for what follows `segments` and their closing slash. Variable n of it is the group `vn`.
    pub tail: Option<Tail>,
    /// Every variable's name, in order.
    pub variables: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Segment {
    Text(Arc<str>),
    Variable,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tail(String);

impl Tail {
    /// With `prefix`, the expression also matches every path below the one that it describes.
    pub fn compile(&self, prefix: bool) -> Result<Regex, TemplateError> {
        let prefix_end = if self.0.ends_with('/') { "" } else { "(?:/|$)" };
        let end = if prefix { prefix_end } else { "$" };
        compile(&format!("^{}{end}", self.0))
    }

    /// The expression for other engines, which spell a named group differently. It has at most so many variables.
    pub fn without_names(&self, variables: usize) -> String {
        (0..variables).fold(self.0.clone(), |text, group| text.replace(&format!("(?<v{group}>"), "(?:"))
    }
}

fn compile(expression: &str) -> Result<Regex, TemplateError> {
    RegexBuilder::new(expression).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
        let text = error.to_string();
        TemplateError::BadRegex(text.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned())
    })
}

enum Piece<'a> {
    Text(&'a str),
    Variable { pattern: Option<&'a str> },
}

impl Template {
    pub fn parse(template: &str) -> Result<Self, TemplateError> {
        if template.len() > MAX_TEMPLATE_BYTES {
            return Err(TemplateError::TooLong);
        }
        let path = template.strip_prefix('/').ok_or(TemplateError::NoLeadingSlash)?;
        let mut variables = Vec::new();
        let mut rest = split(path, &mut variables)?.into_iter().peekable();
        let mut segments = Vec::new();
        while let Some(segment) = rest.peek().and_then(|pieces| plain(pieces)) {
            segments.push(segment);
            rest.next();
        }
        let tail = rest.peek().is_some().then(|| tail(rest)).transpose()?;
        Ok(Self { segments, tail, variables })
    }
}

fn plain(pieces: &[Piece<'_>]) -> Option<Segment> {
    match pieces {
        [] => Some(Segment::Text("".into())),
        [Piece::Text(text)] => Some(Segment::Text((*text).into())),
        [Piece::Variable { pattern: None }] => Some(Segment::Variable),
        _ => None,
    }
}

fn tail<'a>(segments: impl Iterator<Item = Vec<Piece<'a>>>) -> Result<Tail, TemplateError> {
    let mut group = 0;
    let mut expressions = Vec::new();
    for pieces in segments {
        let mut expression = String::new();
        for piece in pieces {
            match piece {
                Piece::Text(text) => expression.push_str(&regex::escape(text)),
                Piece::Variable { pattern } => {
                    // Compile the pattern by itself first, so that one like `a)|(b` cannot break out of its group.
                    pattern.map(compile).transpose()?;
                    expression.push_str(&format!("(?<v{group}>{})", pattern.unwrap_or("[^/]+")));
                    group += 1;
                }
            }
        }
        expressions.push(expression);
    }
    let tail = Tail(expressions.join("/"));
    tail.compile(false)?;
    Ok(tail)
}

/// Splits a path into segments at the slashes outside braces, and adds each variable's name to `variables`.
fn split<'a>(path: &'a str, variables: &mut Vec<String>) -> Result<Vec<Vec<Piece<'a>>>, TemplateError> {
    let mut segments = Vec::new();
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    for (at, character) in path.char_indices().chain([(path.len(), '/')]) {
        match (character, depth) {
            ('{' | '/', 0) => {
                pieces.extend((start < at).then(|| Piece::Text(&path[start..at])));
                start = at + 1;
                if character == '/' {
                    segments.push(std::mem::take(&mut pieces));
                } else {
                    depth = 1;
                }
            }
            ('}', 0) => return Err(TemplateError::Unbalanced),
            ('}', 1) => {
                pieces.push(variable(&path[start..at], variables)?);
                start = at + 1;
                depth = 0;
            }
            ('{', _) => depth += 1,
            ('}', _) => depth -= 1,
            _ => {}
        }
    }
    if depth == 0 { Ok(segments) } else { Err(TemplateError::Unbalanced) }
}

fn variable<'a>(inside: &'a str, variables: &mut Vec<String>) -> Result<Piece<'a>, TemplateError> {
    let (name, pattern) = inside.split_once(':').map_or((inside, None), |(name, pattern)| (name, Some(pattern)));
    if http::HeaderName::from_bytes(name.as_bytes()).is_err() {
        return Err(TemplateError::BadName(name.to_owned()));
    }
    if pattern == Some("") {
        return Err(TemplateError::EmptyPattern(name.to_owned()));
    }
    variables.push(name.to_owned());
    Ok(Piece::Variable { pattern })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_follows_the_plain_segments_needs_an_expression() {
        let template = Template::parse("/u/{id}/{file:[a-z]{3}}.{ext}/x").unwrap();
        assert_eq!(template.segments, [Segment::Text("u".into()), Segment::Variable]);
        assert_eq!(template.variables, ["id", "file", "ext"]);
        assert_eq!(template.tail, Some(Tail(r"(?<v0>[a-z]{3})\.(?<v1>[^/]+)/x".into())));
    }

    #[test]
    fn a_bad_template_says_what_is_wrong() {
        for (template, complaint) in [
            ("a", "begin with /"),
            ("/{a", "unbalanced"),
            ("/a}", "unbalanced"),
            ("/{}", "needs a name"),
            ("/{a b}", "needs a name"),
            ("/{a:}", "empty pattern"),
            ("/{x:[}", "unclosed character class"),
            ("/{x:a)|(b}", "unopened group"),
            ("/{x:(a{1000}){1000}}", "size limit"),
        ] {
            let error = Template::parse(template).unwrap_err().to_string();
            assert!(error.contains(complaint), "{template}: {error}");
        }
    }
}
