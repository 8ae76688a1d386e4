//! Which function a request reaches, and with what path. No path may reach a runtime's load endpoint.

use serde_json::json;

use crate::harness::{Call, Fixture, Function, Service, Trigger, tapline, until};

fn functions<const N: usize>(fixture: &Fixture, names: [&str; N]) -> [Function; N] {
    names.map(Function::new).map(|function| {
        fixture.specs.apply(&function);
        function
    })
}

/// The function and the target that it saw, or else the status.
async fn outcome(call: Call) -> String {
    let reply = call.await;
    if reply.status != 200 {
        return reply.status.to_string();
    }
    let seen = reply.seen();
    format!("{} {}", seen.function, seen.target)
}

async fn assert_outcomes(tapline: &Service, cases: &[(&str, &str)]) {
    for (target, expected) in cases {
        assert_eq!(outcome(tapline.get(target)).await, *expected, "GET {target}");
    }
}

#[tokio::test]
async fn a_template_matches_the_whole_path_and_forwards_to_the_root() {
    let fixture = Fixture::new();
    let [f] = functions(&fixture, ["f"]);
    let templates = ["/plain", "/slash/", "/users/{id}", "/codes/{code:[0-9]{3}}", "/either/{x:(a|b)}", "bare"];
    fixture.specs.route(&templates.map(|template| Trigger::url(template, &f)));
    let cases = [
        ("/plain", "f /"),
        ("/plain?a=b%26c&d=+", "f /?a=b%26c&d=+"),
        ("/plain/", "404"),
        ("/plain/more", "404"),
        ("/Plain", "404"),
        ("/slash/", "f /"),
        ("/slash", "404"),
        ("/users/7", "f /"),
        ("/users/", "404"),
        ("/users/7/8", "404"),
        ("/codes/404", "f /"),
        ("/codes/4040", "404"),
        ("/either/b", "f /"),
        ("/either/c", "404"),
        ("/bare", "f /"),
    ];
    assert_outcomes(&fixture.run(&[]).await, &cases).await;
}

#[tokio::test]
async fn template_variables_arrive_decoded_once() {
    let fixture = Fixture::new();
    let [f] = functions(&fixture, ["f"]);
    let templates = ["/files/{fileName}.{ext}", "/tree/{rest:.*}", "/pick/{x:(a|b)}"];
    fixture.specs.route(&templates.map(|template| Trigger::url(template, &f)));
    let tapline = fixture.run(&[]).await;
    let seen = tapline.get("/files/a%20b%2541.txt").header("x-fission-params-ext", "forged").await.seen();
    assert_eq!(seen.header("x-fission-params-filename"), ["a b%41"]);
    assert_eq!(seen.header("x-fission-params-ext"), ["txt"]);
    assert_eq!(tapline.call("/tree/a/b/c").await.header("x-fission-params-rest"), ["a/b/c"]);
    assert_eq!(tapline.call("/pick/b").await.header("x-fission-params-x"), ["b"]);
}

#[tokio::test]
async fn a_prefix_matches_whole_segments_and_is_stripped_unless_kept() {
    let fixture = Fixture::new();
    let [f] = functions(&fixture, ["f"]);
    let kept = Trigger::prefix("/kept", &f).with("keepPrefix", true);
    fixture.specs.route(&[Trigger::prefix("/api", &f), Trigger::prefix("/dir/", &f), kept]);
    let cases = [
        ("/api", "f /"),
        ("/api/", "f /"),
        ("/api/v1/x?q=1", "f /v1/x?q=1"),
        ("/api/api/x", "f /api/x"),
        ("/api/a%20b", "f /a%20b"),
        ("/apix", "404"),
        ("/dir/x", "f /x"),
        ("/dir", "404"),
        ("/kept/a%2Fb?q=1", "f /kept/a%2Fb?q=1"),
    ];
    assert_outcomes(&fixture.run(&[]).await, &cases).await;
}

#[tokio::test]
async fn triggers_share_a_path_by_method() {
    let fixture = Fixture::new();
    let [reader, writer] = functions(&fixture, ["reader", "writer"]);
    fixture.specs.route(&[
        Trigger::url("/thing", &reader).with("methods", json!(["GET"])),
        Trigger::url("/thing", &writer).with("methods", json!(["PUT"])).with("method", "DELETE"),
    ]);
    let tapline = fixture.run(&[]).await;
    for (method, function) in [("GET", "reader"), ("PUT", "writer"), ("DELETE", "writer")] {
        let seen = tapline.request(method, "/thing").await.seen();
        assert_eq!((seen.method.as_str(), seen.function.as_str()), (method, function));
    }
    for method in ["POST", "HEAD", "OPTIONS"] {
        assert_eq!(tapline.request(method, "/thing").await.status, 405, "{method}");
    }
}

#[tokio::test]
async fn a_trigger_with_a_host_matches_only_that_host_and_comes_first() {
    let fixture = Fixture::new();
    let [anywhere, shop] = functions(&fixture, ["anywhere", "shop"]);
    fixture.specs.route(&[
        Trigger::url("/both/exact", &anywhere),
        Trigger::prefix("/both", &shop).with("host", "shop.test"),
        Trigger::url("/only", &shop).with("host", "shop.test"),
    ]);
    let tapline = fixture.run(&[]).await;
    for (host, target, expected) in [
        ("shop.test", "/both/exact", "shop /exact"),
        ("other.test", "/both/exact", "anywhere /"),
        ("shop.test", "/only", "shop /"),
        ("SHOP.test:8080", "/only", "shop /"),
        ("other.test", "/only", "404"),
    ] {
        assert_eq!(outcome(tapline.get(target).header("host", host)).await, expected, "{host}{target}");
    }
}

#[tokio::test]
async fn whole_paths_beat_prefixes_and_longer_prefixes_shorter_in_any_order() {
    for reversed in [false, true] {
        let fixture = Fixture::new();
        let [short, long, whole] = functions(&fixture, ["short", "long", "whole"]);
        let mut triggers =
            [Trigger::prefix("/api", &short), Trigger::prefix("/api/v2", &long), Trigger::url("/api/{v}/me", &whole)];
        if reversed {
            triggers.reverse();
        }
        fixture.specs.route(&triggers);
        let cases = [("/api/v1/x", "short /v1/x"), ("/api/v2/x", "long /x"), ("/api/v2/me", "whole /")];
        assert_outcomes(&fixture.run(&[]).await, &cases).await;
    }
}

#[tokio::test]
async fn of_equal_triggers_the_older_wins_and_then_the_first_by_name() {
    let fixture = Fixture::new();
    let [winner, loser] = functions(&fixture, ["winner", "loser"]);
    let dated = |name: &str, path: &str, function: &Function, year: u32| {
        let mut trigger = Trigger::url(path, function).object(name);
        trigger["metadata"]["creationTimestamp"] = format!("{year}-01-01T00:00:00Z").into();
        trigger
    };
    let by_age = [dated("a", "/age", &loser, 2024), dated("b", "/age", &winner, 2020)];
    let by_name = [dated("d", "/name", &loser, 2020), dated("c", "/name", &winner, 2020)];
    // A prefix that is the whole path counts as a `relativeurl`.
    let by_prefix = [Trigger::prefix("/whole", &winner).object("e"), Trigger::url("/whole", &loser).object("f")];
    fixture.specs.write_objects("routes", &[by_age, by_name, by_prefix].concat());
    assert_outcomes(&fixture.run(&[]).await, &[("/age", "winner /"), ("/name", "winner /"), ("/whole", "winner /")])
        .await;
}

#[tokio::test]
async fn every_function_has_an_internal_route() {
    let fixture = Fixture::new();
    functions(&fixture, ["a", "a-b"]);
    fixture.specs.apply(&Function::new("cart").namespace("shop"));
    let cases = [
        ("/fission-function/a", "a /"),
        ("/fission-function/a/x/y?q=1", "a /x/y?q=1"),
        ("/fission-function/a-b", "a-b /"),
        ("/fission-function/a-c", "404"),
        ("/fission-function/shop/cart/x", "cart /x"),
        ("/fission-function/cart", "404"),
        ("/fission-function/", "404"),
    ];
    assert_outcomes(&fixture.run(&[]).await, &cases).await;
}

#[tokio::test]
async fn bad_triggers_and_a_catch_all_harm_no_other_route() {
    let fixture = Fixture::new();
    let [f, rest] = functions(&fixture, ["f", "rest"]);
    fixture.specs.route(&[
        Trigger::url("/{unclosed", &f),
        Trigger::url("/{x:[}", &f),
        Trigger::url("/orphan", &Function::new("missing")),
        Trigger::url("/good", &f),
        Trigger::url("/{anything:.*}", &rest),
    ]);
    let tapline = fixture.run(&[]).await;
    assert_outcomes(&tapline, &[("/good", "f /"), ("/orphan", "rest /")]).await;
    for probe in ["/router-healthz", "/readyz"] {
        tapline.get(probe).await.ok();
    }
    assert_eq!(fixture.probe.calls("rest").len(), 1);
}

#[tokio::test]
async fn triggers_come_and_go_at_run_time() {
    let fixture = Fixture::new();
    let [f] = functions(&fixture, ["f"]);
    fixture.specs.route(&[Trigger::url("/old", &f)]);
    let tapline = fixture.run(&[]).await;
    let pod = tapline.call("/old").await.pod;
    fixture.specs.route(&[Trigger::url("/new", &f)]);
    tapline.until_status("/old", 404).await;
    assert_eq!(tapline.call("/new").await.pod, pod);
}

#[tokio::test]
async fn an_encoded_slash_separates_segments_unless_paths_stay_encoded() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::url("/u/{id}", &function), Trigger::prefix("/api", &function)]);
    let decoding = fixture.run(&[]).await;
    assert_eq!(decoding.get("/u/x%2Fy?q=a%26b").await.status, 404);
    assert_eq!(decoding.call("/api/x%2Fy%2541?q=a%26b").await.target, "/x/y%2541?q=a%26b");
    let moved = decoding.post("/api/a%2F%2Fb/../c?q=//").await;
    assert_eq!((moved.status, moved.header("location")), (301, Some("/api/a/c?q=//")));

    let literal =
        fixture.start(tapline().arg("run").arg(fixture.specs.project()).env("USE_ENCODED_PATH", "true")).await;
    let seen = literal.call("/u/x%2Fy?q=a%26b").await;
    assert_eq!((&*seen.target, seen.header("x-fission-params-id")), ("/?q=a%26b", vec!["x%2Fy"]));
    assert_eq!(literal.call("/api/a%2F%2Fb%2541").await.target, "/a%2F%2Fb%2541");
    assert_eq!(literal.get("/api/v2%2Fspecialize").await.status, 404);
}

#[tokio::test]
async fn weights_share_the_requests_and_zero_gets_none() {
    let fixture = Fixture::new();
    for name in ["a", "b", "c", "d"] {
        fixture.specs.apply(&Function::new(name));
    }
    let weigh = |weights| {
        let reference = json!({"type": "function-weights", "functionweights": weights});
        fixture.specs.route(&[Trigger::url("/w", &Function::new("a")).with("functionref", reference)]);
    };
    weigh(json!({"a": 3, "b": 1, "c": 0, "d": 0}));
    let tapline = fixture.run(&[]).await;
    for _ in 0..400 {
        let seen = tapline.call("/w").await;
        assert_eq!(seen.header("x-fission-function-name"), [&*seen.function]);
    }
    let [a, b] = ["a", "b"].map(|name| fixture.probe.calls(name).len());
    // Seven standard deviations either way.
    assert!(a + b == 400 && (40..=160).contains(&b), "{a} and {b}");

    weigh(json!({"a": 0, "d": 1}));
    until("the new weights", async || tapline.call("/w").await.function == "d").await;
    for _ in 0..50 {
        assert_eq!(tapline.call("/w").await.function, "d");
    }
    weigh(json!({"d": 1, "missing": 0}));
    tapline.until_status("/w", 404).await;
}

/// The web framework of some runtime would route each of these paths to its load endpoint.
const LOAD_ENDPOINT_SPELLINGS: [&str; 24] = [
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

async fn serve_under_two_prefixes(fixture: &Fixture) -> Service {
    let function = Function::new("f");
    fixture.specs.apply(&function);
    let everything = Trigger::prefix("/", &function).with("keepPrefix", true);
    fixture.specs.route(&[Trigger::prefix("/api", &function), everything]);
    fixture.run(&[]).await
}

#[tokio::test]
async fn no_spelling_of_a_load_endpoint_reaches_a_pod() {
    let fixture = Fixture::new();
    let tapline = serve_under_two_prefixes(&fixture).await;
    let origin = format!("http://{}", tapline.router_address());
    let absolute = format!("{origin}/api");
    let routes = ["/fission-function/f", "/api", "", &absolute];
    for route in routes {
        assert_eq!(tapline.call(&format!("{route}/open")).await.target, "/open");
        for spelling in LOAD_ENDPOINT_SPELLINGS {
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
    assert_eq!(fixture.probe.calls("f").len(), routes.len());
}

#[tokio::test]
async fn paths_that_only_resemble_a_load_endpoint_are_served() {
    let fixture = Fixture::new();
    let tapline = serve_under_two_prefixes(&fixture).await;
    for target in ["/specialized", "/v3/specialize", "/doctors/specialize", "/v2", "/?next=/specialize"] {
        assert_eq!(tapline.call(&format!("/api{target}")).await.target, target);
    }
}
