//! Chooses the command that builds a source: the Package's own, or the default of Fission's builder for its language.

use std::fs;

use super::{BuildError, files::Files};
use crate::catalog::Language;

/// What Environments and Packages write to mean the command of the builder's image.
const DEFAULT_COMMANDS: [&str; 4] = ["", "build", "/build", "/usr/local/bin/build"];
/// Fission runs no shell, and refuses a command that seems to expect one.
const SHELL_CHARACTERS: [char; 10] = ['\n', '`', ';', '|', '&', '$', '(', ')', '<', '>'];

#[derive(Debug, PartialEq)]
pub(super) enum Recipe {
    /// The text of a shell script.
    Default(&'static str),
    /// A program and its arguments.
    Command(String, Vec<String>),
}

impl Recipe {
    /// Returns `None` if the source can run as it is.
    pub fn choose(language: Option<Language>, command: &str, source: &Files) -> Result<Option<Self>, BuildError> {
        let command = command.trim();
        if command.contains(SHELL_CHARACTERS) {
            return Err(BuildError::NeedsShell);
        }
        let mut words = command.split_whitespace().map(str::to_owned);
        if let Some(program) = words.next().filter(|program| !DEFAULT_COMMANDS.contains(&program.as_str())) {
            return Ok(Some(Self::Command(program, words.collect())));
        }
        let script = match language {
            Some(Language::Python | Language::FastApi) if has_requirements(source) => {
                include_str!("defaults/python.sh")
            }
            Some(Language::Node) if source.get("package.json").is_some() => include_str!("defaults/node.sh"),
            Some(Language::Php) if source.get("composer.json").is_some() => include_str!("defaults/php.sh"),
            Some(Language::Binary) if source.get("build.sh").is_some() => include_str!("defaults/binary.sh"),
            Some(Language::Go) => include_str!("defaults/go.sh"),
            _ => return Ok(None),
        };
        Ok(Some(Self::Default(script)))
    }

    /// The file of the source that is run as a program, if there is one.
    pub fn script(&self, language: Option<Language>) -> Option<&str> {
        match self {
            Self::Command(program, _) if program.contains('/') => Some(program.trim_start_matches("./")),
            Self::Default(_) if language == Some(Language::Binary) => Some("build.sh"),
            _ => None,
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Default(script) => (*script).to_owned(),
            Self::Command(program, arguments) => format!("{program} {}", arguments.join(" ")),
        }
    }
}

/// Whether there is a `requirements.txt` with more than comments. If it cannot be read, pip will say so.
fn has_requirements(source: &Files) -> bool {
    let is_empty = |text: String| text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'));
    source.get("requirements.txt").is_some_and(|path| !fs::read_to_string(path).is_ok_and(is_empty))
}
