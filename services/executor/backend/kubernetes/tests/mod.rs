//! The back end against a real API server and the test node. This file holds what the tests share.

mod claims;
mod faulty_api;
mod pools;
mod quotas;
mod restart;
mod rules;
mod running_pods;
mod scale;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{Api, ResourceExt, api::ListParams};
use tokio::time::timeout;

use self::faulty_api::{Fault, FaultyApi};
use super::{
    state::{Health, ObservedDeployment, ObservedPod, Pool},
    *,
};
use crate::{
    catalog::Workload,
    contract::{Revision, Uid},
    executor::backend::{
        EvictPod, StartError, StartedPod,
        contract::{self, Subject, TEST_TIMEOUT, answering, call, until},
    },
    kubernetes::labels,
    testing::{self, cluster::Cluster},
};

const AT_ONCE: Duration = Duration::from_secs(1);
const GENERIC: &str = "executorType=tapline,managed=true";
const CLAIMED: &str = "executorType=tapline,managed=false";

struct Fixture {
    cluster: Cluster,
    client: kube::Client,
    pods: Api<Pod>,
    deployments: Api<Deployment>,
}

/// A back end that has adopted its pods, and its connection to the API server.
struct Executor {
    backend: KubernetesBackend,
    api: FaultyApi,
    inheritance: parking_lot::Mutex<Inheritance>,
}

impl Fixture {
    async fn new() -> Self {
        let cluster = Cluster::start();
        let client = cluster.client().await;
        let pods = Api::default_namespaced(client.clone());
        let deployments = Api::default_namespaced(client.clone());
        Self { cluster, client, pods, deployments }
    }

    async fn executor(&self) -> Executor {
        self.executor_with(config(), FaultyApi::default()).await
    }

    async fn executor_with(&self, config: Config, api: FaultyApi) -> Executor {
        let backend = KubernetesBackend::connect(api.around(self.client.clone()), config).await.unwrap();
        let inheritance = timeout(TEST_TIMEOUT, backend.inherit()).await.unwrap().unwrap();
        Executor { backend, api, inheritance: inheritance.into() }
    }

    async fn list(&self, labels: &str) -> Vec<Pod> {
        self.pods.list(&ListParams::default().labels(labels)).await.unwrap().items
    }

    async fn names(&self, labels: &str) -> BTreeSet<String> {
        self.list(labels).await.iter().map(ResourceExt::name_any).collect()
    }

    /// Waits until exactly so many pods match, all of them ready.
    async fn until_ready(&self, labels: &str, count: usize) -> BTreeSet<String> {
        let is_ready = |pod: ObservedPod| pod.health == Health::Ready && pod.deletion_grace.is_none();
        until(&format!("{count} pods with {labels} are ready"), async || {
            let pods = self.list(labels).await;
            pods.len() == count && pods.into_iter().filter_map(ObservedPod::new).all(is_ready)
        })
        .await;
        self.names(labels).await
    }

    async fn pools(&self) -> Vec<Deployment> {
        self.deployments.list(&ListParams::default()).await.unwrap().items
    }
}

impl Executor {
    fn set(&self, environment: &Environment) {
        self.backend.set_environment(Arc::new(environment.clone()));
    }

    /// The function answers with its name.
    fn start(&self, function: &str, environment: &Environment) -> BoxFuture<'static, Result<StartedPod, StartError>> {
        self.start_with(function, environment, Box::new(|_| false))
    }

    fn start_with(
        &self,
        function: &str,
        environment: &Environment,
        evict_pod: EvictPod,
    ) -> BoxFuture<'static, Result<StartedPod, StartError>> {
        let code = contract::code(environment, &answering(function));
        self.backend.start(
            testing::config(function, 1, testing::limits(10, 1)),
            code,
            StartHooks { evict_pod, ..Default::default() },
        )
    }
}

fn config() -> Config {
    Config {
        installation: Installation { instance: "test".into(), namespace: Namespace::new("default").unwrap() },
        namespaces: None,
        settings: Settings {
            fetcher_image: "tapline:1".into(),
            pull_policy: "IfNotPresent".into(),
            fetcher_resources: Default::default(),
            patch: None,
            loader_key: String::new(),
            unsafe_specs: None,
            exec_sleep: false,
            router_url: None,
        },
        lazy_pools: false,
        builder_accounts: false,
        storage_secret: None,
        insecure_registries: Vec::new(),
        storage_namespace: Namespace::new("fission").unwrap(),
    }
}

fn environment(name: &str, pool_size: u32) -> Environment {
    let workload = Workload {
        uid: Uid::new(format!("uid-{}", name.len())).unwrap(),
        namespace: Namespace::new("default").unwrap(),
        labels: Default::default(),
        annotations: Default::default(),
        container: None,
        pod_spec: None,
        resources: Default::default(),
        image_pull_secret: None,
        grace_seconds: 360,
        allows_external_network: false,
    };
    let plain = crate::fetcher::testing::environment(name);
    Environment { pool_size, image: "python-env".into(), workload: Some(Arc::new(workload)), ..plain }
}

fn no_pod(started: Result<StartedPod, StartError>) -> String {
    match started.map(|pod| pod.name) {
        Err(StartError::NoPod(reason)) => reason,
        other => panic!("expected no pod, got {other:?}"),
    }
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn pods_keep_the_contract() {
    let fixture = Fixture::new().await;
    let executor = fixture.executor().await;
    let specialized = || -> BoxFuture<'_, usize> { Box::pin(async { fixture.list(CLAIMED).await.len() }) };
    let environment = environment("python", 0);
    contract::check(Subject { backend: &executor.backend, environment, specialized: &specialized }).await;
}
