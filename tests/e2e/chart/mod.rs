//! What the chart renders, and what it refuses.

mod network;
mod public_port;
mod router_url;
mod store;
mod take_over;

use std::{collections::BTreeSet, fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tapline::contract::Client;

use crate::harness::{CommandOutput, Fixture, Function, repository, run_to_end};

async fn helm_template(values: &Value, kubernetes: &str) -> CommandOutput {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    let mut helm = Command::new("helm");
    helm.args(["template", "tap", "--namespace=home", "--kube-version", kubernetes, "--values"]).arg(file.path());
    run_to_end(helm.arg(repository().join("helm/tapline"))).await
}

struct Rendered(Vec<Value>);

async fn render(values: Value) -> Rendered {
    let helm = helm_template(&values, "1.34.0").await;
    assert_eq!(helm.code, Some(0), "{helm}");
    Rendered::parse(&helm.stdout)
}

impl Rendered {
    fn parse(stream: &str) -> Self {
        Self(serde_saphyr::from_multiple(stream).expect(stream))
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    fn get(&self, kind: &str, name: &str) -> &Value {
        self.all(kind).find(|object| object["metadata"]["name"] == name).expect(name)
    }

    fn pod(&self, component: &str) -> &Value {
        &self.get("Deployment", &format!("tap-{component}"))["spec"]["template"]["spec"]
    }

    fn assert_args(&self, component: &str, expected: &[&str]) {
        let args = strings(&self.pod(component)["containers"][0]["args"]);
        assert!(expected.iter().all(|arg| args.contains(arg)), "{args:?} lacks one of {expected:?}");
    }

    /// The namespaces in which a role allows this, with `*` for the whole cluster.
    fn allowed(&self, verb: &str, resource: &str) -> BTreeSet<&str> {
        let allows =
            |rule: &Value| strings(&rule["verbs"]).contains(&verb) && strings(&rule["resources"]).contains(&resource);
        let roles = self.all("Role").chain(self.all("ClusterRole"));
        let roles = roles.filter(|role| role["rules"].as_array().unwrap().iter().any(allows));
        roles.map(|role| role["metadata"]["namespace"].as_str().unwrap_or("*")).collect()
    }
}

fn strings(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap()).collect()
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_internal_port_is_either_signed_or_closed_to_other_namespaces() {
    let rule = |chart: &Rendered| chart.get("NetworkPolicy", "tap-router")["spec"]["ingress"][1].clone();
    let required_keys = |chart: &Rendered| -> Value {
        let variables = chart.pod("router")["containers"][0]["env"].as_array().into_iter().flatten();
        let secrets = variables.map(|variable| &variable["valueFrom"]["secretKeyRef"]);
        secrets.filter(|it| it.is_object() && it["optional"] != true).map(|it| it["key"].clone()).collect()
    };
    let signed = render(json!({"router": {"auth": {"enabled": true}, "internal": {"enabled": true}}})).await;
    signed.assert_args("router", &["--auth", "--token-lifetime=2m", "--internal-listen=:8889"]);
    assert_eq!(required_keys(&signed), json!(["password", "username", "jwtSigningKey", "secret"]));
    let service = &signed.get("Service", "tap-router-internal")["spec"];
    assert_eq!(service["selector"], signed.get("Service", "tap-router")["spec"]["selector"]);
    assert_eq!(rule(&signed), json!({"ports": [{"port": service["ports"][0]["targetPort"]}]}));

    let unsigned = render(json!({"router": {"internal": {"enabled": true, "signed": false}}})).await;
    assert_eq!(required_keys(&unsigned), json!([]));
    assert_eq!(
        rule(&unsigned)["from"][0]["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"],
        "fission"
    );
}

#[tokio::test]
#[ignore = "needs helm"]
async fn http_routes_need_rights_only_in_the_releases_namespace() {
    let gateway = json!({"enabled": true, "defaultParentRef": "edge/public", "parents": []});
    let chart = render(json!({"gatewayAPI": gateway, "router": {"internal": {"enabled": true}}})).await;
    chart.assert_args("executor", &["--gateway-default-parent=edge/public", "--gateway-parents="]);
    chart.assert_args("executor", &["--ingress-service=tap-router:80", "--allow-root-routes"]);
    assert_eq!(chart.allowed("create", "httproutes"), ["home"].into());
    assert_eq!(chart.allowed("list", "fissiontenants"), [].into());
}

#[tokio::test]
#[ignore = "needs helm"]
async fn bad_values_are_refused_by_name() {
    for (values, complaint) in [
        (json!({"router": {"replica": 3}}), "replica"),
        (json!({"executor": {"replicas": -1}}), "replicas"),
        (json!({"router": {"queueTimeout": "soon"}}), "queueTimeout"),
        (json!({"router": {"leaseKeep": 5}}), "leaseKeep"),
        (json!({"namespaces": {"list": ["a,b"]}}), "list"),
        (json!({"namespaces": {"list": ["a"], "selector": "b=c"}}), "not both"),
        (json!({"namespaces": {"list": ["a"], "shared": ["b"]}}), "not in namespaces.list"),
        (json!({"namespaces": {"selector": "b=c"}, "tenancy": {"mode": "dynamic"}}), "tenancy.mode of static"),
        (json!({"gatewayAPI": {"defaultParentRef": "a/b/c"}}), "defaultParentRef"),
        (
            json!({"gatewayAPI": {"enabled": true}, "router": {"tls": {"enabled": true, "secretName": "a"}}}),
            "gatewayAPI",
        ),
        (json!({"tls": {"source": "off"}}), "source"),
        (json!({"tls": {"source": "secrets", "secrets": {"executor": "e"}}}), "tls.secrets.router"),
        (json!({"router": {"autoscaling": {"enabled": true, "minReplicas": 11}}}), "minReplicas"),
        (json!({"router": {"service": {"nodePort": 31314}}}), "nodePort"),
        (json!({"router": {"internal": {"enabled": true, "port": 8080}}}), "router.internal.port"),
        (json!({"pods": {"unsafeSpecs": true}}), "unsafeSpecs"),
        (json!({"takeOver": {"enabled": true}}), "in fissionNamespace"),
        (
            json!({"takeOver": {"enabled": true}, "fissionNamespace": "home", "router": {"fallback": "http://router.home"}}),
            "lead back",
        ),
        (json!({"monitoring": {"serviceMonitor": {"interval": "often"}}}), "interval"),
    ] {
        let helm = helm_template(&values, "1.34.0").await;
        assert!(helm.code == Some(1) && helm.stderr.contains(complaint), "{values}: {helm}");
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn each_choice_of_namespaces_grants_what_it_needs() {
    let all = render(json!({"tls": {"source": "none"}})).await;
    assert_eq!(all.allowed("watch", "functions"), ["*"].into());
    assert_eq!(all.allowed("create", "secrets"), ["home"].into());
    assert_eq!(all.allowed("watch", "namespaces"), [].into());

    let matching = render(json!({"tls": {"source": "none"}, "namespaces": {"selector": "tier in (a, b)"}})).await;
    matching.assert_args("executor", &["--namespace-selector=tier in (a, b)"]);
    assert_eq!(matching.allowed("watch", "namespaces"), ["*"].into());

    let namespaces = json!({"list": ["default", "88"], "functionNamespace": "pods", "shared": ["88"]});
    let listed = render(json!({"tls": {"source": "none"}, "namespaces": namespaces})).await;
    listed.assert_args("executor", &["--namespaces=default,88", "--function-namespace=pods", "--shared-namespaces=88"]);
    assert_eq!(listed.all("ClusterRole").count(), 0);
    assert_eq!(listed.allowed("watch", "secrets"), ["default", "88"].into());
    assert_eq!(listed.allowed("watch", "environments"), ["default", "88"].into());
    assert_eq!(listed.allowed("delete", "pods"), ["pods", "88"].into());
    let selector = &listed.get("NetworkPolicy", "tap-function-pods.home")["spec"]["podSelector"]["matchLabels"];
    assert_eq!(selector, &json!({"tapline.io/instance": "tap", "tapline.io/home": "home"}));
    let guarded = listed.all("NetworkPolicy").map(|policy| policy["metadata"]["namespace"].as_str().unwrap());
    assert_eq!(guarded.collect::<BTreeSet<_>>(), ["home", "pods", "88"].into());
}

#[tokio::test]
#[ignore = "needs helm"]
async fn helms_certificates_let_a_router_and_an_admin_in() {
    let chart = render(json!({})).await;
    let fixture = Fixture::new();
    let [own, routers, admins] = ["executor", "router", "admin"].map(|role| {
        let folder = tempfile::tempdir().unwrap();
        for (name, data) in chart.get("Secret", &format!("tap-{role}-tls"))["data"].as_object().unwrap() {
            fs::write(folder.path().join(name), BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap();
        }
        folder
    });
    fixture.specs.apply(&Function::new("f"));
    let executor = fixture.executor(&["--tls", own.path().to_str().unwrap()]).await;
    executor.add_router(&["--tls", routers.path().to_str().unwrap()]).await.call("/fission-function/f").await;
    let admin = Client::connect_tls(&executor.grpc_url(), &admins).await.unwrap();
    assert_eq!(admin.functions().await.unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs helm"]
async fn certificates_can_come_from_elsewhere_or_nowhere() {
    let managed = render(json!({"tls": {"source": "cert-manager"}})).await;
    let certificate = &managed.get("Certificate", "tap-router-tls")["spec"];
    assert_eq!(certificate["dnsNames"], json!(["tapline-router"]));
    assert_eq!(certificate["secretName"], managed.pod("router")["volumes"][0]["secret"]["secretName"]);
    let issuer = managed.get("Issuer", certificate["issuerRef"]["name"].as_str().unwrap());
    assert_eq!(issuer["spec"]["ca"]["secretName"], managed.get("Certificate", "tap-ca")["spec"]["secretName"]);

    let own = render(json!({"tls": {"source": "secrets", "secrets": {"executor": "e", "router": "r"}}})).await;
    assert_eq!(own.pod("executor")["volumes"][0]["secret"]["secretName"], "e");
    assert_eq!(own.all("Secret").chain(managed.all("Secret")).count(), 0);

    let none = render(json!({"tls": {"source": "none"}})).await;
    none.assert_args("executor", &["--insecure"]);
    none.assert_args("router", &["--executor=http://tap-executor.home.svc:50051"]);
}

#[tokio::test]
#[ignore = "needs helm"]
async fn values_reach_the_pods_and_nothing_is_named_as_fissions() {
    let chart = render(json!({
        "router": {"drainSeconds": 300, "leaseKeep": 0, "autoscaling": {"enabled": true}, "extraArgs": ["--a=b: #c"]},
        "pods": {"lazyPools": true, "unsafeSpecs": "allow", "spec": {"hostname": "h"}, "fetcher": {"resources": {"limits": {"cpu": 1}}}},
    }))
    .await;
    chart.assert_args("router", &["--drain-timeout=300s", "--lease-keep=0", "--a=b: #c"]);
    chart
        .assert_args("executor", &["--lazy-pools", "--fetcher-limits=cpu=1", "--pod-spec=/etc/tapline/pods/spec.yaml"]);
    chart.assert_args("executor", &["--unsafe-pod-specs=allow"]);
    assert_eq!(chart.get("ConfigMap", "tap-executor")["data"]["spec.yaml"].as_str().unwrap().trim(), "hostname: h");
    assert_eq!(chart.pod("router")["terminationGracePeriodSeconds"], 310);
    assert_eq!(chart.pod("router")["automountServiceAccountToken"], false);
    assert_eq!(chart.get("HorizontalPodAutoscaler", "tap-router")["spec"]["scaleTargetRef"]["name"], "tap-router");
    assert_eq!(chart.get("Deployment", "tap-router")["spec"].get("replicas"), None);

    for object in &chart.0 {
        assert!(object["metadata"]["name"].as_str().unwrap().starts_with("tap"), "{object}");
        assert!(["\"svc\":", "\"application\":"].iter().all(|label| !object.to_string().contains(label)), "{object}");
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn monitoring_is_there_when_asked_for() {
    let plain = render(json!({"tls": {"source": "none"}})).await;
    assert_eq!(["ServiceMonitor", "PrometheusRule", "ConfigMap"].map(|kind| plain.all(kind).count()), [0; 3]);

    let on = json!({"enabled": true, "labels": {"release": "watcher"}});
    let monitoring = json!({"serviceMonitor": on, "alerts": on, "dashboard": on});
    let chart = render(json!({"tls": {"source": "none"}, "monitoring": monitoring})).await;
    let monitor = chart.get("ServiceMonitor", "tap-metrics");
    assert_eq!(monitor["metadata"]["labels"]["release"], "watcher");
    let wanted = &monitor["spec"]["selector"]["matchLabels"];
    let port = &monitor["spec"]["endpoints"][0]["port"];
    let scraped = chart.all("Service").filter(|service| {
        wanted.as_object().unwrap().iter().all(|(label, value)| &service["metadata"]["labels"][label] == value)
            && service["spec"]["ports"].as_array().unwrap().iter().any(|it| &it["name"] == port)
    });
    let scraped = scraped.map(|service| service["spec"]["selector"]["app.kubernetes.io/component"].as_str().unwrap());
    assert_eq!(scraped.collect::<BTreeSet<_>>(), ["executor", "router"].into());

    let source = |name| fs::read_to_string(repository().join("helm/tapline/monitoring").join(name)).unwrap();
    let alerts: Value = serde_saphyr::from_str(&source("alerts.yaml")).unwrap();
    assert_eq!(chart.get("PrometheusRule", "tap-alerts")["spec"], alerts);
    let dashboard = chart.get("ConfigMap", "tap-dashboard");
    assert_eq!(dashboard["metadata"]["labels"]["grafana_dashboard"], "1");
    assert_eq!(dashboard["data"]["tapline.json"].as_str().unwrap().trim(), source("dashboard.json").trim());
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_chart_suits_older_clusters_assigned_users_and_both_address_families() {
    let helm = helm_template(&json!({"router": {"internal": {"enabled": true}}}), "v1.28.3-eks-1").await;
    assert_eq!(helm.code, Some(0), "{helm}");
    let old = Rendered::parse(&helm.stdout);
    old.assert_args("executor", &["--exec-sleep"]);
    for field in ["runAsUser", "runAsGroup", "fsGroup"] {
        assert!(!helm.stdout.contains(field), "{field}");
    }
    for name in ["tap-router", "tap-router-internal"] {
        assert_eq!(old.get("Service", name)["spec"]["ipFamilyPolicy"], "PreferDualStack");
    }

    let new = render(json!({"router": {"service": {"type": "LoadBalancer", "ipFamilies": ["IPv6"]}}})).await;
    assert!(!new.pod("executor").to_string().contains("--exec-sleep"));
    let service = &new.get("Service", "tap-router")["spec"];
    assert_eq!((&service["ipFamilyPolicy"], &service["ipFamilies"]), (&Value::Null, &json!(["IPv6"])));
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_internal_port_can_be_another() {
    let router = json!({"internal": {"enabled": true, "port": 9000}});
    let chart = render(json!({"fissionNamespace": "home", "takeOver": {"enabled": true}, "router": router})).await;
    chart.assert_args("router", &["--internal-listen=:9000"]);
    for object in chart.0.iter().filter(|object| object["kind"] != "Secret") {
        assert!(!object.to_string().contains("8889"), "{object}");
    }
}
