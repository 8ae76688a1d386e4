//! The steps of docs/migration.md, in and back, with a stand-in for Fission's chart.

use std::{fs, net::SocketAddr, process::Command};

use serde_json::{Value, json};

use super::harness::{Release, SYSTEM, TestCluster};
use crate::harness::{Call, Function, repository, run_ok, until};

const MADE: &str = "tapline.io/instance=tapline";

/// Fission's release. It shares its namespace with Tapline's.
struct Fission<'a>(&'a TestCluster);

impl Fission<'_> {
    async fn helm(&self, arguments: &[&str]) -> String {
        let mut helm = Command::new("helm");
        helm.env("KUBECONFIG", &self.0.control_plane.kubeconfig).env("KUBECACHEDIR", self.0.file("cache"));
        helm.env("HELM_DATA_HOME", self.0.file("helm")).env("HELM_NAMESPACE", SYSTEM).current_dir(repository());
        run_ok(helm.args(arguments)).await.stdout
    }

    /// What `--post-renderer` takes, in Helm 3 or in Helm 4.
    async fn post_renderer(&self) -> &'static str {
        if self.helm(&["version", "--short"]).await.starts_with("v3") {
            return "helm/take-over/post-render";
        }
        self.helm(&["plugin", "install", "./helm/take-over"]).await;
        "tapline-take-over"
    }

    async fn upgrade(&self, revision: &str, flags: &[&str]) {
        let revision = format!("--set=revision={revision}");
        self.helm(&[&["upgrade", "--install", "fission", "tests/cluster/fission", &revision], flags].concat()).await;
    }

    async fn kubectl(&self, words: &str) {
        self.0.control_plane.kubectl(&words.split(' ').chain(["--namespace", SYSTEM]).collect::<Vec<_>>(), "").await;
    }

    /// An upgrade that renames the router's Deployment. The old one serves until the new one does.
    async fn replace_router(&self, old: &str, new: &str, revision: &str, flags: &[&str]) {
        self.kubectl(&format!("annotate deployment/{old} helm.sh/resource-policy=keep")).await;
        self.upgrade(revision, flags).await;
        self.0.api.until_ready_pods(SYSTEM, "svc=router", 2).await;
        self.kubectl(&format!("rollout status deployment/{new}")).await;
        self.kubectl(&format!("delete deployment/{old}")).await;
        self.0.api.until_ready_pods(SYSTEM, "svc=router", 1).await;
    }

    async fn service(&self, name: &str, port: u16) -> SocketAddr {
        let address = |service: &Value| {
            service["metadata"]["annotations"][format!("test-node/port-{port}")].as_str()?.parse().ok()
        };
        let path = format!("/api/v1/namespaces/{SYSTEM}/services/{name}");
        address(&self.0.api.until(&path, "an address", |service| address(service).is_some()).await).unwrap()
    }

    /// Every address that the `fission` command may forward to.
    async fn cli_targets(&self) -> Vec<SocketAddr> {
        let label = "application=fission-router";
        let services = format!("/api/v1/namespaces/{SYSTEM}/services?labelSelector={label}");
        let first = self.0.api.list(&services).await.remove(0);
        let port = first["spec"]["ports"].as_array().unwrap().last().unwrap()["targetPort"].as_u64().unwrap();
        let pods = self.0.api.pods(SYSTEM, label).await;
        pods.iter().filter(|pod| pod.is_ready()).map(|pod| pod.address(port.try_into().unwrap())).collect()
    }

    /// Calls the function as a browser, a timer and the `fission` command do.
    async fn assert_served(&self, function: &Function, by_tapline: bool) {
        let cli = self.cli_targets().await;
        assert!(!cli.is_empty(), "the fission command finds no router");
        self.assert_served_at(cli, function, by_tapline).await;
    }

    /// Calls it through Fission's Services, and at these routers.
    async fn assert_served_at(&self, routers: Vec<SocketAddr>, function: &Function, by_tapline: bool) {
        let public = routers.into_iter().chain([self.service("router", 80).await]);
        let calls = public.map(|address| (address, 8888, TestCluster::url(function)));
        for (address, port, path) in calls.chain([(self.service("router-internal", 8889).await, 8889, function.path())])
        {
            let answer = Call::new(address, "GET", &path).await;
            if by_tapline {
                assert_eq!(answer.seen().function, function.name);
            } else {
                assert_eq!(answer.ok(), format!("fission {port} {path}"));
            }
        }
    }
}

/// Installs or upgrades Tapline, and returns once it serves exactly these of the functions.
async fn serve(fission: &Fission<'_>, served: &[&Function], unserved: &[&Function]) {
    let namespaces: Vec<_> = served.iter().map(|function| &function.namespace).collect();
    let fallback = format!("http://tapline-fallback.{SYSTEM}");
    let values = json!({
        "fissionNamespace": SYSTEM,
        "takeOver": {"enabled": true},
        "namespaces": {"list": namespaces},
        "router": {
            "replicas": 1, "drainSeconds": 1, "internal": {"enabled": true, "signed": false},
            "fallback": fallback, "internalFallback": format!("{fallback}:8889"),
        },
    });
    let cluster = fission.0;
    fs::write(cluster.file("move.json"), values.to_string()).unwrap();
    fission
        .helm(&["upgrade", "--install", "tapline", "helm/tapline", "-f", cluster.file("move.json").to_str().unwrap()])
        .await;
    let router = cluster.api.until_ready_pods(SYSTEM, &Release::selector("router"), 1).await[0].address(8888);
    for (functions, by_fission) in [(served, false), (unserved, true)] {
        for url in functions.iter().map(|function| TestCluster::url(function)) {
            until(&format!("{url} to change hands"), async || {
                let answer = Call::new(router, "GET", &url).await;
                answer.status == 200 && answer.text().starts_with("fission ") == by_fission
            })
            .await;
        }
    }
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn namespaces_move_in_outlast_fissions_upgrade_and_move_back() {
    let cluster = TestCluster::with_crds().await;
    let fission = Fission(&cluster);
    let first = Function::new("f").namespace("first");
    let second = Function::new("g").namespace("second");
    for namespace in [SYSTEM, "first", "second"] {
        cluster.api.namespace(namespace, json!({})).await;
    }
    cluster.apply(&first).await;
    cluster.apply(&second).await;
    cluster.api.limit_pods("second", 10).await;
    fission.upgrade("installed", &[]).await;
    let routers = cluster.api.until_ready_pods(SYSTEM, "svc=router", 1).await;
    fission.assert_served(&first, false).await;

    serve(&fission, &[&first], &[&second]).await;
    let public = fission.service("router", 80).await;
    assert_eq!(Call::new(public, "GET", "/first/f").await.ok(), "fission 8888 /first/f", "taken over too soon");

    let policies = format!("/apis/networking.k8s.io/v1/namespaces/{SYSTEM}/networkpolicies");
    for (ours, theirs) in [("storagesvc", "storagesvc-allow-internal"), ("router", "router-allow-ingress")] {
        let ours = cluster.api.get(&format!("{policies}/tapline-to-{ours}.{SYSTEM}")).await;
        let theirs = cluster.api.get(&format!("{policies}/{theirs}")).await;
        assert_eq!(ours["metadata"]["ownerReferences"][0]["uid"], theirs["metadata"]["uid"]);
    }

    let take_over = ["--post-renderer", fission.post_renderer().await];
    let keep_router = [&take_over[..], &["--post-renderer-args=--keep-router"]].concat();
    fission.upgrade("installed", &keep_router).await;
    fission.assert_served_at(Vec::new(), &first, true).await;
    fission.assert_served_at(Vec::new(), &second, false).await;
    assert_eq!(cluster.api.until_ready_pods(SYSTEM, "svc=router", 1).await, routers);

    fission.replace_router("router", "router-fallback", "installed", &take_over).await;
    fission.assert_served(&first, true).await;
    fission.assert_served(&second, false).await;

    fission.upgrade("upgraded", &take_over).await;
    let service = cluster.api.get(&format!("/api/v1/namespaces/{SYSTEM}/services/router")).await;
    assert_eq!(service["metadata"]["labels"]["chart"], "upgraded");
    fission.assert_served(&first, true).await;
    fission.assert_served(&second, false).await;

    serve(&fission, &[&first, &second], &[]).await;
    fission.upgrade("retired", &[&take_over[..], &["--post-renderer-args=--retire"]].concat()).await;
    cluster.api.until_ready_pods(SYSTEM, "svc in (router,executor)", 0).await;
    fission.assert_served(&first, true).await;
    fission.assert_served(&second, true).await;

    for namespace in ["first", "second"] {
        let accounts =
            format!("/api/v1/namespaces/{namespace}/serviceaccounts?fieldSelector=metadata.name=fission-builder");
        cluster.api.until(&accounts, "the builders' account", |list| list["items"][0].is_object()).await;
    }

    // Back: first one namespace, then all.
    fission.upgrade("revived", &take_over).await;
    cluster.api.until_ready_pods(SYSTEM, "svc in (router,executor)", 2).await;
    let cleanup = format!("cleanup --own-namespace {SYSTEM} --grace 1s");
    let refused = cluster.tapline(&format!("{cleanup} --namespace second")).await;
    assert!(refused.code == Some(1) && refused.mentions("would make them again"), "{refused}");
    serve(&fission, &[&first], &[&second]).await;
    let kept = cluster.api.pods("first", &format!("{MADE},managed=false")).await;
    let cleaned = cluster.tapline(&format!("{cleanup} --namespace second")).await;
    assert_eq!(cleaned.code, Some(0), "{cleaned}");
    assert_eq!(cluster.api.pods("second", "").await, []);
    let quota = "/api/v1/namespaces/second/resourcequotas/tenant";
    cluster.api.until(quota, "no pod in use", |quota| quota["status"]["used"]["pods"] == "0").await;
    assert!(!kept.is_empty() && cluster.api.pods("first", &format!("{MADE},managed=false")).await == kept);
    fission.assert_served(&first, true).await;
    fission.assert_served(&second, false).await;

    fission.replace_router("router-fallback", "router", "restored", &keep_router).await;
    fission.upgrade("restored", &[]).await;
    fission.helm(&["uninstall", "tapline"]).await;
    let cleaned = cluster.tapline(&cleanup).await;
    assert!(cleaned.code == Some(0) && cleaned.mentions("tapline-loader"), "{cleaned}");
    let kinds = "deployments,replicasets,pods,services,secrets,configmaps";
    assert_eq!(cluster.control_plane.kubectl(&["get", kinds, "-A", "-l", MADE, "-o", "name"], "").await, "");
    cluster.api.until_ready_pods(SYSTEM, &Release::selector("router"), 0).await;
    fission.assert_served(&first, false).await;
    fission.assert_served(&second, false).await;
}
