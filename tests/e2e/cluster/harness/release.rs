//! The chart, installed by Helm and run by the test node.

use std::{fs, net::SocketAddr, process::Command, time::Duration};

use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Pod, TestCluster};
use crate::harness::{Call, Function, eventually, repository, run_ok, until};

pub const RELEASE: &str = "tapline";
/// The release's namespace.
pub const SYSTEM: &str = "tapline-system";
pub const GRPC_PORT: u16 = 50051;
pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/tapline-system/leases/tapline-leader";
const ROUTER_PORT: u16 = 8888;

pub struct Release<'a> {
    cluster: &'a TestCluster,
    /// Where the router's Service is served.
    pub service: SocketAddr,
}

impl TestCluster {
    pub async fn helm(&self, arguments: &[&str]) {
        let mut helm = Command::new("helm");
        helm.arg("--kubeconfig").arg(&self.control_plane.kubeconfig).env("KUBECACHEDIR", self.file("cache"));
        run_ok(helm.args(["--namespace", SYSTEM]).args(arguments)).await;
    }

    /// Installs or upgrades the release, and returns once it has rolled out. Values not given are the chart's,
    /// except that there is one executor.
    pub async fn install(&self, mut values: Value) -> Release<'_> {
        if values["executor"]["replicas"].is_null() {
            values["executor"]["replicas"] = 1.into();
        }
        self.install_as_given(values).await
    }

    pub async fn install_as_given(&self, values: Value) -> Release<'_> {
        self.api.namespace(SYSTEM, json!({"pod-security.kubernetes.io/enforce": "restricted"})).await;
        fs::write(self.file("values.json"), values.to_string()).unwrap();
        let chart = repository().join("helm/tapline");
        let values = self.file("values.json");
        self.helm(&["upgrade", "--install", RELEASE, chart.to_str().unwrap(), "-f", values.to_str().unwrap()]).await;

        let address = |service: &Value| service["metadata"]["annotations"]["test-node/port-80"].as_str()?.parse().ok();
        let path = format!("/api/v1/namespaces/{SYSTEM}/services/{RELEASE}-router");
        let service = self.api.until(&path, "an address", |service| address(service).is_some()).await;
        let release = Release { cluster: self, service: address(&service).unwrap() };
        release.executor().await;
        release.routers().await;
        self.until_watched().await;
        release
    }

    /// The API server puts off the first watches of a new CRD. Until then a Function can overtake its Environment.
    async fn until_watched(&self) {
        let watches = |call: &Value, kind: &str| {
            call["verb"] == "watch" && call["objectRef"]["resource"] == kind && call["responseStatus"]["code"] == 200
        };
        for kind in ["environments", "packages", "functions", "httptriggers"] {
            until(&format!("a watch of {kind}"), async || self.audit().iter().any(|call| watches(call, kind))).await;
        }
    }
}

impl Release<'_> {
    /// The label selector of the `router` or `executor` pods.
    pub fn selector(component: &str) -> String {
        format!("app.kubernetes.io/instance={RELEASE},app.kubernetes.io/component={component}")
    }

    /// Waits for the component's Deployment to roll out.
    pub async fn pods(&self, component: &str) -> Vec<Pod> {
        let rolled_out = |deployment: &Value| {
            let wanted = &deployment["spec"]["replicas"];
            let status = &deployment["status"];
            status["observedGeneration"] == deployment["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "readyReplicas"].iter().all(|count| status[count] == *wanted)
        };
        let deployment = self.cluster.api.until(&Self::deployment(component), "rolled out", rolled_out).await;
        let count = deployment["spec"]["replicas"].as_u64().unwrap().try_into().unwrap();
        self.cluster.api.until_ready_pods(SYSTEM, &Self::selector(component), count).await
    }

    pub async fn executor(&self) -> Pod {
        self.pods("executor").await.remove(0)
    }

    /// Waits for the Lease to name a pod other than this one.
    pub async fn leader_after(&self, last: Option<&Pod>) -> Pod {
        eventually("a leader", async || {
            let lease = self.cluster.api.get(LEASE).await;
            let address = &lease["metadata"]["annotations"]["tapline.io/address"];
            let pods = self.cluster.api.pods(SYSTEM, &Self::selector("executor")).await.into_iter();
            let mut others = pods.filter(|pod| pod.is_ready() && Some(pod) != last);
            let leader = others.find(|pod| *address == pod.address(GRPC_PORT).to_string());
            sleep(Duration::from_millis(100)).await;
            leader
        })
        .await
    }

    pub async fn routers(&self) -> Vec<SocketAddr> {
        self.pods("router").await.iter().map(|pod| pod.address(ROUTER_PORT)).collect()
    }

    pub async fn scale(&self, component: &str, replicas: u32) {
        self.cluster.api.patch(&Self::deployment(component), json!({"spec": {"replicas": replicas}})).await;
    }

    /// Through the Service, which takes the routers in turn.
    pub fn call(&self, function: &Function) -> Call {
        Call::new(self.service, "GET", &function.path())
    }

    /// Applies the function, and returns once every router has it.
    pub async fn deploy(&self, function: &Function) {
        self.cluster.apply(function).await;
        self.until_routed(function, true).await;
    }

    /// Starts no pod: the function's trigger is asked with a method that it does not take.
    pub async fn until_routed(&self, function: &Function, routed: bool) {
        let url = TestCluster::url(function);
        let status = if routed { 405 } else { 404 };
        for router in self.routers().await {
            let answers = async || Call::new(router, "DELETE", &url).await.status == status;
            until(&format!("{url} to answer {status}"), answers).await;
        }
    }

    fn deployment(component: &str) -> String {
        format!("/apis/apps/v1/namespaces/{SYSTEM}/deployments/{RELEASE}-{component}")
    }
}
