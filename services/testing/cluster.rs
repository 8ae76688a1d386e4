//! A real control plane and a test node, from `tests/cluster/up`, for as long as a test holds them.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use kube::config::{KubeConfigOptions, Kubeconfig};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

pub struct Cluster {
    /// An administrator's.
    pub kubeconfig: PathBuf,
    up: Child,
    folder: TempDir,
}

impl Cluster {
    /// With the CRDs in the folder that `TAPLINE_TEST_CRDS` names, or else the chart's. Pods run the `tapline` binary
    /// that was built beside the test's.
    pub fn start() -> Self {
        let tapline = std::env::current_exe().unwrap().parent().unwrap().with_file_name("tapline");
        Self::start_with(&["--tapline", tapline.to_str().unwrap()])
    }

    /// With these flags of `tests/cluster/up`, such as `--no-node`.
    pub fn start_with(flags: &[&str]) -> Self {
        let folder = tempfile::Builder::new().prefix("tapline-cluster-").tempdir().unwrap();
        let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/up"));
        command.arg("--until-stdin-closes").arg("--dir").arg(folder.path());
        if let Some(crds) = std::env::var_os("TAPLINE_TEST_CRDS") {
            command.arg("--crds").arg(crds);
        }
        let mut up = command.args(flags).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        let stdout = up.stdout.take().unwrap();
        let cluster = Self { kubeconfig: folder.path().join("kubeconfig"), up, folder };
        BufReader::new(stdout).read_line(&mut line).unwrap();
        assert!(line.starts_with("KUBECONFIG="), "the cluster did not start");
        cluster
    }

    pub async fn client(&self) -> kube::Client {
        let file = Kubeconfig::read_from(&self.kubeconfig).unwrap();
        kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap().try_into().unwrap()
    }

    /// Applies YAML documents.
    pub async fn apply(&self, yaml: &str) {
        self.kubectl(&["apply", "--validate=false", "--filename=-"], yaml).await;
    }

    /// Returns what `kubectl` printed. It must succeed.
    pub async fn kubectl(&self, arguments: &[&str], input: &str) -> String {
        let mut command = tokio::process::Command::new("kubectl");
        command.args(arguments).env("KUBECONFIG", &self.kubeconfig);
        command.env("KUBECACHEDIR", self.folder.path().join("cache"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = child.wait_with_output().await.unwrap();
        assert!(output.status.success(), "kubectl {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its standard input, which ends it.
        let _ = self.up.wait();
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("the cluster's logs are kept in {}", self.folder.path().display());
        }
    }
}
