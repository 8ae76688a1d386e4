//! Reads a project's `.env`, whose variables every local worker gets.
//!
//! The `dotenvy` crate is not used, because it reads values as a shell would: it drops the quotes inside JSON and a
//! password's `$`, and one apostrophe swallows the rest of the file.

use std::{env, path::Path, sync::LazyLock};

use regex::{Captures, Regex};

use super::{watch_set::WatchSet, yaml};
use crate::catalog::{Problem, Severity, Variables};

const FILE: &str = ".env";
const MAX_PROBLEMS: usize = 20;
const MAX_EXPANDED_BYTES: usize = 128 << 10;

/// A comment, a variable, or any other line. A quote counts only around a whole value, which may then span lines.
static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#"[ \t]*'(?<single>[^']*)'|[ \t]*"(?<double>(?:\\.|[^"\\])*)"|(?<bare>.*?)"#;
    let variable = format!(r"(?:export[ \t]+)?(?<name>[\w.-]+)[ \t]*=(?:{value})(?:[ \t]+#.*|[ \t]*)");
    Regex::new(&format!(r"(?m)^[ \t]*(?:#.*|{variable}|(?<other>\S.*))$")).expect("the pattern is valid")
});
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)(?::-([^}]*))?\}").expect("the pattern is valid"));

#[derive(Default)]
pub(super) struct DotEnv {
    pub watch_set: WatchSet,
    pub variables: Variables,
    pub problems: Vec<Problem>,
}

impl DotEnv {
    pub fn read(project: &Path) -> Self {
        let path = project.join(FILE);
        let mut found = Self::default();
        found.watch_set.add_path(&path);
        // A folder of that name is usually a Python environment.
        if path.is_file() {
            found.watch_set.add_link_target(&path);
            match yaml::read_text(&path) {
                Ok(text) => found.parse(&path, &text.replace("\r\n", "\n")),
                Err(error) => found.problems.push(Problem::new(Severity::Warning, &path, error.line, error.reason)),
            }
        }
        found
    }

    fn parse(&mut self, path: &Path, text: &str) {
        for entry in ENTRY.captures_iter(text) {
            let part = |name| entry.name(name).map(|found| found.as_str());
            let value = match (part("single"), part("double"), part("bare")) {
                (Some(literal), ..) => Some(literal.to_owned()),
                (_, Some(quoted), _) => Some(self.expand(&unescape(quoted))),
                (.., bare) => bare.map(|bare| self.expand(bare.trim())),
            };
            if let Some((name, value)) = part("name").zip(value).filter(|(_, value)| !value.contains('\0')) {
                // As in other tools that read this file, a variable of the shell wins.
                self.variables.0.insert(name.to_owned(), env::var(name).unwrap_or(value));
            } else if part("name").or(part("other")).is_some() && self.problems.len() < MAX_PROBLEMS {
                // The message does not quote the line, which may hold a secret.
                let line = text[..entry.get_match().start()].matches('\n').count() + 1;
                self.problems.push(Problem::new(Severity::Warning, path, Some(line), "skipped: expected NAME=value"));
            }
        }
    }

    /// A reference that would make the value too long for a process stays as it is written.
    fn expand(&self, text: &str) -> String {
        let mut room = MAX_EXPANDED_BYTES;
        let expanded = REFERENCE.replace_all(text, |reference: &Captures| {
            let value = self.variables.0.get(&reference[1]).cloned().or_else(|| env::var(&reference[1]).ok());
            let fallback = || reference.get(2).map_or("", |fallback| fallback.as_str()).to_owned();
            let value = value.filter(|value| !value.is_empty()).unwrap_or_else(fallback);
            room = room.saturating_sub(value.len());
            if room > 0 { value } else { reference[0].to_owned() }
        });
        expanded.into_owned()
    }
}

/// Other backslashes stay, as in a Windows path.
fn unescape(text: &str) -> String {
    Vec::from_iter(text.split(r"\\").map(|part| part.replace(r"\n", "\n").replace(r#"\""#, "\""))).join(r"\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        let lines = [
            ("OWN_HOST=db # a comment", "db"),
            ("export A = O'Brien", "O'Brien"),
            ("B=pa$$word#1", "pa$$word#1"),
            (r#"C={"a":"b"}"#, r#"{"a":"b"}"#),
            ("D=hello world ", "hello world"),
            (r#"E="C:\Users\\ada \"x\"\n" # why"#, "C:\\Users\\ada \"x\"\n"),
            ("F='${OWN_HOST}\n# two lines'", "${OWN_HOST}\n# two lines"),
            ("G=${OWN_HOST}/${NOT_SET_ANYWHERE:-dev}", "db/dev"),
            ("H= # nothing", ""),
            ("I='unclosed", "'unclosed"),
        ];
        let text = format!("# heading\n\nno equals sign\n{}\n", lines.map(|(line, _)| line).join("\n"));
        let mut read = DotEnv::default();
        read.parse(Path::new(".env"), &text);
        assert_eq!(read.variables.0.remove("OWN_HOST").as_deref(), Some(lines[0].1));
        assert_eq!(
            Vec::from_iter(read.variables.0.values()),
            Vec::from_iter(lines[1..].iter().map(|(_, value)| *value))
        );
        assert_eq!(Vec::from_iter(read.problems.iter().map(|problem| problem.line)), [Some(3)]);
    }
}
