//! The chart tells functions the router's URL only if they can call it.

use serde_json::json;

use super::{
    network::{HOME, Pod},
    render, strings,
};

#[tokio::test]
#[ignore = "needs helm"]
async fn functions_are_told_a_url_that_the_policies_let_them_call() {
    let function = Pod { namespace: "team", labels: json!({"tapline.io/instance": "tap", "tapline.io/home": HOME}) };
    let stranger = Pod { namespace: "team", labels: json!({}) };
    let gateway = json!([{"podSelector": {"matchLabels": {"app": "gateway"}}}]);
    let service = Some("http://tap-router.home:80");
    let tls = json!({"tls": {"enabled": true, "secretName": "public"}});
    for (values, expected, is_open) in [
        (json!({}), service, true),
        (
            json!({"router": {"internal": {"enabled": true}, "service": {"port": 81}}}),
            Some("http://tap-router.home:81"),
            true,
        ),
        (json!({"networkPolicy": {"routerFrom": gateway}}), None, false),
        (json!({"networkPolicy": {"routerFrom": gateway, "routerFromFunctions": true}}), service, false),
        (json!({"networkPolicy": {"routerFrom": gateway, "enabled": false}}), service, true),
        (json!({"router": tls}), None, true),
        (json!({"router": tls, "pods": {"routerUrl": "https://fn.example"}}), Some("https://fn.example"), true),
        (json!({"pods": {"routerUrl": "none"}}), None, true),
    ] {
        let chart = render(values.clone()).await;
        let args = strings(&chart.pod("executor")["containers"][0]["args"]);
        assert_eq!(args.iter().find_map(|arg| arg.strip_prefix("--router-url=")), expected, "{values}");
        let admits = |pod| chart.admits(pod, &chart.pod_of("tap-router"), 8888);
        assert_eq!((admits(&function), admits(&stranger)), (is_open || expected.is_some(), is_open), "{values}");
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn insecure_registries_reach_the_executor() {
    let chart = render(json!({"pods": {"fetcher": {"insecureRegistries": ["a.internal:5000", "b"]}}})).await;
    chart.assert_args("executor", &["--insecure-registries=a.internal:5000,b"]);
}
