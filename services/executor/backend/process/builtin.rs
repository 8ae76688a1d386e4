//! The built-in hosts, which stand in for Fission's runtime images: their embedded files, and how each is started.

use std::{
    env, fs, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use tokio::process::Command;

use super::scratch::Scratch;
use crate::{catalog::Language, toolchain};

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

pub(super) fn write_hosts(folder: &Path) -> io::Result<()> {
    FILES.iter().try_for_each(|(relative, content)| {
        let path = folder.join(relative);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, content)
    })
}

/// The command that starts the language's host. `hosts` is the folder that was given to [`write_hosts`].
pub(super) async fn command(language: Language, hosts: &Path, project: Option<&Path>) -> anyhow::Result<Command> {
    let (flags, entry_point): (&[&str], _) = match language {
        Language::Python | Language::FastApi => (&["-u", "-B"], "python/host.py"),
        Language::Node => (&[], "node/host.cjs"),
        Language::Php => (&[], "php/host.php"),
        Language::Go => return super::go::command().await,
        Language::Binary => {
            let mut command = Command::new(own_executable().context("cannot find Tapline's own executable")?);
            command.arg0("tapline").args(["host", "binary"]);
            return Ok(command);
        }
    };
    let mut command = Command::new(toolchain::find(language, project)?);
    command.args(flags).arg(hosts.join(entry_point));
    Ok(command)
}

/// On Linux this is the running program even after a rebuild has replaced its file. Elsewhere it is the new build.
fn own_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}

/// Replaces this process with the language's host. It returns only on failure.
pub(super) async fn exec(language: Language) -> anyhow::Result<()> {
    let scratch = Scratch::new()?;
    write_hosts(&scratch.path).context("cannot write the built-in hosts")?;
    let mut command = command(language, &scratch.path, None).await?;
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
}
