//! An error or warning about a spec folder, which prints as one line.

use std::{fmt, path::PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Severity {
    /// Something is broken or missing.
    Error,
    /// Something cannot run locally, or was inferred.
    Warning,
}

/// It prints as `file:line: Kind namespace/name: message`, without the parts that are unknown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Problem {
    pub(super) file: PathBuf,
    pub(super) line: Option<usize>,
    pub severity: Severity,
    pub(super) message: String,
}

impl Problem {
    pub(super) fn new(
        severity: Severity,
        file: impl Into<PathBuf>,
        line: Option<usize>,
        message: impl fmt::Display,
    ) -> Self {
        Self { file: file.into(), line, severity, message: message.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        // File names and messages contain the user's text, which must not add lines or terminal escape codes.
        f.write_str(&format!("{}{line}: {}", self.file.display(), self.message).replace(char::is_control, " "))
    }
}
