//! A cluster before Tapline is installed, and the functions that a test puts on it.

use std::{env, fs, path::PathBuf, thread};

use serde_json::Value;

use super::{Api, Cluster};
use crate::harness::{Finished, Function, Probe, Trigger, finish, tapline};

const LINES_SHOWN_ON_FAILURE: usize = 40;

pub struct Site {
    pub api: Api,
    pub cluster: Cluster,
    pub probe: Probe,
}

impl Site {
    /// Without `TAPLINE_TEST_CRDS` it has no CRDs, so that Helm installs the chart's.
    pub async fn bare() -> Self {
        Self::start_with(if env::var_os("TAPLINE_TEST_CRDS").is_some() { &[] } else { &["--no-crds"] }).await
    }

    /// For functions that are there before Tapline is.
    pub async fn with_crds() -> Self {
        Self::start_with(&[]).await
    }

    /// With these flags of `tests/cluster/up`.
    pub async fn start_with(flags: &[&str]) -> Self {
        let probe = Probe::new();
        let programs = ["--tapline", env!("CARGO_BIN_EXE_tapline"), "--probe", probe.folder().to_str().unwrap()];
        let cluster = Cluster::start_with(&[&programs, flags].concat());
        Self { api: Api(cluster.client().await), cluster, probe }
    }

    /// A path in the folder of `tests/cluster/up`.
    pub fn file(&self, path: &str) -> PathBuf {
        self.cluster.kubeconfig.with_file_name(path)
    }

    /// Adds or replaces the function, with its Package, its Environment and a trigger for `/NAMESPACE/NAME`.
    /// Returns the Function as stored.
    pub async fn apply(&self, function: &Function) -> Value {
        let mut environment = function.environment_object();
        // What Fission's CLI writes.
        environment["spec"]["terminationGracePeriod"] = 360.into();
        self.api.apply(&environment).await;
        self.api.apply(&function.package_object()).await;
        let stored = self.api.apply(&function.function_object()).await;
        self.api.apply(&Trigger::url(&Self::url(function), function).object(&function.name)).await;
        stored
    }

    /// Runs `tapline` to its end, as the cluster's administrator.
    pub async fn tapline(&self, words: &str) -> Finished {
        finish(tapline().args(words.split(' ')).env("KUBECONFIG", &self.cluster.kubeconfig)).await
    }

    pub fn url(function: &Function) -> String {
        format!("/{}/{}", function.namespace, function.name)
    }

    /// What service accounts asked of the API server, by its audit log.
    pub fn audit(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.file("control-plane/audit.log")).unwrap();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Finds a verb that the chart does not grant, even where the executor gets by without it.
    pub fn assert_nothing_was_forbidden(&self) {
        let audit = self.audit();
        assert!(!audit.is_empty(), "no service account has called the API server");
        let forbidden = audit.iter().filter(|call| call["annotations"]["authorization.k8s.io/decision"] == "forbid");
        let forbidden: Vec<_> = forbidden.map(|call| format!("{} {}", call["verb"], call["requestURI"])).collect();
        assert!(forbidden.is_empty(), "{forbidden:#?}");
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        for path in glob::glob(self.file("logs/*/*/*.log").to_str().unwrap()).unwrap().flatten() {
            let log = fs::read_to_string(&path).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..];
            eprintln!("--- {}\n{}", path.display(), last.join("\n"));
        }
    }
}
