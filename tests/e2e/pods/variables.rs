//! A Function's own variables and mount paths, on local workers.

use serde_json::{Value, json};

use crate::harness::{Fixture, Function, run_to_end, tapline, until};

fn secret(password: &str) -> Value {
    let data = json!({"password": password, "FISSION_ROUTER_URL": "http://elsewhere"});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": data})
}

fn with_variables(function: Function) -> Function {
    let password = json!({"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}});
    let env = json!([password, {"name": "ORDERS", "value": "$(FISSION_ROUTER_URL)/orders"}]);
    function.with("env", env).with("envFrom", json!([{"secretRef": {"name": "db"}}]))
}

#[tokio::test]
async fn variables_reach_only_their_function_and_follow_the_secret() {
    let fixture = Fixture::new();
    fixture.specs.write_objects("secret", &[secret("hunter2")]);
    fixture.specs.write(".env", "SHARED=project\n");
    let mounts = json!([{"name": "db", "mountPath": "app/db"}]);
    let pooled = fixture.specs.apply(&with_variables(Function::new("pooled")).with("secrets", mounts));
    let replicated = Function::new("replicated").with("InvokeStrategy.ExecutionStrategy.ExecutorType", "newdeploy");
    let replicated = fixture.specs.apply(&with_variables(replicated));
    let debugged = fixture.specs.apply(&with_variables(Function::new("debugged")));
    let shell = Function::new("shell").environment("binary").source("echo $PASSWORD $password ${SHARED:-unset}");
    let shell = fixture.specs.apply(&with_variables(shell));
    let other = fixture.specs.apply(&Function::new("other"));
    let tapline = fixture.run(&["--debug", "debugged"]).await;
    let variable = async |path: &str, name: &str| tapline.get(&format!("{path}?variable={name}")).await.ok();

    let router = format!("http://{}", tapline.router_address());
    for path in [&pooled, &replicated, &debugged] {
        assert_eq!(variable(path, "PASSWORD").await, "hunter2");
        assert_eq!(variable(path, "SHARED").await, "project");
        assert_eq!(variable(path, "FISSION_ROUTER_URL").await, router);
        assert_eq!(variable(path, "ORDERS").await, format!("{router}/orders"));
    }
    assert_eq!(tapline.get(&format!("{pooled}?file=FISSION_SECRETS_DIR/app/db/password")).await.ok(), "hunter2");
    assert_eq!(tapline.get(&shell).await.ok(), "hunter2 hunter2 unset\n");
    assert_eq!(variable(&other, "PASSWORD").await, "unset");

    fixture.specs.write_objects("secret", &[secret("hunter3")]);
    for path in [&pooled, &replicated] {
        until("the new password", async || variable(path, "PASSWORD").await == "hunter3").await;
    }
    assert!(!tapline.process.log().contains("hunter"));
}

#[tokio::test]
async fn check_names_what_is_refused_missing_or_skipped() {
    let fixture = Fixture::new();
    fixture.specs.write_objects("secret", &[secret("hunter2")]);
    fixture.specs.apply(&with_variables(Function::new("skipped")));
    fixture.specs.apply(&with_variables(Function::new("missing").namespace("shop")));
    fixture.specs.apply(&Function::new("refused").with("env", json!([{"name": "PYTHONPATH", "value": "/"}])));
    let report = run_to_end(tapline().args(["check", "--runtime=probe=true"]).arg(fixture.specs.project())).await;
    for named in [
        "Function default/skipped: spec.envFrom does not set these reserved variables: FISSION_ROUTER_URL",
        "Function shop/missing: envFrom names Secret shop/db, which does not exist",
        "Function default/refused: spec.env[0].name is PYTHONPATH, which is reserved",
        "2 errors, 1 warning",
    ] {
        assert!(report.mentions(named), "expected {named:?}: {report}");
    }
}
