//! The runbook against the installed chart. The test node forwards no ports, so the executor's pod is dialled.

use serde_json::json;

use super::harness::{SYSTEM, Site};
use crate::runbook::{CHART, Reader, function};

#[tokio::test]
#[ignore = "needs a Kubernetes control plane, helm, kubectl and grpcurl"]
async fn every_line_works_through_the_charts_tls() {
    let site = Site::bare().await;
    let tapline = site.install(json!({})).await;
    tapline.deploy(&function()).await;
    let variables = vec![
        ("ADDRESS", tapline.executor().await.address(50051).to_string()),
        ("NAMESPACE", SYSTEM.to_owned()),
        ("KUBECONFIG", site.cluster.kubeconfig.display().to_string()),
        ("KUBECACHEDIR", site.file("cache").display().to_string()),
    ];
    Reader::new(CHART, variables).follow(tapline.service, &site.probe).await;
    site.assert_nothing_was_forbidden();
}
