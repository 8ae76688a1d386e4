//! Follows docs/tutorial.md from an empty folder to the cluster, with the commands and the code that the page prints.

use std::{env, fs, path::Path, process::Command};

use serde_json::json;

use super::TestCluster;
use crate::harness::{Call, Service, repository, run_ok, tapline, tapline_at, until};

fn code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// The lines that the page shows below a command.
fn output_of<'a>(page: &'a str, command: &str) -> &'a str {
    page.split_once(&format!("$ {command}\n")).unwrap().1.split_once("```").unwrap().0
}

fn shell(line: &str, folder: &Path) -> Command {
    let binaries = Path::new(env!("CARGO_BIN_EXE_tapline")).parent().unwrap();
    let mut shell = tapline_at("sh");
    shell.args(["-c", line]).current_dir(folder);
    shell.env("PATH", format!("{}:{}", binaries.display(), env::var("PATH").unwrap()));
    shell
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane, helm and pip"]
async fn five_commands_lead_from_an_empty_folder_to_the_cluster() {
    let page = fs::read_to_string(repository().join("docs/tutorial.md")).unwrap();
    assert!(!page.contains("```yaml"));
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("greeter");
    fs::create_dir(&folder).unwrap();
    let [setup] = code_blocks(&page, "sh").try_into().unwrap();
    let [code] = code_blocks(&page, "python").try_into().unwrap();
    // `tapline run` and `tapline deploy` are the other two.
    assert_eq!(setup.lines().count(), 3);
    for line in setup.lines() {
        run_ok(&mut shell(line, &folder)).await;
    }
    let main = folder.join("hello/main.py");
    fs::write(&main, code).unwrap();
    let target = "/hello?n=1234567";
    let expected = output_of(&page, &format!("curl 'http://127.0.0.1:8888{target}'"));

    let service = Service::start(tapline().arg("run").current_dir(&folder)).await;
    assert_eq!(service.get(target).await.ok(), expected);
    fs::write(&main, code.replace("import humanize", "import humanise")).unwrap();
    service.until_status(target, 500).await;
    fs::write(&main, code).unwrap();
    until("the mended function", async || service.get(target).await.status == 200).await;
    let status = run_ok(tapline().args(["status", "hello", "--executor", &service.grpc_url()])).await;
    for words in ["WHY IT EXISTS", "first call", "the function changed"] {
        assert!(page.contains(words) && status.mentions(words), "{words}: {status}");
    }
    drop(service);

    let cluster = TestCluster::start().await;
    let release = cluster.install(json!({})).await;
    let deployed = run_ok(shell("tapline deploy", &folder).env("KUBECONFIG", &cluster.control_plane.kubeconfig)).await;
    // Only the cluster's address and the release's namespace differ from the page.
    let printed = deployed.stdout.replace("tapline-system", "tapline");
    assert_eq!(printed.split_once('\n').unwrap().1, output_of(&page, "tapline deploy").split_once('\n').unwrap().1);
    assert_eq!(Call::new(release.service, "GET", target).await.ok(), expected);
}
