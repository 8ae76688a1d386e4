//! `tapline run --debug`: runs one function from the author's own files, in one worker under a debugger.

use std::{
    env,
    ffi::OsString,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use backon::{ConstantBuilder, Retryable};
use tokio::process::Command;

use super::{DebugSettings, LONGEST_WAIT, Settings, builtin};
use crate::{
    build::Artifact,
    catalog::{Archive, Change, Code, Function, Language, PodPolicy, Provisioned},
    contract::{FunctionConfig, FunctionKind, Key, Limits, PoolLimits},
    toolchain,
};

/// The debugger of a worker that was just killed may take a moment to close its port.
const PORT_RETRY: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(60);
const INSTALL_DELVE: &str = "Delve (go install github.com/go-delve/delve/cmd/dlv@latest)";

impl DebugSettings {
    /// Gives the function one worker and no time limit. The worker starts before any call, so a debugger can attach.
    pub(super) fn adjust(&self, change: Change) -> Change {
        let function = match &change {
            Change::Function(function) if *function.config.meta.key() == self.function => function,
            _ => return change,
        };
        let limits = function.config.limits;
        let pool = PoolLimits { concurrency: NonZeroU32::MIN, once_only: false, ..limits.kind.pool_limits() };
        let limits =
            Limits { kind: FunctionKind::Pooled(pool), function_timeout: LONGEST_WAIT, streaming: None, ..limits };
        let provisioned = Some(Arc::new(Provisioned { target: 1, windows: Vec::new() }));
        Change::Function(Arc::new(Function {
            config: Arc::new(FunctionConfig { limits, ..FunctionConfig::clone(&function.config) }),
            scaling: None,
            pod_policy: PodPolicy { provisioned, ..PodPolicy::default() },
            ..Function::clone(function)
        }))
    }
}

/// How one worker is debugged.
pub(super) struct Debugger {
    /// `None` for a `--runtime` command.
    language: Option<Language>,
    /// `None` if the language has no debugger here.
    address: Option<SocketAddr>,
    /// The author's own file or folder. `None` if the package is not one of those, so that a copy must run.
    pub real_path: Option<PathBuf>,
    /// What the build installed, which the author's folder lacks.
    dependencies: Option<PathBuf>,
}

impl Debugger {
    pub fn new(settings: &DebugSettings, language: Option<Language>, code: &Code, artifact: Option<&Artifact>) -> Self {
        let usual_port = match language {
            Some(Language::Python | Language::FastApi) => Some(5678),
            Some(Language::Node) => Some(9229),
            Some(Language::Go) => Some(2345),
            _ => None,
        };
        let real_path = real_path(&code.archive).filter(|_| artifact.is_none_or(Artifact::has_source_unchanged));
        Self {
            language,
            // Whoever reaches a debugger can run any code, so it never leaves loopback.
            address: usual_port.map(|usual| (Ipv4Addr::LOCALHOST, settings.port.unwrap_or(usual)).into()),
            dependencies: real_path.as_ref().and(artifact).and_then(Artifact::dependencies).map(Path::to_owned),
            real_path,
        }
    }

    /// Puts the command that starts a host under the debugger.
    pub async fn wrap(&self, mut host: Command, hosts: &Path, settings: &Settings) -> anyhow::Result<Command> {
        let Some((language, address)) = self.language.zip(self.address) else { return Ok(host) };
        let is_free = || async { TcpListener::bind(address).map(drop) };
        let taken = || format!("the debugger cannot listen on {address}; choose another port with --debug-port");
        is_free.retry(PORT_RETRY).await.with_context(taken)?;
        let mut flags = Vec::<OsString>::new();
        match language {
            Language::Go => {
                host.env("TAPLINE_HOST_DELVE", toolchain::on_path("dlv", INSTALL_DELVE)?);
                host.env("TAPLINE_HOST_DEBUG_ADDRESS", address.to_string());
                return Ok(host);
            }
            Language::Node => {
                flags.push(format!("--inspect={address}").into());
                if let Some(dependencies) = &self.dependencies {
                    host.env("NODE_PATH", search_path("NODE_PATH", &dependencies.join("node_modules"))?);
                    flags.extend(["--import".into(), hosts.join("node/node_path.mjs").into()]);
                }
            }
            _ => {
                let folders = builtin::libraries(language, &["debugpy"], hosts, settings).await?;
                flags.push("-Xfrozen_modules=off".into());
                flags.extend(folders.iter().map(|folder| folder.join("debugpy").into()));
                flags.extend(["--listen".into(), address.to_string().into()]);
                if let Some(dependencies) = &self.dependencies {
                    host.env("PYTHONPATH", search_path("PYTHONPATH", dependencies)?);
                }
            }
        }
        Ok(with_flags_before_script(&host, flags))
    }

    /// Tells the author how to attach. `copy` is where the worker's own copy of the package is.
    pub fn instructions(&self, function: &Key, copy: &Path) -> String {
        let place = match (&self.real_path, self.language) {
            (_, Some(Language::Go)) => String::new(),
            (Some(path), _) => format!(" from {}", path.display()),
            (None, _) => {
                format!(" from the copy {}, since its package is not one of your folders as it is,", copy.display())
            }
        };
        let attach = match self.language.zip(self.address) {
            None => "Tapline starts no debugger for its language.".to_owned(),
            Some((Language::Go, address)) => format!(
                "Delve listens on {address}. Attach with `dlv connect {address}`, or from VS Code with\n  \
                 {{\"type\": \"go\", \"request\": \"attach\", \"mode\": \"remote\", \"port\": {}}}",
                address.port()
            ),
            Some((Language::Node, address)) => format!(
                "The inspector listens on {address}. Attach with `node inspect {address}`, chrome://inspect, or from \
                 VS Code with\n  {{\"type\": \"node\", \"request\": \"attach\", \"port\": {}, \"restart\": true}}",
                address.port()
            ),
            Some((_, address)) => format!(
                "debugpy listens on {address}. Attach from VS Code, or another client of the Debug Adapter Protocol, \
                 with\n  {{\"type\": \"debugpy\", \"request\": \"attach\", \"connect\": {{\"port\": {}}}}}",
                address.port()
            ),
        };
        format!("{function} runs{place} in one worker with no timeout.\n{attach}")
    }
}

/// The file or folder that has every file of the archive at its place in the package.
fn real_path(archive: &Archive) -> Option<PathBuf> {
    match archive {
        Archive::File(file) if file.extension().is_none_or(|extension| extension != "zip") => Some(file.clone()),
        Archive::Tree(files) => {
            let (name, path) = files.first_key_value()?;
            let root = path.ancestors().nth(name.components().count())?;
            files.iter().all(|(name, path)| root.join(name) == *path).then(|| root.to_owned())
        }
        _ => None,
    }
}

/// The value of a variable such as `PYTHONPATH`, with `folder` in front.
fn search_path(variable: &str, folder: &Path) -> anyhow::Result<OsString> {
    let inherited = env::var_os(variable);
    Ok(env::join_paths([folder.to_owned()].into_iter().chain(inherited.iter().flat_map(env::split_paths)))?)
}

fn with_flags_before_script(host: &Command, flags: Vec<OsString>) -> Command {
    let host = host.as_std();
    let mut arguments: Vec<_> = host.get_args().map(ToOwned::to_owned).collect();
    let script = arguments.pop();
    let mut command = Command::new(host.get_program());
    command.args(arguments).args(flags).args(script);
    command.envs(host.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_package_that_is_one_folder_or_file_has_a_real_path() {
        let tree = |files: [(&str, &str); 2]| Archive::Tree(Arc::new(files.map(|(a, b)| (a.into(), b.into())).into()));
        assert_eq!(real_path(&tree([("a/b.py", "/p/f/a/b.py"), ("c.py", "/p/f/c.py")])), Some("/p/f".into()));
        assert_eq!(real_path(&tree([("a.py", "/p/f/a.py"), ("c.py", "/p/shared/c.py")])), None);
        assert_eq!(real_path(&Archive::File("/p/f.py".into())), Some("/p/f.py".into()));
        assert_eq!(real_path(&Archive::File("/p/f.zip".into())), None);
    }
}
