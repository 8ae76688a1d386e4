//! The values for TLS and for limits on the router's public port.

use serde_json::{Value, json};

use super::{helm_template, render, strings};
use crate::harness::{Fixture, Function};

#[tokio::test]
#[ignore = "needs helm"]
async fn the_certificate_comes_from_a_secret_or_from_an_issuer() {
    let own = json!({"enabled": true, "secretName": "shop"});
    let own = render(json!({"tls": {"source": "none"}, "router": {"tls": own}})).await;
    let pod = own.pod("router");
    let mount = &pod["containers"][0]["volumeMounts"][0];
    own.assert_args("router", &[&format!("--public-tls={}", mount["mountPath"].as_str().unwrap())]);
    assert_eq!(pod["volumes"], json!([{"name": mount["name"], "secret": {"secretName": "shop"}}]));
    let ports = &own.get("Service", "tap-router")["spec"]["ports"];
    assert_eq!(ports, &json!([{"name": "https", "port": 443, "targetPort": 8888}]));
    assert_eq!(own.all("Certificate").count(), 0);

    let cert_manager = json!({"issuerRef": {"kind": "ClusterIssuer", "name": "acme"}, "dnsNames": ["*.shop.test"]});
    let tls = json!({"enabled": true, "certManager": cert_manager});
    let issued = render(json!({"tls": {"source": "cert-manager"}, "router": {"tls": tls}})).await;
    let certificate = &issued.get("Certificate", "tap-public-tls")["spec"];
    assert_eq!(certificate["secretName"], issued.pod("router")["volumes"][1]["secret"]["secretName"]);
    for field in ["issuerRef", "dnsNames"] {
        assert_eq!(certificate[field], cert_manager[field]);
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn limits_become_flags_that_the_router_takes() {
    let limits = json!({
        "caller": {"rate": "1/h", "inFlight": 2_000_000},
        "namespace": {"rate": "500/5m"},
        "namespaces": {"acme": {"rate": "9/s", "inFlight": 5}, "88": {"inFlight": 7}},
    });
    let service = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"});
    let router = json!({"limits": limits, "trustedProxies": ["10.0.0.0/8", "fd00::"], "service": service});
    let chart = render(json!({"tls": {"source": "none"}, "router": router})).await;
    let flags = [
        "--caller-rate=1/h",
        "--caller-in-flight=2000000",
        "--namespace-rate=500/5m,acme=9/s",
        "--namespace-in-flight=88=7,acme=5",
        "--trusted-proxies=10.0.0.0/8,fd00::",
    ];
    chart.assert_args("router", &flags);
    assert_eq!(chart.get("Service", "tap-router")["spec"]["externalTrafficPolicy"], "Local");

    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&flags).await;
    assert_eq!([tapline.get(&path).await.status, tapline.get(&path).await.status], [200, 429]);
}

/// `helm upgrade --reuse-values` leaves out the values that the installed chart did not have.
#[tokio::test]
#[ignore = "needs helm"]
async fn without_these_values_nothing_is_limited_and_the_port_is_plain() {
    let absent = json!({"tls": Value::Null, "limits": Value::Null, "trustedProxies": Value::Null});
    for router in [json!({}), absent] {
        let chart = render(json!({"tls": {"source": "none"}, "router": router})).await;
        let args = strings(&chart.pod("router")["containers"][0]["args"]).join(" ");
        assert!(["--caller", "--namespace", "--trusted", "--public"].iter().all(|it| !args.contains(it)), "{args}");
        assert_eq!(chart.get("Service", "tap-router")["spec"]["ports"][0]["port"], 80);
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn values_that_cannot_work_are_refused_by_name() {
    let tls = json!({"enabled": true, "secretName": "shop"});
    for (values, complaint) in [
        (json!({"router": {"tls": {"enabled": true}}}), "router.tls.secretName"),
        (json!({"router": {"tls": {"enabled": true, "certManager": {"issuerRef": {"name": "a"}}}}}), "dnsNames"),
        (json!({"router": {"tls": tls}, "ingresses": {"enabled": true}}), "ingresses.enabled"),
        (json!({"router": {"tls": tls}, "takeOver": {"enabled": true}, "fissionNamespace": "home"}), "plain HTTP"),
        (json!({"router": {"limits": {"caller": {"rate": "100"}}}}), "rate"),
        (json!({"router": {"limits": {"namespaces": {"acme": {"inFlight": 0}}}}}), "inFlight"),
        (json!({"router": {"trustedProxies": ["nginx"]}}), "trustedProxies"),
        (json!({"router": {"service": {"externalTrafficPolicy": "Local"}}}), "externalTrafficPolicy"),
    ] {
        let helm = helm_template(&values, "1.34.0").await;
        assert!(helm.code == Some(1) && helm.stderr.contains(complaint), "{values}: {helm}");
    }
}
