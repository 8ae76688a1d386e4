//! Where a function's pod differs from Fission's.

use serde_json::json;

use super::harness::{Site, path_of};
use crate::harness::Function;

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_pod_has_its_whole_spec_no_token_and_a_short_end() {
    let site = Site::with_crds().await;
    let function = Function::new("f");
    let stored = site.apply(&function).await;
    let dns = json!({"searches": ["example.com"]});
    let patch = json!({"spec": {"runtime": {"podspec": {"containers": [], "dnsConfig": dns}}}});
    site.api.patch(&path_of(&function.environment_object()), patch).await;
    let tapline = site.install(json!({"router": {"replicas": 1}, "namespaces": {"list": ["default"]}})).await;
    tapline.call(&function).await.ok();

    let pod = site.api.settled("default", "functionName=f", 1).await.remove(0).0;
    assert_eq!(pod["spec"]["dnsConfig"], dns);
    assert_eq!(pod["spec"]["automountServiceAccountToken"], false);
    assert_eq!(pod["metadata"]["labels"]["executorType"], "tapline");
    let policy = site.api.list("/apis/networking.k8s.io/v1/namespaces/default/networkpolicies").await.remove(0);
    for (name, value) in policy["spec"]["podSelector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(pod["metadata"]["labels"][name], *value, "the network policy misses the pod by {name}");
    }

    // It is gone long before its own grace period would be over.
    assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 360);
    site.api.delete(&path_of(&stored)).await;
    site.api.settled("default", "functionName=f", 0).await;
}
