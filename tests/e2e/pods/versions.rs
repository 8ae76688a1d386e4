//! Versions and aliases of a spec folder: publishing, moving, splitting, rolling back, and what outlives a restart.

use std::{collections::BTreeSet, fs, process::Command};

use serde_json::{Value, json};
use tapline::contract::{AliasInfo, Filter};

use super::builds::{PATH, project};
use crate::harness::{
    CommandOutput, Fixture, Function, Service, Trigger, alias, eventually, run_ok, run_to_end, tapline, until,
};

fn function(version: u32) -> Function {
    Function::new("f").code("version", version).with("versioning", json!({"mode": "auto"}))
}

fn point(fixture: &Fixture, spec: Value) {
    fixture.specs.write_objects("alias", &[alias("prod", spec)]);
}

fn command(fixture: &Fixture, words: &str) -> Command {
    let mut command = tapline();
    command.args(words.split(' ')).arg("--runtime=probe=true").current_dir(fixture.specs.project());
    command
}

async fn run(fixture: &Fixture, words: &str) -> CommandOutput {
    run_ok(&mut command(fixture, words)).await
}

/// Saves the function, and waits until that has made the version of this number.
async fn save(fixture: &Fixture, tapline: &Service, function: &Function, sequence: u32) {
    fixture.specs.apply(function);
    let client = tapline.client().await;
    until("a new version", async || client.function("default", &format!("f:f-v{sequence}")).await.is_ok()).await;
}

async fn until_alias(tapline: &Service, version: &str, pending: Option<&str>) -> AliasInfo {
    eventually(&format!("prod to serve {version}, with {pending:?} pending"), async || {
        let alias = tapline.function("f").await.aliases.pop()?;
        let code = alias.pending.as_ref().map(|reason| reason.code.as_str());
        (alias.version.as_deref() == Some(version) && code == pending).then_some(alias)
    })
    .await
}

async fn until_served(tapline: &Service, version: u32) {
    until(&format!("/prod to run version {version}"), async || tapline.call("/prod").await.version == version).await;
}

#[tokio::test]
async fn an_alias_moves_only_to_a_version_that_has_pods_and_outlives_a_restart() {
    let fixture = Fixture::new();
    fixture.specs.apply(&function(1));
    point(&fixture, json!({"version": "f-v1"}));
    let to = |path, reference| Trigger::url(path, &function(1)).with("functionref", reference);
    let by_alias = to("/prod", json!({"name": "f", "alias": "prod"}));
    fixture.specs.route(&[by_alias, to("/first", json!({"name": "f", "version": "f-v1"}))]);
    let mut tapline = fixture.run(&[]).await;
    tapline.until_status("/prod", 200).await;
    let held = [1, 2].map(|_| tapline.get("/prod?hold=both").start());
    fixture.probe.until_request("f", 3).await;
    fixture.probe.open("both");
    for request in held {
        assert_eq!(request.reply().await.seen().header("x-fission-function-name"), ["f"]);
    }

    // The old version has two pods, so two are loaded before the new one gets a request.
    save(&fixture, &tapline, &function(2).code("load_gate", "load"), 2).await;
    point(&fixture, json!({"version": "f-v2"}));
    until("two loads", async || fixture.probe.pods("f").len() == 4).await;
    until_alias(&tapline, "f-v1", Some("warming")).await;
    assert_eq!(tapline.call("/prod").await.version, 1);
    fixture.probe.open("load");
    until_served(&tapline, 2).await;
    assert_eq!(fixture.probe.pods("f").len(), 4);
    for (path, version) in [("/first", 1), ("/fission-function/f:f-v1/a", 1), ("/fission-function/default/f:prod", 2)] {
        assert_eq!(tapline.call(path).await.version, version, "{path}");
    }

    let client = tapline.client().await;
    let listed = async |versions| {
        let mut filter = Filter::function("default", "f");
        filter.versions = versions;
        Vec::from_iter(client.functions_in(&filter).await.unwrap().iter().map(|it| (it.meta.to_string(), it.pods)))
    };
    assert_eq!(listed(false).await, [("default/f".into(), 0)]);
    assert_eq!(listed(true).await[1..], [("default/f:f-v1".into(), 2), ("default/f:f-v2".into(), 2)]);
    let series = r#"fission_function_cold_starts_total{function_namespace="default",function_name="f",function_version="f-v2"} 2"#;
    assert!(tapline.metrics_page().await.contains(series));

    save(&fixture, &tapline, &function(3).code("load_error", "no module named x"), 3).await;
    point(&fixture, json!({"version": "f-v3"}));
    let failed = until_alias(&tapline, "f-v2", Some("load_failed")).await;
    assert!(failed.pending.unwrap().text.contains("no module named x"));
    let status = run_ok(crate::harness::tapline().args(["status", "--executor", &tapline.grpc_url()])).await;
    assert!(status.mentions("default/f:f-v2") && status.mentions("it cannot move to f-v3"), "{status}");

    until("the move to be recorded", async || run(&fixture, "alias").await.mentions("f-v2    its spec names")).await;
    tapline.process.kill().await;
    let tapline = fixture.run(&[]).await;
    assert_eq!(tapline.call("/prod").await.version, 2);
    until_alias(&tapline, "f-v2", Some("load_failed")).await;

    // The first rollback gives up the move that failed, and the second undoes the one before.
    run(&fixture, "rollback prod").await;
    until_alias(&tapline, "f-v2", None).await;
    run(&fixture, "rollback prod").await;
    until_served(&tapline, 1).await;
    assert!(!run(&fixture, "alias").await.mentions("f-v4"));

    run(&fixture, "alias prod f-v1 --weight 50 --secondary f-v2").await;
    let mut seen = BTreeSet::new();
    until("both sides to answer", async || {
        seen.insert(tapline.call("/prod").await.version);
        seen == [1, 2].into()
    })
    .await;
    fs::remove_file(fixture.specs.specs().join("alias.yaml")).unwrap();
    tapline.until_status("/prod", 404).await;
}

#[tokio::test]
async fn old_versions_are_deleted_unless_something_names_them_and_only_an_alias_keeps_replicas() {
    let fixture = Fixture::new();
    let strategy = json!({"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 2});
    let function = |version| {
        function(version).with("versioning.retain", 1).with("InvokeStrategy.ExecutionStrategy", strategy.clone())
    };
    point(&fixture, json!({"version": "f-v1"}));
    fixture
        .specs
        .route(&[Trigger::url("/two", &function(1)).with("functionref", json!({"name": "f", "version": "f-v2"}))]);
    fixture.specs.apply(&function(1));
    let tapline = fixture.run(&[]).await;
    for sequence in 1..=4 {
        save(&fixture, &tapline, &function(sequence), sequence).await;
    }
    let client = tapline.client().await;
    let mut filter = Filter::default();
    filter.versions = true;
    until("the third version to go", async || {
        let listed = client.functions_in(&filter).await.unwrap();
        let pods = Vec::from_iter(listed.iter().map(|it| (it.meta.version(), it.pods)));
        pods == [(None, 1), (Some("f-v1"), 1), (Some("f-v2"), 0), (Some("f-v4"), 0)]
    })
    .await;
    assert_eq!(tapline.call("/two").await.version, 2);
}

#[tokio::test]
async fn a_version_keeps_what_was_built_and_its_folder_is_never_packed() {
    let script = "#!/bin/sh\nset -e\ngrep -q echo f.sh\ncp -r . \"$DEPLOY_PKG\"\necho built > \"$DEPLOY_PKG/made\"\n";
    let code = |text: &str| format!("cd \"$(dirname \"$0\")\"; echo {text} $(cat made) $(find . -type f | wc -l)");
    let fixture = project("binary", "f.sh", "./make.sh", &[("make.sh", script), ("f.sh", &code("one"))]);
    let state = "--state-dir=f/state";
    assert!(run(&fixture, &format!("alias {state}")).await.mentions("no version yet"));
    assert!(!fixture.specs.project().join("f/state").exists());
    assert!(run(&fixture, &format!("publish f {state}")).await.mentions("Published f-v1"));
    assert!(run(&fixture, &format!("publish f {state}")).await.mentions("Nothing has changed since f-v1"));
    let tapline = fixture.start(fixture.run_command().arg(state).current_dir(fixture.specs.project())).await;

    fixture.specs.write("f/f.sh", "false");
    let failed = run_to_end(&mut command(&fixture, &format!("publish f {state}"))).await;
    assert!(failed.code == Some(1) && failed.mentions("its build has failed"), "{failed}");
    fixture.specs.write("f/f.sh", &code("two"));
    assert!(run(&fixture, &format!("publish f {state}")).await.mentions("Published f-v2"));
    fs::remove_file(fixture.specs.project().join("f/f.sh")).unwrap();
    tapline.until_status(&format!("{PATH}:f-v2"), 200).await;
    assert_eq!(tapline.get(&format!("{PATH}:f-v2")).await.ok(), "two built 3\n");
    assert_eq!(tapline.get(&format!("{PATH}:f-v1")).await.ok(), "one built 3\n");
}

#[tokio::test]
async fn the_commands_check_their_words_and_change_only_the_alias_in_its_file() {
    let fixture = Fixture::new();
    for version in [1, 2] {
        fixture.specs.apply(&Function::new("f").code("version", version));
        run(&fixture, "publish f").await;
    }
    for (words, expected) in [
        ("publish g", "there is no function default/g"),
        ("alias prod v1", "not the full name of a version"),
        ("alias prod f-v3", "there is no version f-v3"),
        ("alias f-v5 f-v1", "cannot have the name of a version"),
        ("alias prod f-v1 --weight 5 --secondary g-v1", "must be a version of f"),
        ("rollback prod", "there is no alias default/prod"),
    ] {
        let output = run_to_end(&mut command(&fixture, words)).await;
        assert!(output.code == Some(1) && output.mentions(expected), "{words}: {output}");
    }

    let head = "# Ours.\r\nkind: FunctionAlias\r\nspec:\r\n";
    let tail = "\r\n# Its name.\r\nmetadata: {name: prod}\r\n---\r\n{kind: ConfigMap, metadata: {name: c}}\r\n";
    fixture.specs.write("specs/ours.yaml", &format!("{head}    version: f-v9\r\n    functionName: f\r\n{tail}"));
    let to = |reference| Trigger::url("/", &Function::new("f")).with("functionref", reference);
    fixture.specs.route(&[to(json!({"name": "f", "alias": "no"})), to(json!({"name": "f", "version": "f-v2"}))]);
    let report = run_to_end(&mut command(&fixture, "check")).await;
    for expected in [
        "FunctionAlias default/prod: names f-v9, which has not been published locally",
        "route-000: is not served, since FunctionAlias default/no does not exist",
        "1 function, 2 triggers, 1 error, 1 warning",
    ] {
        assert!(report.mentions(expected), "{report}");
    }
    run(&fixture, "alias prod f-v2").await;
    let expected = format!("{head}  functionName: \"f\"\r\n  version: \"f-v2\"\r\n{tail}");
    assert_eq!(fs::read_to_string(fixture.specs.specs().join("ours.yaml")).unwrap(), expected);
    assert!(run(&fixture, "alias no f-v1").await.mentions("alias-no.yaml"));
    assert!(run(&fixture, "check").await.mentions("0 errors, 0 warnings"));
}
