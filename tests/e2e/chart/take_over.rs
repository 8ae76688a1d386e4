//! The chart and the post-renderer, beside a stand-in for Fission's chart.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{
    Rendered,
    network::{HOME, Pod, selects},
    render,
};
use crate::harness::{repository, run_ok};

/// Fission's objects, and those that the post-renderer makes of them with each of these arguments.
async fn fission<const N: usize>(values: &str, arguments: [&str; N]) -> (Rendered, [Rendered; N]) {
    let mut helm = Command::new("helm");
    helm.args(["template", "fission", "--namespace", HOME, "--set=extras=true", "--set", values]);
    let plain = run_ok(helm.arg(repository().join("tests/cluster/fission"))).await.stdout;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &plain).unwrap();
    let mut results = Vec::new();
    for argument in arguments {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#""$0" --release=tap $1 <"$2""#]).arg(repository().join("helm/take-over/post-render"));
        results.push(Rendered::parse(&run_ok(shell.arg(argument).arg(file.path())).await.stdout));
    }
    (Rendered::parse(&plain), results.try_into().ok().unwrap())
}

async fn tapline(network_policy: Value) -> Rendered {
    render(json!({
        "tls": {"source": "none"}, "fissionNamespace": HOME, "takeOver": {"enabled": true},
        "namespaces": {"list": ["moved"]}, "networkPolicy": network_policy,
        "router": {"internal": {"enabled": true, "signed": false}, "internalFallback": "http://tap-fallback:8889"},
    }))
    .await
}

fn pod(namespace: &'static str, labels: Value) -> Pod {
    Pod { namespace, labels }
}

fn our_function() -> Pod {
    pod("moved", json!({"executorType": "tapline", "tapline.io/instance": "tap", "tapline.io/home": HOME, "app": "a"}))
}

#[tokio::test]
#[ignore = "needs helm and kubectl"]
async fn fissions_selectors_and_monitor_go_on_finding_its_routers() {
    let (plain, [kept, renamed, retired]) = fission("routerPort=9999", ["--keep-router", "", "--retire"]).await;
    assert_eq!(kept.get("Deployment", "router"), plain.get("Deployment", "router"), "its pods would be replaced");
    let ours = tapline(json!({})).await.pod_of("tap-router");
    let routers = [plain.pod_of("router"), renamed.pod_of("router-fallback")];
    let executor = plain.pod_of("executor");
    let function = pod("default", json!({"executorType": "poolmgr"}));
    let stranger = pod(HOME, json!({"svc": "router", "application": "other"}));

    for (chart, name) in [(&kept, "router"), (&renamed, "router-fallback")] {
        let budget = &chart.get("PodDisruptionBudget", "router")["spec"]["selector"];
        let monitor = &chart.get("ServiceMonitor", "router-monitor")["spec"]["selector"];
        let scrapes = |pod: &Pod| {
            let services = chart.all("Service").filter(|service| selects(monitor, &service["metadata"]["labels"]));
            services.filter(|it| selects(&json!({"matchLabels": it["spec"]["selector"]}), &pod.labels)).count()
        };
        for router in &routers {
            assert!(chart.admits(router, &executor, 8888) && chart.admits(router, &function, 8888), "{router:?}");
            assert!(chart.admits(&ours, router, 8889) && !chart.admits(&stranger, router, 8889), "{router:?}");
            assert!(selects(budget, &router.labels));
            assert_eq!(scrapes(router), 1);
        }
        assert_eq!(scrapes(&ours), 1);
        for other in [&ours, &stranger] {
            assert!(!chart.admits(other, &executor, 8888) && !selects(budget, &other.labels), "{other:?}");
        }
        for scaler in chart.all("HorizontalPodAutoscaler").chain(chart.all("ScaledObject")) {
            assert_eq!(scaler["spec"]["scaleTargetRef"]["name"], name);
        }
        assert_eq!(chart.get("Service", "router")["spec"]["ports"][0]["targetPort"], 8888);
    }
    for kind in ["HorizontalPodAutoscaler", "ScaledObject", "PodDisruptionBudget"] {
        assert!(plain.all(kind).count() > 0 && retired.all(kind).count() == 0, "{kind}");
    }
    for chart in [&kept, &renamed, &retired] {
        assert_eq!(chart.all("Namespace").count(), 2, "an object that is rendered twice passes as it is");
    }
}

#[tokio::test]
#[ignore = "needs helm and kubectl"]
async fn our_pods_pass_fissions_policies_before_and_after_the_post_renderer() {
    let (plain, [renamed, retired]) = fission("routerKind=DaemonSet", ["", "--retire"]).await;
    assert_eq!((renamed.all("DaemonSet").count(), retired.all("DaemonSet").count()), (1, 0));
    let storage = plain.pod_of("storagesvc");
    assert!(!plain.admits(&our_function(), &storage, 8000));

    let mut before = tapline(json!({"besideFission": true})).await;
    before.0.extend(plain.0);
    assert!(before.admits(&before.pod_of("tap-router"), &before.pod_of("router"), 8889));
    for chart in [&before, &renamed, &retired] {
        assert!(chart.admits(&our_function(), &storage, 8000));
        assert!(!chart.admits(&pod("moved", json!({"app": "a"})), &storage, 8000));
    }
    let builder = pod("moved", json!({"owner": "buildermgr"}));
    assert!(tapline(json!({})).await.admits(&builder, &storage, 8000), "a Fission without policies is shut out");
}

#[tokio::test]
#[ignore = "needs helm"]
async fn every_trigger_reaches_the_unsigned_internal_port_and_no_function_does() {
    let connector = |namespace| pod(namespace, json!({"app": "orders"}));
    let internal = json!({"internal": {"enabled": true, "signed": false}});
    let alone = json!({"fissionNamespace": HOME, "namespaces": {"list": ["moved"]}, "router": internal});
    for (chart, admits_unmoved) in [
        (tapline(json!({})).await, true),
        (tapline(json!({"connectorNamespaces": ["moved"]})).await, false),
        (render(alone).await, false),
    ] {
        let admits = |from: Pod| chart.admits(&from, &chart.pod_of("tap-router"), 8889);
        assert!(admits(pod(HOME, json!({"svc": "timer"}))) && admits(connector("moved")));
        assert_eq!(admits(connector("unmoved")), admits_unmoved);
        assert!(!admits(our_function()) && !admits(pod("moved", json!({"app": "a", "owner": "buildermgr"}))));
        assert!(!admits(pod("moved", json!({}))));
    }
}
