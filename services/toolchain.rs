//! Finds the interpreter or compiler of a language on this machine.

use std::path::{Path, PathBuf};

use crate::catalog::Language;

/// A project's own Python, relative to the project.
const PROJECT_PYTHON: &str = ".venv/bin/python";

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{program}` is not on PATH: install {to_install}")]
pub(crate) struct MissingProgram {
    pub program: &'static str,
    pub to_install: &'static str,
}

/// Returns the absolute path of the program that runs or compiles `language`. A project's `.venv` comes first.
pub(crate) fn find(language: Language, project: Option<&Path>) -> Result<PathBuf, MissingProgram> {
    match language {
        Language::Python | Language::FastApi => {
            let own = project.and_then(project_python);
            own.map_or_else(|| on_path("python3", "Python 3 (on Debian: apt install python3)"), Ok)
        }
        Language::Node => on_path("node", "Node.js (on Debian: apt install nodejs)"),
        Language::Php => on_path("php", "PHP (on Debian: apt install php-cli)"),
        Language::Go => on_path("go", "Go and a C compiler (on Debian: apt install golang-go gcc)"),
        Language::Binary => Ok("/bin/sh".into()),
    }
}

pub(crate) fn project_python(project: &Path) -> Option<PathBuf> {
    Some(project.join(PROJECT_PYTHON)).filter(|python| python.is_file())
}

/// Searches Tapline's own `PATH`. A `PATH` that an Environment sets describes its image, not this machine.
pub(crate) fn on_path(program: &'static str, to_install: &'static str) -> Result<PathBuf, MissingProgram> {
    which::which(program).map_err(|_| MissingProgram { program, to_install })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_missing_program_is_named_with_what_to_install() {
        let missing = on_path("no-such-program", "it").unwrap_err();
        assert_eq!(missing.to_string(), "`no-such-program` is not on PATH: install it");
    }

    #[test]
    fn a_projects_own_python_comes_first() {
        let project = tempfile::tempdir().unwrap();
        let own = project.path().join(PROJECT_PYTHON);
        assert_eq!(find(Language::Python, Some(project.path())), find(Language::Python, None));
        fs::create_dir_all(own.parent().unwrap()).unwrap();
        fs::write(&own, "").unwrap();
        assert_eq!(find(Language::FastApi, Some(project.path())), Ok(own));
    }
}
