//! The chart's trace settings reach both services, and the fetcher's work appears although it exports no span itself.

use serde_json::json;

use super::harness::TestCluster;
use crate::harness::{Collector, Function, until};

const TRACE: &str = "11111111111111111111111111111111";

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_cold_start_shows_the_claim_the_fetch_and_the_load() {
    let cluster = TestCluster::start().await;
    let collector = Collector::start().await;
    let url = "https://jaeger.example/{trace_id}";
    let traces = json!({"endpoint": collector.grpc.to_string(), "ratio": 0, "slowRequest": "1ms", "url": url});
    let tapline = cluster.install(json!({"traces": traces})).await;
    let function = Function::new("f").environment("python").source("def main():\n    return 'hello'\n");
    tapline.deploy(&function).await;
    tapline.call(&function).header("traceparent", &format!("00-{TRACE}-00000000000000aa-00")).await.ok();
    let outline = [
        "tapline-router: GET /fission-function/{function}",
        " tapline-router: lease",
        "  tapline-router: tapline.v1.Executor/Lease",
        "   tapline-executor: tapline.v1.Executor/Lease",
        "    tapline-executor: queue",
        "    tapline-executor: start pod",
        "     tapline-executor: claim pod",
        "     tapline-executor: fetch",
        "     tapline-executor: load",
        " tapline-router: GET",
    ];
    collector.expect(TRACE, &outline).await;
    let link = url.replace("{trace_id}", TRACE);
    until("a link to the trace", async || cluster.tapline("status f --cluster").await.mentions(&link)).await;
}
