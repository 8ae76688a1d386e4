//! The values for the store of asynchronous calls.

use serde_json::{Value, json};

use super::{Rendered, helm_template, render, strings};

fn with_sqlite(mut sqlite: Value) -> Value {
    sqlite["enabled"] = true.into();
    json!({"store": {"sqlite": sqlite}, "executor": {"replicas": 1}, "tls": {"source": "none"}})
}

fn store_variable(chart: &Rendered) -> Option<&Value> {
    let variables = chart.pod("executor")["containers"][0]["env"].as_array().unwrap();
    variables.iter().find(|variable| variable["name"] == "TAPLINE_STORE")
}

/// `helm upgrade --reuse-values` leaves out the values that the installed chart did not have.
#[tokio::test]
#[ignore = "needs helm"]
async fn there_is_no_store_unless_one_is_asked_for() {
    for values in [json!({}), json!({"store": null})] {
        let chart = render(values).await;
        let args = strings(&chart.pod("executor")["containers"][0]["args"]).join(" ");
        assert!(!args.contains("--store"), "{args}");
        assert_eq!(store_variable(&chart), None);
        assert_eq!(chart.all("PersistentVolumeClaim").count(), 0);
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn sqlite_gets_a_claim_that_is_kept_and_that_the_executor_can_write() {
    let chart = render(with_sqlite(json!({"size": "20Gi", "storageClass": "fast"}))).await;
    let claim = chart.get("PersistentVolumeClaim", "tap-store");
    assert_eq!(claim["metadata"]["annotations"]["helm.sh/resource-policy"], "keep");
    assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "20Gi");
    assert_eq!(claim["spec"]["storageClassName"], "fast");
    let pod = chart.pod("executor");
    assert_eq!(pod["volumes"], json!([{"name": "store", "persistentVolumeClaim": {"claimName": "tap-store"}}]));
    let folder = pod["containers"][0]["volumeMounts"][0]["mountPath"].as_str().unwrap();
    chart.assert_args("executor", &[&format!("--store=sqlite:{folder}/queue.db")]);
    assert_eq!(pod["securityContext"]["fsGroup"], 10001);
    assert_eq!(chart.pod("router")["securityContext"]["fsGroup"], Value::Null);
    assert_eq!(chart.get("Deployment", "tap-executor")["spec"]["strategy"], json!({"type": "Recreate"}));
    // The only executor must not hold up the drain of its node.
    assert_eq!(chart.get("PodDisruptionBudget", "tap-executor")["spec"]["maxUnavailable"], 1);

    let mut values = with_sqlite(json!({"existingClaim": "mine"}));
    values["podSecurityContext"] = json!({"fsGroup": 7});
    let own = render(values).await;
    assert_eq!(own.all("PersistentVolumeClaim").count(), 0);
    assert_eq!(own.pod("executor")["volumes"][0]["persistentVolumeClaim"]["claimName"], "mine");
    assert_eq!(own.pod("executor")["securityContext"]["fsGroup"], 7);
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_url_of_postgres_comes_from_a_secret() {
    let postgres = json!({"secretName": "db", "key": null});
    let store = json!({"postgres": postgres, "maxMib": 2_000_000, "asyncConcurrency": 5, "resultTtl": "1h"});
    let chart = render(json!({"store": store})).await;
    let reference = json!({"name": "TAPLINE_STORE", "valueFrom": {"secretKeyRef": {"name": "db", "key": "url"}}});
    assert_eq!(store_variable(&chart), Some(&reference));
    let flags = ["--store-max-mib=2000000", "--async-concurrency=5", "--result-ttl=1h", "--dead-letter-ttl=14d"];
    chart.assert_args("executor", &flags);
    assert_eq!(chart.get("Deployment", "tap-executor")["spec"]["replicas"], 2);
    assert_eq!(chart.all("PersistentVolumeClaim").count(), 0);
}

#[tokio::test]
#[ignore = "needs helm"]
async fn contradictions_are_refused_by_name_and_no_password_is_shown() {
    let url = "postgres://tapline:hunter2@db/calls";
    let sqlite = json!({"enabled": true});
    for (values, complaint) in [
        (json!({"store": {"sqlite": sqlite}}), "executor.replicas"),
        (json!({"store": {"sqlite": sqlite, "postgres": {"secretName": "db"}}}), "not both"),
        (with_sqlite(json!({"existingClaim": "mine", "storageClass": "fast"})), "storageClass"),
        (with_sqlite(json!({"size": "8"})), "size"),
        (json!({"store": {"resultTtl": "soon"}}), "resultTtl"),
        (json!({"store": {"postgres": {"url": url}}}), "url"),
        (json!({"store": {"postgres": {"secretName": url}}}), "store.postgres.secretName"),
    ] {
        let helm = helm_template(&values, "1.34.0").await;
        assert!(helm.code == Some(1) && helm.stderr.contains(complaint), "{values}: {helm}");
        assert!(!helm.mentions("hunter2"), "{helm}");
    }
}
