//! The built-in hosts, which stand in for Fission's runtime images: their embedded files, and how each is started.

use std::{
    env,
    ffi::OsStr,
    fs, io,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
};

use anyhow::Context;
use tokio::process::Command;

use super::scratch::Scratch;
use crate::catalog::Language;

/// Where a host listens, if not on 127.0.0.1.
pub(super) const ADDRESS_VARIABLE: &str = "TAPLINE_HOST_ADDRESS";
/// If it is set, a host answers a handler's exception with the traceback.
pub(super) const SHOW_ERRORS_VARIABLE: &str = "TAPLINE_HOST_SHOW_ERRORS";
/// Names the folder that takes the place of a pod's `/secrets`.
pub(super) const SECRETS_VARIABLE: &str = "FISSION_SECRETS_DIR";
/// Names the folder that takes the place of a pod's `/configs`.
pub(super) const CONFIGS_VARIABLE: &str = "FISSION_CONFIGS_DIR";

macro_rules! embed {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("hosts/", $path)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "node/body.cjs",
    "node/express.cjs",
    "node/frames.cjs",
    "node/host.cjs",
    "node/loader.cjs",
    "node/websocket.cjs",
    "php/host.php",
    "php/tapline_forms.php",
    "php/tapline_function.php",
    "php/tapline_http.php",
    "php/tapline_interfaces.php",
    "php/tapline_logger.php",
    "php/tapline_psr7.php",
    "php/tapline_runtime.php",
    "php/tapline_server.php",
    "python/_tapline_loader.py",
    "python/_tapline_server.py",
    "python/_tapline_views.py",
    "python/_tapline_wsgi.py",
    "python/host.py"
];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{}` is not on PATH: install {}", .0.interpreter, .0.to_install)]
pub(crate) struct MissingInterpreter(Script);

/// A host that is run by an interpreter.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Script {
    interpreter: &'static str,
    flags: &'static [&'static str],
    entry_point: &'static str,
    to_install: &'static str,
}

impl Script {
    fn of(language: Language) -> Option<Self> {
        let (interpreter, flags, entry_point, to_install): (_, &[_], _, _) = match language {
            Language::Python => {
                ("python3", &["-u", "-B"], "python/host.py", "Python 3 (on Debian: apt install python3)")
            }
            Language::Node => ("node", &[], "node/host.cjs", "Node.js (on Debian: apt install nodejs)"),
            Language::Php => ("php", &[], "php/host.php", "PHP (on Debian: apt install php-cli)"),
            Language::Binary => return None,
        };
        Some(Self { interpreter, flags, entry_point, to_install })
    }

    /// Searches Tapline's own `PATH`. A `PATH` that an Environment sets describes its image, not this machine.
    fn find_interpreter(&self) -> Result<PathBuf, MissingInterpreter> {
        self.find_interpreter_on(&env::var_os("PATH").unwrap_or_default())
    }

    fn find_interpreter_on(&self, search_path: &OsStr) -> Result<PathBuf, MissingInterpreter> {
        env::split_paths(search_path)
            .filter_map(|folder| std::path::absolute(folder.join(self.interpreter)).ok())
            .find(|path| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0))
            .ok_or(MissingInterpreter(*self))
    }
}

pub(crate) fn missing_interpreter(language: Language) -> Option<MissingInterpreter> {
    Script::of(language)?.find_interpreter().err()
}

pub(super) fn write_hosts(folder: &Path) -> io::Result<()> {
    FILES.iter().try_for_each(|(relative, content)| {
        let path = folder.join(relative);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, content)
    })
}

/// The command that starts the language's host. `hosts` is the folder that was given to [`write_hosts`].
pub(super) fn command(language: Language, hosts: &Path) -> anyhow::Result<Command> {
    let Some(script) = Script::of(language) else {
        let mut command = Command::new(own_executable().context("cannot find Tapline's own executable")?);
        command.arg0("tapline").args(["host", "binary"]);
        return Ok(command);
    };
    let mut command = Command::new(script.find_interpreter()?);
    command.args(script.flags).arg(hosts.join(script.entry_point));
    Ok(command)
}

/// On Linux this is the running program even after a rebuild has replaced its file. Elsewhere it is the new build.
fn own_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}

/// Replaces this process with the language's host. It returns only on failure.
pub(super) fn exec(language: Language) -> anyhow::Result<()> {
    let scratch = Scratch::new()?;
    write_hosts(&scratch.path).context("cannot write the built-in hosts")?;
    let mut command = command(language, &scratch.path)?;
    scratch.keep_across_exec()?;
    Err(command.as_std_mut().exec()).context("cannot start the interpreter")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_every_host_is_embedded() {
        let hosts = Path::new(env!("CARGO_MANIFEST_DIR")).join(file!()).with_file_name("hosts");
        let mut found = Vec::new();
        for language in ["node", "php", "python"] {
            let files = fs::read_dir(hosts.join(language)).unwrap().map(|entry| entry.unwrap().path());
            let names =
                files.filter(|path| path.is_file()).filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
            found.extend(names.filter(|name| !name.starts_with('.')).map(|name| format!("{language}/{name}")));
        }
        found.sort();
        assert_eq!(found, FILES.iter().map(|(path, _)| *path).collect::<Vec<_>>());
    }

    #[test]
    fn a_missing_interpreter_is_named_with_what_to_install() {
        let folder = tempfile::tempdir().unwrap();
        let php = Script::of(Language::Php).unwrap();
        let find = || php.find_interpreter_on(folder.path().as_os_str());
        let interpreter = folder.path().join("php");
        fs::write(&interpreter, "").unwrap();
        assert_eq!(
            find().unwrap_err().to_string(),
            "`php` is not on PATH: install PHP (on Debian: apt install php-cli)"
        );
        fs::set_permissions(&interpreter, fs::Permissions::from_mode(0o755)).unwrap();
        assert_eq!(find(), Ok(interpreter));
        assert_eq!(missing_interpreter(Language::Binary), None);
    }
}
