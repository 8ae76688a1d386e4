//! Reads a project's `.env`, whose variables every local worker gets.

use std::{collections::BTreeMap, env, path::Path};

use super::{watch_set::WatchSet, yaml};
use crate::catalog::{Problem, Severity, Variables};

const FILE: &str = ".env";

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
        let mut variables = BTreeMap::new();
        for item in dotenvy::from_read_iter(text.as_bytes()) {
            match item {
                // As in other tools that read this file, a variable of the shell wins.
                Ok((name, value)) if !value.contains('\0') => {
                    variables.insert(name.clone(), env::var(name).unwrap_or(value));
                }
                Ok((name, _)) => self.skip(path, text, &name),
                Err(dotenvy::Error::LineParse(part, _)) => self.skip(path, text, &part),
                Err(_) => self.skip(path, text, ""),
            }
        }
        self.variables = Variables(variables);
    }

    /// The message does not quote the line, which may hold a secret.
    fn skip(&mut self, path: &Path, text: &str, part: &str) {
        let line = text.find(part).map(|start| text[..start].matches('\n').count() + 1);
        let message = "skipped: expected NAME=value, with quotes around a value that has spaces";
        self.problems.push(Problem::new(Severity::Warning, path, line, message));
    }
}
