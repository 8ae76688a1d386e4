//! A running `tapline` process, with the addresses that it listens on.

use std::{env, ffi::OsStr, net::SocketAddr, process::Command, time::Duration};

use serde_json::Value;
use tapline::contract::{Client, FunctionInfo};
use tempfile::TempDir;

use super::{Call, Process, SeenRequest, eventually, run_ok, until, until_within, with_timeout};

/// The binary under test.
pub fn tapline() -> Command {
    tapline_at(env!("CARGO_BIN_EXE_tapline"))
}

/// A command for this binary, without those of the developer's variables that would configure Tapline.
pub fn tapline_at(binary: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(binary);
    let is_setting = |name: &str| ["TAPLINE_", "FISSION_", "ROUTER_", "OTEL_"].iter().any(|own| name.starts_with(own));
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_setting)) {
        command.env_remove(name);
    }
    command.env("TAPLINE_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"));
    command.env("XDG_STATE_HOME", concat!(env!("CARGO_TARGET_TMPDIR"), "/state"));
    command
}

pub struct Service {
    pub process: Process,
    router: Option<SocketAddr>,
    grpc: Option<SocketAddr>,
    metrics: SocketAddr,
    /// A killed Tapline cannot remove its own temporary files.
    _scratch: TempDir,
}

impl Service {
    /// Starts `tapline run`, `executor` or `router` on ports of its own choice. A router has its routes on return.
    pub async fn start(command: &mut Command) -> Self {
        let subcommand = command.get_args().next().expect("a subcommand");
        let has_router = subcommand != "executor";
        let has_grpc = subcommand != "router";
        for (flag, wanted) in [("--listen", has_router), ("--grpc", has_grpc), ("--metrics", true)] {
            if wanted && command.get_args().all(|given| given != flag) {
                command.args([flag, "127.0.0.1:0"]);
            }
        }
        let scratch = tempfile::tempdir().unwrap();
        let mut process = Process::spawn(command.env("TMPDIR", scratch.path()));
        let router = if has_router { Some(process.listener("router").await) } else { None };
        let grpc = if has_grpc { Some(process.listener("grpc").await) } else { None };
        let metrics = process.listener("metrics").await;
        let service = Self { process, router, grpc, metrics, _scratch: scratch };
        if has_router {
            service.until_status("/readyz", 200).await;
        }
        service
    }

    /// Starts one more router for this executor.
    pub async fn add_router(&self, flags: &[&str]) -> Self {
        Self::start(tapline().args(["router", "--executor", &self.grpc_url()]).args(flags)).await
    }

    pub fn router_address(&self) -> SocketAddr {
        self.router.expect("an executor has no router")
    }

    pub fn grpc_address(&self) -> SocketAddr {
        self.grpc.expect("a router serves no gRPC")
    }

    pub fn metrics_address(&self) -> SocketAddr {
        self.metrics
    }

    pub fn grpc_url(&self) -> String {
        format!("http://{}", self.grpc_address())
    }

    pub fn request(&self, method: &str, target: &str) -> Call {
        Call::new(self.router_address(), method, target)
    }

    pub fn get(&self, target: &str) -> Call {
        self.request("GET", target)
    }

    pub fn post(&self, target: &str) -> Call {
        self.request("POST", target)
    }

    /// Calls a probe function, which must answer 200.
    pub async fn call(&self, target: &str) -> SeenRequest {
        self.get(target).await.seen()
    }

    pub async fn until_status(&self, target: &str, status: u16) {
        until(&format!("{target} to answer {status}"), async || self.get(target).await.status == status).await;
    }

    /// With an empty cache, Go first compiles its standard library.
    pub async fn until_built(&self) {
        until_within(Duration::from_secs(300), "the build", async || self.process.log().contains("built Package"))
            .await;
    }

    /// Retries, because an executor listens before it has read its folder and a `Client` may time out meanwhile.
    pub async fn client(&self) -> Client {
        eventually("a gRPC connection", async || Client::connect(&self.grpc_url()).await.ok()).await
    }

    /// The grpcurl command that calls a method of this executor with `data` as its request.
    pub fn grpcurl(&self, method: &str, data: &str) -> Command {
        let mut command = Command::new("grpcurl");
        command.args(["-plaintext", "-d", data, &self.grpc_address().to_string(), method]);
        command
    }

    /// A command such as `tapline status`, for this executor.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = tapline();
        command.args(words).args(["--executor", &self.grpc_url()]);
        command
    }

    /// Runs such a command, and returns what it printed.
    pub async fn ask(&self, words: &[&str]) -> String {
        run_ok(&mut self.command(words)).await.stdout
    }

    /// Runs such a command with `--json`, and returns each document that it printed.
    pub async fn ask_json(&self, words: &[&str]) -> Vec<Value> {
        run_ok(self.command(words).arg("--json")).await.documents()
    }

    /// What the executor lists for the function of this name, in whichever namespace.
    pub async fn function(&self, name: &str) -> FunctionInfo {
        let functions = with_timeout("the listing", self.client().await.functions()).await.unwrap();
        functions.into_iter().find(|function| function.meta.name().as_str() == name).expect("a listed function")
    }

    pub async fn until_function(&self, name: &str, what: &str, holds: impl Fn(&FunctionInfo) -> bool) {
        until(&format!("{name} to have {what}"), async || holds(&self.function(name).await)).await;
    }

    pub async fn metrics_page(&self) -> String {
        Call::new(self.metrics, "GET", "/metrics").await.ok()
    }

    /// The value of a gauge that has no labels.
    pub async fn gauge(&self, name: &str) -> usize {
        let page = self.metrics_page().await;
        page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).expect(name)
    }

    /// The sum of a counter's series for the function of this name.
    pub async fn counter(&self, metric: &str, function: &str) -> u64 {
        let page = self.metrics_page().await;
        let start = format!("{metric}{{");
        let label = format!("function_name=\"{function}\"");
        let series = page.lines().filter(|line| line.starts_with(&start) && line.contains(&label));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().expect(line)).sum()
    }
}
