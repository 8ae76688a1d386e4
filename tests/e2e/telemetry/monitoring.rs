//! The chart's dashboard and alerts, against a real Prometheus.

use std::{fs, net::SocketAddr, process::Command};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Call, Fixture, Function, Process, Service, Trigger, eventually, repository, run_ok, until};

fn chart_file(name: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(repository().join("helm/tapline/monitoring").join(name)).unwrap())
        .unwrap()
}

/// A field of each item in the list of each group.
fn fields(groups: &Value, list: &str, field: &str) -> Vec<String> {
    let items = groups.as_array().unwrap().iter().flat_map(|group| group[list].as_array().unwrap());
    let found: Vec<_> = items.filter_map(|item| Some(item[field].as_str()?.to_owned())).collect();
    assert!(!found.is_empty(), "no {field} in {list}");
    found
}

struct Prometheus {
    address: SocketAddr,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    async fn scraping(services: [&Service; 2]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let targets = services.map(|it| it.metrics_address().to_string());
        let job = json!({"job_name": "tapline", "scrape_interval": "200ms", "static_configs": [{"targets": targets}]});
        fs::write(folder.path().join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string()).unwrap();
        let flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"];
        let mut process = Process::spawn(Command::new("prometheus").args(flags).current_dir(&folder));
        let address = process.until_logged(r#"Listening on" .*address=(\S+)"#).await.parse().unwrap();
        process.until_logged("Server is ready").await;
        Self { address, _process: process, _folder: folder }
    }

    /// Waits for a result that is a number, which 0/0 is not, and returns each series' last value.
    async fn values(&self, query: &str) -> Vec<f64> {
        let target = format!("/api/v1/query?query={}", utf8_percent_encode(query, NON_ALPHANUMERIC));
        eventually(&format!("data for {query}"), async || {
            let reply: Value = serde_json::from_str(&Call::new(self.address, "GET", &target).await.ok()).unwrap();
            let series = reply["data"]["result"].as_array().unwrap().iter();
            let last = series.map(|it| it["values"].as_array().and_then(|range| range.last()).unwrap_or(&it["value"]));
            let values: Vec<f64> = last.map(|sample| sample[1].as_str().unwrap().parse().unwrap()).collect();
            values.iter().any(|value| value.is_finite()).then_some(values)
        })
        .await
    }
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn every_alert_fires_when_it_should_and_only_then() {
    let cases = repository().join("tests/alerts.yaml");
    run_ok(Command::new("promtool").args(["test", "rules"]).arg(&cases)).await;
    let cases = fs::read_to_string(cases).unwrap();
    for alert in fields(&chart_file("alerts.yaml")["groups"], "rules", "alert") {
        assert!(cases.contains(&format!("alertname=\"{alert}\"")), "{alert} has no test");
    }
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn prometheus_has_data_for_the_dashboard_the_alerts_and_the_canary_controller() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    fixture.specs.apply(&function);
    let broken = fixture.specs.apply(&Function::new("broken").code("load_error", "no"));
    let job = fixture.specs.apply(&Function::new("job"));
    // Its backslash must survive as a label's value.
    fixture.specs.route(&[Trigger::url(r"/u/{id:\d+}", &function)]);
    let executor = fixture.executor(&[]).await;
    let router = executor.add_router(&[]).await;
    let prometheus = Prometheus::scraping([&router, &executor]).await;

    // Twice, because a rate needs two different samples.
    for version in [1, 2] {
        fixture.specs.apply(&function.clone().code("version", version));
        until("the new version", async || router.call("/u/1").await.version == version).await;
        assert_eq!(router.get("/u/1?status=500").await.status, 500);
        assert_eq!(router.get(&broken).await.status, 500);
        let dead = router.post(&format!("{job}?status=410")).header("x-fission-invoke-mode", "async");
        assert_eq!(dead.await.status, 202);
        prometheus.values(&format!("tapline_async_dead_letters == {version}")).await;
        prometheus.values(&format!("tapline_cold_start_seconds_count{{function_name=\"f\"}} == {version}")).await;
        prometheus.values(&format!("sum(fission_invocation_failures_total) == {version}")).await;
    }

    let labels = r#"{function_name="f",function_namespace="default",path="/u/{id:\\d+}",method="GET"}"#;
    for (metric, total) in [("calls", fixture.probe.calls("f").len() as f64), ("errors", 2.0)] {
        for window in ["[1s]", " offset 1s"] {
            let query = format!("fission_function_{metric}_total{labels}{window}");
            until(&query, async || prometheus.values(&query).await.iter().sum::<f64>() == total).await;
        }
    }
    for query in fields(&chart_file("dashboard.json")["panels"], "targets", "expr") {
        let query = query.replace("$namespace", "default").replace("$function", ".+");
        prometheus.values(&query.replace("$__rate_interval", "5m")).await;
    }
    let metric = Regex::new(r#"__name__=~"[^"]+"|(tapline|fission)_\w+"#).unwrap();
    for rule in fields(&chart_file("alerts.yaml")["groups"], "rules", "expr") {
        for name in metric.find_iter(&rule).map(|found| found.as_str()) {
            prometheus.values(&if name.starts_with("__") { format!("{{{name}}}") } else { name.to_owned() }).await;
        }
    }
}
