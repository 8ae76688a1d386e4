//! Runs the grpcurl commands of docs/operations.md against the installed chart, dialling the executor's pod directly.

use serde_json::json;

use super::harness::{SYSTEM, TestCluster};
use crate::manual::runbook::{CHART, RunbookShell, function};

#[tokio::test]
#[ignore = "needs a Kubernetes control plane, helm, kubectl and grpcurl"]
async fn every_line_works_through_the_charts_tls() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({})).await;
    tapline.deploy(&function()).await;
    let variables = vec![
        ("ADDRESS", tapline.executor().await.address(50051).to_string()),
        ("NAMESPACE", SYSTEM.to_owned()),
        ("KUBECONFIG", cluster.control_plane.kubeconfig.display().to_string()),
        ("KUBECACHEDIR", cluster.file("cache").display().to_string()),
    ];
    RunbookShell::new(CHART, variables).run_every_command(tapline.service, &cluster.probe).await;
    cluster.assert_nothing_was_forbidden();
}
