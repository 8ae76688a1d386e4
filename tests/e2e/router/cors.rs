//! A trigger's `corsConfig`.

use serde_json::json;

use crate::harness::{ACCOUNT, Fixture, Function, Reply, Service, Trigger, log_in, run_to_end, tapline};

const SHOP: &str = "https://shop.test";
const ALLOW_ORIGIN: &str = "access-control-allow-origin";

fn fixture() -> Fixture {
    let fixture = Fixture::new();
    let function = Function::new("cart");
    fixture.specs.apply(&function);
    let strict = json!({
        "allowOrigins": [SHOP], "allowHeaders": ["Authorization", "X-Cart"], "exposeHeaders": ["X-Total"],
        "allowCredentials": true, "maxAge": "10m",
    });
    let url = |path| Trigger::url(path, &function);
    fixture.specs.route(&[
        url("/cart").with("corsConfig", strict),
        url("/cart").with("methods", json!(["PUT"])).with("corsConfig", json!({"allowOrigins": ["*"]})),
        url("/own").with("methods", json!(["GET", "OPTIONS"])),
        url("/bad").with("corsConfig", json!({"allowOrigins": ["*"], "allowCredentials": true})),
    ]);
    fixture
}

async fn preflight(tapline: &Service, path: &str, origin: &str, method: &str) -> Reply {
    tapline.request("OPTIONS", path).header("origin", origin).header("access-control-request-method", method).await
}

#[tokio::test]
async fn the_router_answers_preflights_for_the_trigger_that_would_be_called() {
    let fixture = fixture();
    let tapline = fixture.run(&[]).await;
    let allowed = preflight(&tapline, "/cart", SHOP, "POST").await;
    assert_eq!(allowed.status, 204);
    for (name, value) in [
        ("allow-origin", SHOP),
        ("allow-methods", "GET, POST"),
        ("allow-headers", "Authorization, X-Cart"),
        ("allow-credentials", "true"),
        ("max-age", "600"),
    ] {
        assert_eq!(allowed.header(&format!("access-control-{name}")), Some(value), "{name}");
    }
    assert_eq!(preflight(&tapline, "/cart", "https://other.test", "PUT").await.header(ALLOW_ORIGIN), Some("*"));
    for (path, origin, method) in [("/cart", "https://shop.test.other.test", "POST"), ("/_version", SHOP, "GET")] {
        let refused = preflight(&tapline, path, origin, method).await;
        assert_eq!((refused.status, refused.header(ALLOW_ORIGIN)), (403, None), "{path} {origin} {method}");
    }
    // The browser refuses a method that this does not list.
    let unlisted = preflight(&tapline, "/cart", SHOP, "DELETE").await;
    assert_eq!((unlisted.status, unlisted.header("access-control-allow-methods")), (204, Some("GET, POST")));
    assert_eq!(unlisted.header("vary"), Some("Origin, Access-Control-Request-Method"));
    assert_eq!(tapline.request("OPTIONS", "/cart").await.status, 405);
    assert!(fixture.probe.pods("cart").is_empty());
    assert_eq!(preflight(&tapline, "/own", SHOP, "GET").await.seen().method, "OPTIONS");
}

#[tokio::test]
async fn every_origin_is_served_and_only_a_listed_one_may_read() {
    let fixture = fixture();
    let tapline = fixture.run(&["--security-headers=false"]).await;
    let listed = tapline.get("/cart?header=Access-Control-Allow-Origin:*").header("origin", SHOP).await;
    assert_eq!(listed.headers.get_all(ALLOW_ORIGIN).iter().collect::<Vec<_>>(), [SHOP]);
    assert_eq!(listed.header("access-control-expose-headers"), Some("X-Total"));
    let other = tapline.get("/cart").header("origin", "https://other.test").await;
    assert_eq!((other.status, other.header(ALLOW_ORIGIN), other.header("vary")), (200, None, Some("Origin")));
    let failed = tapline.post("/cart?hang_up").header("origin", SHOP).await;
    assert_eq!((failed.status, failed.header(ALLOW_ORIGIN)), (502, Some(SHOP)));
}

#[tokio::test]
async fn a_preflight_needs_no_token_unless_it_would_reach_a_function() {
    let fixture = fixture();
    let tapline = fixture.start(fixture.run_command().arg("--auth").envs(ACCOUNT)).await;
    assert_eq!(preflight(&tapline, "/cart", SHOP, "POST").await.status, 204);
    assert_eq!(preflight(&tapline, "/own", SHOP, "GET").await.status, 401);
    let call = || tapline.post("/cart").header("origin", SHOP);
    let bearer = log_in(&tapline, "/auth/login").await;
    for (reply, status) in [(call().await, 401), (call().header("authorization", &bearer).await, 200)] {
        assert_eq!((reply.status, reply.header(ALLOW_ORIGIN)), (status, Some(SHOP)));
    }
}

#[tokio::test]
async fn a_bad_config_harms_only_its_trigger() {
    let fixture = fixture();
    let checked = run_to_end(tapline().args(["check", "--runtime=probe=true"]).arg(fixture.specs.project())).await;
    assert!(checked.code == Some(1) && checked.mentions("spec.corsConfig.allowOrigins"), "{checked}");
    let tapline = fixture.run(&[]).await;
    assert_eq!(tapline.get("/bad").await.status, 404);
    tapline.call("/cart").await;
}
