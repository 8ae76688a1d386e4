//! The built-in hosts, which stand in for Fission's runtime images: their embedded files, and how each is started.

use std::{
    env, fs, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use tokio::process::Command;

use super::{libraries::Libraries, scratch::Scratch, settings::Settings};
use crate::{
    catalog::{Language, Variables},
    subprocess, toolchain,
};

/// Where a host listens, if not on 127.0.0.1.
pub(super) const ADDRESS_VARIABLE: &str = "TAPLINE_HOST_ADDRESS";
/// If it is set, a host answers a handler's exception with the traceback.
pub(super) const SHOW_ERRORS_VARIABLE: &str = "TAPLINE_HOST_SHOW_ERRORS";
/// Names the folder that takes the place of a pod's `/secrets`.
pub(super) const SECRETS_VARIABLE: &str = "FISSION_SECRETS_DIR";
/// Names the folder that takes the place of a pod's `/configs`.
pub(super) const CONFIGS_VARIABLE: &str = "FISSION_CONFIGS_DIR";
/// Names the file that says which of the author's files the package's were copied from.
pub(super) const ORIGINALS_VARIABLE: &str = "TAPLINE_HOST_ORIGINALS";
/// The names of the function's own variables, one on each line. The binary host passes those on to the program.
pub(super) const PASS_ON_VARIABLE: &str = "TAPLINE_HOST_PASS_ON";
/// Names the folder into which a host installs libraries.
const LIBRARIES_VARIABLE: &str = "TAPLINE_HOST_LIBRARIES";
/// Names the project, whose `node_modules` a host may use.
const PROJECT_VARIABLE: &str = "TAPLINE_HOST_PROJECT";

macro_rules! embed {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("hosts/", $path)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "node/errors.cjs",
    "node/host.cjs",
    "node/libraries.cjs",
    "node/loader.cjs",
    "node/modules.cjs",
    "node/node_path.mjs",
    "php/host.php",
    "php/tapline_forms.php",
    "php/tapline_function.php",
    "php/tapline_http.php",
    "php/tapline_interfaces.php",
    "php/tapline_logger.php",
    "php/tapline_psr7.php",
    "php/tapline_runtime.php",
    "php/tapline_server.php",
    "python/_tapline_errors.py",
    "python/_tapline_flask.py",
    "python/_tapline_gevent.py",
    "python/_tapline_imports.py",
    "python/_tapline_libraries.py",
    "python/_tapline_loader.py",
    "python/_tapline_plain.py",
    "python/_tapline_server.py",
    "python/_tapline_views.py",
    "python/_tapline_wsgi.py",
    "python/fastapi_host.py",
    "python/host.py",
];

pub(super) fn write_hosts(folder: &Path) -> io::Result<()> {
    FILES.iter().try_for_each(|(relative, content)| {
        let path = folder.join(relative);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, content)
    })
}

/// The command that starts the language's host, whose libraries are installed first if they are missing.
///
/// `hosts` is the folder that was given to [`write_hosts`], and `variables` are those that the host will have.
pub(super) async fn command(
    language: Language,
    hosts: &Path,
    settings: &Settings,
    variables: &Variables,
) -> anyhow::Result<Command> {
    let entry_point = match language {
        Language::Python => {
            // Only WebSockets need gevent, so other functions can do without it.
            if wants_gevent(settings, variables)
                && let Err(error) = libraries(language, &["gevent_ws"], hosts, settings).await
            {
                tracing::warn!("Python functions cannot take WebSockets: {error:#}");
            }
            "python/host.py"
        }
        Language::FastApi => {
            libraries(language, &["fastapi", "uvicorn"], hosts, settings).await?;
            "python/fastapi_host.py"
        }
        Language::Node => {
            libraries(language, &["express", "ws"], hosts, settings).await?;
            "node/host.cjs"
        }
        Language::Php => "php/host.php",
        Language::Go => return super::go::command().await,
        Language::Binary => {
            let mut command = Command::new(own_executable().context("cannot find Tapline's own executable")?);
            command.arg0("tapline").args(["host", "binary"]);
            return Ok(command);
        }
    };
    script(language, &hosts.join(entry_point), settings)
}

fn wants_gevent(settings: &Settings, variables: &Variables) -> bool {
    let name = "WSGI_FRAMEWORK";
    let given = variables.0.get(name).or_else(|| settings.variables.0.get(name)).cloned();
    given.or_else(|| env::var(name).ok()).is_some_and(|framework| framework == "GEVENT")
}

/// Finds or installs libraries that the language's installer knows, such as `debugpy`, and returns a folder for each.
/// For Python that is the folder to put on the module search path.
pub(super) async fn libraries(
    language: Language,
    names: &[&str],
    hosts: &Path,
    settings: &Settings,
) -> anyhow::Result<Vec<PathBuf>> {
    let installer = if language == Language::Node { "node/libraries.cjs" } else { "python/_tapline_libraries.py" };
    let mut installer = script(language, &hosts.join(installer), settings)?;
    subprocess::hide_own_variables(&mut installer);
    installer.args(names).envs(&settings.variables.0).current_dir(hosts);
    Ok(settings.libraries.provide(installer).await?)
}

fn script(language: Language, file: &Path, settings: &Settings) -> anyhow::Result<Command> {
    let project = settings.project.as_deref();
    let mut command = Command::new(toolchain::find(language, project)?);
    if matches!(language, Language::Python | Language::FastApi) {
        command.args(["-u", "-B"]);
    }
    let folders = [(LIBRARIES_VARIABLE, settings.libraries.cache()), (PROJECT_VARIABLE, project)];
    command.arg(file).envs(folders.into_iter().filter_map(|(name, folder)| Some((name, folder?))));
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
    let settings = Settings { libraries: Libraries::in_cache(), ..Settings::default() };
    let mut command = command(language, &scratch.path, &settings, &Variables::default()).await?;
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
