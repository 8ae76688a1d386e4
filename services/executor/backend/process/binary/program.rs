//! Runs a function's program for one request.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    io,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, ensure};
use http::request::Parts;
use tokio::{
    fs,
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use super::{MAX_BODY_BYTES, script};
use crate::{
    executor::backend::process::builtin::{CONFIGS_VARIABLE, PASS_ON_VARIABLE, SECRETS_VARIABLE},
    subprocess::Group,
};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

enum Kind {
    Compiled,
    Shebang,
    ShellScript,
}

pub(super) struct Program {
    path: PathBuf,
    kind: Kind,
    /// The environment variables that do not depend on the request.
    variables: Vec<(String, OsString)>,
    /// Added to the report of a failure.
    advice: String,
    /// Programs run outside the host's process group, so that a SIGTERM for the host does not cut requests short.
    group: Group,
}

impl Program {
    pub async fn load(target: &Path, entry_point: &str, userfunc: &Path) -> anyhow::Result<Self> {
        let is_folder = fs::metadata(target).await.is_ok_and(|found| found.is_dir());
        ensure!(!is_folder || !entry_point.is_empty(), "the package has several files: functionName must name one");
        let path = if is_folder { target.join(entry_point.trim_start_matches('/')) } else { target.to_owned() };
        let unreadable = || format!("cannot read the program {}", path.display());
        let metadata = fs::metadata(&path).await.with_context(unreadable)?;
        ensure!(metadata.is_file(), "{} is not a regular file", path.display());

        let mut leading_bytes = Vec::new();
        fs::File::open(&path).await.with_context(unreadable)?.take(4).read_to_end(&mut leading_bytes).await?;
        let kind = match &leading_bytes[..] {
            // ELF, Mach-O, and Mach-O for several architectures.
            b"\x7fELF" | b"\xcf\xfa\xed\xfe" | b"\xca\xfe\xba\xbe" => Kind::Compiled,
            [b'#', b'!', ..] => Kind::Shebang,
            _ => Kind::ShellScript,
        };
        // A file outside the volume is the author's own, and stays as it is.
        if metadata.permissions().mode() & 0o111 == 0 && path.starts_with(userfunc) {
            // Zips often lose the execute bit. If it cannot be set, a script can still be run by the shell.
            let _ = fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).await;
        }

        let inherited = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
        let package = is_folder.then(|| target.to_owned());
        let search_path = env::join_paths(env::split_paths(&inherited).chain(package).chain([userfunc.to_owned()]))?;
        let own = env::var(PASS_ON_VARIABLE).unwrap_or_default();
        let names = own.lines().chain([SECRETS_VARIABLE, CONFIGS_VARIABLE, "FISSION_ROUTER_URL"]);
        let passed_on = names.filter_map(|name| Some((name, env::var_os(name)?)));
        let variables = passed_on.chain([("PATH", search_path), ("USERFUNCVOL", userfunc.into())]);
        let variables = variables.map(|(name, value)| (name.to_owned(), value)).collect();
        let advice =
            if matches!(kind, Kind::Compiled) { String::new() } else { script::adapt(&path, userfunc).await? };
        Ok(Self { path, kind, variables, advice, group: Group::new().await? })
    }

    /// Returns what the program printed, if it succeeded.
    pub async fn run(&self, request: &Parts, body: &[u8]) -> anyhow::Result<Vec<u8>> {
        let mut child = self.spawn(request, body.len()).context("cannot start the program")?;
        let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("the program has no pipes")?;
        let feed = async move {
            // A program need not read its input.
            let _ = stdin.write_all(body).await;
            drop(stdin);
            std::future::pending().await
        };
        let collect = async {
            let mut output = Vec::new();
            stdout.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut output).await?;
            ensure!(output.len() <= MAX_BODY_BYTES, "the program printed more than {MAX_BODY_BYTES} bytes");
            let status = child.wait().await?;
            ensure!(status.success(), "the program failed ({status}){}", self.advice);
            Ok(output)
        };
        tokio::select! {
            never = feed => never,
            output = collect => output,
        }
    }

    fn spawn(&self, request: &Parts, body_length: usize) -> io::Result<Child> {
        let spawn = |command: &mut Command| {
            command
                .env_clear()
                .envs(header_variables(request))
                .envs(self.variables.iter().cloned())
                .env("REQUEST_METHOD", request.method.as_str())
                .env("REQUEST_URI", request.uri.to_string())
                .env("CONTENT_LENGTH", body_length.to_string());
            self.group.spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
        };
        let directly = || spawn(&mut Command::new(&self.path));
        let by_shell = || spawn(Command::new("/bin/sh").arg(&self.path));
        match self.kind {
            Kind::Compiled => directly(),
            // Fission ignores the `#!` line, so a script that works there may name an interpreter that does not exist.
            Kind::Shebang => directly().or_else(|_| by_shell()),
            Kind::ShellScript => by_shell(),
        }
    }
}

/// Each header's first value, under Fission's name with dashes and under one with underscores, which a shell can read.
fn header_variables(request: &Parts) -> BTreeMap<String, &OsStr> {
    let mut variables = BTreeMap::new();
    // HTTP_PROXY would let a caller divert the program's own requests.
    for name in request.headers.keys().filter(|name| *name != "proxy") {
        let value = OsStr::from_bytes(request.headers[name].as_bytes());
        let variable = format!("HTTP_{}", name.as_str().to_ascii_uppercase());
        // A caller's `X_Fission_Params_Id` must not pass for the router's `X-Fission-Params-Id`.
        if !variable.starts_with("HTTP_X_FISSION") {
            variables.entry(variable.clone()).or_insert(value);
        }
        if variable.contains('-') && !name.as_str().contains('_') {
            variables.insert(variable.replace('-', "_"), value);
        }
    }
    variables
}
