//! A real control plane with the test node, on which a test installs the chart and applies functions.

use std::{env, fs, net::SocketAddr, path::PathBuf, thread};

use serde_json::Value;

use super::{Api, Cluster, path_of};
use crate::harness::{Call, CommandOutput, Function, PendingCall, Pid, Probe, Trigger, run_to_end, tapline, until};

const LINES_SHOWN_ON_FAILURE: usize = 40;

/// The process of `tests/cluster/up`. SIGUSR1 makes it stop the API server, and SIGUSR2 start it again.
pub fn launcher_pid(control_plane: &Cluster) -> Pid {
    Pid(fs::read_to_string(control_plane.kubeconfig.with_file_name("pid")).unwrap().parse().unwrap())
}

pub struct TestCluster {
    pub api: Api,
    pub control_plane: Cluster,
    pub probe: Probe,
}

impl TestCluster {
    /// Without `TAPLINE_TEST_CRDS` it has no CRDs, so that Helm installs the chart's.
    pub async fn start() -> Self {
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
        let control_plane = Cluster::start_with(&[&programs, flags].concat());
        Self { api: Api(control_plane.client().await), control_plane, probe }
    }

    /// A path in the folder of `tests/cluster/up`.
    pub fn file(&self, path: &str) -> PathBuf {
        self.control_plane.kubeconfig.with_file_name(path)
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
    pub async fn tapline(&self, words: &str) -> CommandOutput {
        run_to_end(tapline().args(words.split(' ')).env("KUBECONFIG", &self.control_plane.kubeconfig)).await
    }

    /// Sends a request to each address, and returns once all of them are in the function, waiting at the gate.
    pub async fn hold_requests(&self, routers: &[SocketAddr], function: &Function, gate: &str) -> Vec<PendingCall> {
        let target = format!("{}?hold={gate}", function.path());
        let held = routers.iter().map(|&router| Call::new(router, "GET", &target).start()).collect();
        let arrived = || self.probe.calls(&function.name).iter().filter(|seen| seen.target.ends_with(gate)).count();
        until("the held requests to arrive", async || arrived() == routers.len()).await;
        held
    }

    /// Opens the gate, and checks that each request that waited there gets a 200.
    pub async fn finish_requests(&self, held: Vec<PendingCall>, gate: &str) {
        self.probe.open(gate);
        for request in held {
            request.reply().await.ok();
        }
    }

    /// Waits for a condition that is about the object's current generation, and returns the object as stored.
    pub async fn until_condition(&self, object: &Value, kind: &str, status: &str, reason: &str) -> Value {
        let holds = |stored: &Value| {
            stored["status"]["conditions"].as_array().into_iter().flatten().any(|it| {
                (it["type"] == kind && it["status"] == status && it["reason"] == reason)
                    && it["observedGeneration"] == stored["metadata"]["generation"]
            })
        };
        self.api.until(&path_of(object), &format!("{kind} {status} for {reason}"), holds).await
    }

    /// The path of the trigger that `apply` makes for the function.
    pub fn url(function: &Function) -> String {
        format!("/{}/{}", function.namespace, function.name)
    }

    /// What service accounts asked of the API server, by its audit log.
    pub fn audit(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.file("control-plane/audit.log")).unwrap();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Detects a missing RBAC rule in the chart, even if the executor copes with being refused.
    pub fn assert_nothing_was_forbidden(&self) {
        let audit = self.audit();
        assert!(!audit.is_empty(), "no service account has called the API server");
        let forbidden = audit.iter().filter(|call| call["annotations"]["authorization.k8s.io/decision"] == "forbid");
        let forbidden: Vec<_> = forbidden.map(|call| format!("{} {}", call["verb"], call["requestURI"])).collect();
        assert!(forbidden.is_empty(), "{forbidden:#?}");
    }
}

impl Drop for TestCluster {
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
