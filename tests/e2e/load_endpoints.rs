//! A caller can never make a pod load other code.

use crate::harness::{Function, Service, Stage, Trigger};

/// Each is a load endpoint to some runtime's web framework.
const SPELLINGS: [&str; 24] = [
    "/specialize",
    "/v2/specialize",
    "/specialize/",
    "/v2/specialize/",
    "/specialize?x=1",
    "/v2/specialize?",
    "/v2/specialize#x",
    "/SPECIALIZE",
    "/V2/Specialize",
    "/%73pecialize",
    "/v%32/specializ%65",
    "/v2%2Fspecialize",
    "/%2fspecialize",
    "//specialize",
    "/v2//specialize",
    "/./specialize",
    "/v2/./specialize",
    "/v2/specialize/.",
    "/x/../specialize",
    "/x/%2e%2E/v2/specialize",
    "/../v2/specialize",
    "/specialize;x=1",
    "/v2;x/specialize",
    "/v2\\specialize",
];

async fn serve(stage: &Stage) -> Service {
    let function = Function::new("f");
    stage.specs.apply(&function);
    let everything = Trigger::prefix("/", &function).with("keepPrefix", true);
    stage.specs.route(&[Trigger::prefix("/api", &function), everything]);
    stage.run(&[]).await
}

#[tokio::test]
async fn no_spelling_reaches_a_pod_by_any_route() {
    let stage = Stage::new();
    let tapline = serve(&stage).await;
    let origin = format!("http://{}", tapline.router_address());
    let absolute = format!("{origin}/api");
    let routes = ["/fission-function/f", "/api", "", &absolute];
    for route in routes {
        assert_eq!(tapline.call(&format!("{route}/open")).await.target, "/open");
        for spelling in SPELLINGS {
            for method in ["POST", "GET"] {
                let mut reply = tapline.request(method, &format!("{route}{spelling}")).await;
                // A path that cleans to one outside the route is served there, as it would be if asked for.
                if let Some(cleaned) = reply.header("location").map(str::to_owned) {
                    if !cleaned.starts_with(route.trim_start_matches(&origin)) {
                        continue;
                    }
                    reply = tapline.request(method, &cleaned).await;
                }
                assert!(matches!(reply.status, 400 | 403 | 404), "{method} {route}{spelling}: {reply:?}");
            }
        }
    }
    assert_eq!(stage.probe.calls("f").len(), routes.len());
}

#[tokio::test]
async fn paths_that_only_look_alike_are_served() {
    let stage = Stage::new();
    let tapline = serve(&stage).await;
    for target in ["/specialized", "/v3/specialize", "/doctors/specialize", "/v2", "/?next=/specialize"] {
        assert_eq!(tapline.call(&format!("/api{target}")).await.target, target);
    }
}
