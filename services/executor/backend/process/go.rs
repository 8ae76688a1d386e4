//! The built-in host for Go. A plugin opens only in a program from the same compiler, so the host is compiled on this
//! machine, once for each version of Go.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};
use tokio::{process::Command, sync::OnceCell};
use tracing::info;

use crate::{cache, catalog::Language, subprocess, toolchain};

const SOURCES: [(&str, &str); 2] =
    [("host.go", include_str!("hosts/go/host.go")), ("delve.go", include_str!("hosts/go/delve.go"))];
const COMPILE_TIME_LIMIT: Duration = Duration::from_secs(10 * 60);
/// Keeps `go` from fetching the newer compiler that a `go.mod` asks for, whose plugin the host could not open.
pub(super) const LOCAL_TOOLCHAIN: (&str, &str) = ("GOTOOLCHAIN", "local");

pub(super) async fn command() -> anyhow::Result<Command> {
    static HOST: OnceCell<PathBuf> = OnceCell::const_new();
    Ok(Command::new(HOST.get_or_try_init(find_or_compile).await?))
}

async fn find_or_compile() -> anyhow::Result<PathBuf> {
    let folder = cache::folder("go-hosts")?;
    // These are the settings in which a plugin and its host must agree.
    let settings = go(&folder, &["env", "GOVERSION", "GOROOT", "GOARCH", "GOFLAGS", "GOEXPERIMENT"]).await?;
    let host = folder.join(hex::encode(&Sha256::digest(format!("{settings}{SOURCES:?}"))[..16]));
    if !host.exists() {
        info!("compiling the host for Go");
        let work = tempfile::tempdir_in(&folder)?;
        SOURCES.iter().try_for_each(|(name, text)| fs::write(work.path().join(name), text))?;
        go(work.path(), &["build", "-o", "host", SOURCES[0].0, SOURCES[1].0]).await?;
        fs::rename(work.path().join("host"), &host)?;
    }
    Ok(host)
}

async fn go(folder: &Path, arguments: &[&str]) -> anyhow::Result<String> {
    let mut command = Command::new(toolchain::find(Language::Go, None)?);
    command.args(arguments).current_dir(folder).envs([LOCAL_TOOLCHAIN, ("GOWORK", "off"), ("CGO_ENABLED", "1")]);
    let finished = subprocess::run(command, COMPILE_TIME_LIMIT).await.context("cannot run go")?;
    ensure!(
        finished.status.is_some_and(|status| status.success()),
        "cannot compile the host for Go:\n{}",
        finished.log
    );
    Ok(finished.log)
}
