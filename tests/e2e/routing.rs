//! Which function a request reaches, and with what path.

use serde_json::json;

use crate::harness::{Call, Function, Service, Stage, Trigger};

fn functions<const N: usize>(stage: &Stage, names: [&str; N]) -> [Function; N] {
    names.map(Function::new).map(|function| {
        stage.specs.apply(&function);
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
    let stage = Stage::new();
    let [f] = functions(&stage, ["f"]);
    let templates = ["/plain", "/slash/", "/users/{id}", "/codes/{code:[0-9]{3}}", "/either/{x:(a|b)}"];
    stage.specs.route(&templates.map(|template| Trigger::url(template, &f)));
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
    ];
    assert_outcomes(&stage.run(&[]).await, &cases).await;
}

#[tokio::test]
async fn template_variables_arrive_decoded_once() {
    let stage = Stage::new();
    let [f] = functions(&stage, ["f"]);
    stage.specs.route(&[Trigger::url("/files/{fileName}.{ext}", &f), Trigger::url("/tree/{rest:.*}", &f)]);
    let tapline = stage.run(&[]).await;
    let seen = tapline.get("/files/a%20b%2541.txt").header("x-fission-params-ext", "forged").await.seen();
    assert_eq!(seen.header("x-fission-params-filename"), ["a b%41"]);
    assert_eq!(seen.header("x-fission-params-ext"), ["txt"]);
    assert_eq!(tapline.call("/tree/a/b/c").await.header("x-fission-params-rest"), ["a/b/c"]);
}

#[tokio::test]
async fn a_prefix_matches_whole_segments_and_is_stripped_unless_kept() {
    let stage = Stage::new();
    let [f] = functions(&stage, ["f"]);
    let kept = Trigger::prefix("/kept", &f).with("keepPrefix", true);
    stage.specs.route(&[Trigger::prefix("/api", &f), Trigger::prefix("/dir/", &f), kept]);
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
    assert_outcomes(&stage.run(&[]).await, &cases).await;
}

#[tokio::test]
async fn triggers_share_a_path_by_method() {
    let stage = Stage::new();
    let [reader, writer] = functions(&stage, ["reader", "writer"]);
    stage.specs.route(&[
        Trigger::url("/thing", &reader).with("methods", json!(["GET"])),
        Trigger::url("/thing", &writer).with("methods", json!(["PUT"])).with("method", "DELETE"),
    ]);
    let tapline = stage.run(&[]).await;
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
    let stage = Stage::new();
    let [anywhere, shop] = functions(&stage, ["anywhere", "shop"]);
    stage.specs.route(&[
        Trigger::url("/both/exact", &anywhere),
        Trigger::prefix("/both", &shop).with("host", "shop.test"),
        Trigger::url("/only", &shop).with("host", "shop.test"),
    ]);
    let tapline = stage.run(&[]).await;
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
        let stage = Stage::new();
        let [short, long, whole] = functions(&stage, ["short", "long", "whole"]);
        let mut triggers =
            [Trigger::prefix("/api", &short), Trigger::prefix("/api/v2", &long), Trigger::url("/api/{v}/me", &whole)];
        if reversed {
            triggers.reverse();
        }
        stage.specs.route(&triggers);
        let cases = [("/api/v1/x", "short /v1/x"), ("/api/v2/x", "long /x"), ("/api/v2/me", "whole /")];
        assert_outcomes(&stage.run(&[]).await, &cases).await;
    }
}

#[tokio::test]
async fn of_equal_triggers_the_older_wins_and_then_the_first_by_name() {
    let stage = Stage::new();
    let [winner, loser] = functions(&stage, ["winner", "loser"]);
    let dated = |name: &str, path: &str, function: &Function, year: u32| {
        let mut trigger = Trigger::url(path, function).object(name);
        trigger["metadata"]["creationTimestamp"] = format!("{year}-01-01T00:00:00Z").into();
        trigger
    };
    let by_age = [dated("a", "/age", &loser, 2024), dated("b", "/age", &winner, 2020)];
    let by_name = [dated("d", "/name", &loser, 2020), dated("c", "/name", &winner, 2020)];
    // A prefix that is the whole path counts as a `relativeurl`.
    let by_prefix = [Trigger::prefix("/whole", &winner).object("e"), Trigger::url("/whole", &loser).object("f")];
    stage.specs.write_objects("routes", &[by_age, by_name, by_prefix].concat());
    assert_outcomes(&stage.run(&[]).await, &[("/age", "winner /"), ("/name", "winner /"), ("/whole", "winner /")])
        .await;
}

#[tokio::test]
async fn every_function_has_an_internal_route() {
    let stage = Stage::new();
    functions(&stage, ["a", "a-b"]);
    stage.specs.apply(&Function::new("cart").namespace("shop"));
    let cases = [
        ("/fission-function/a", "a /"),
        ("/fission-function/a/x/y?q=1", "a /x/y?q=1"),
        ("/fission-function/a-b", "a-b /"),
        ("/fission-function/a-c", "404"),
        ("/fission-function/shop/cart/x", "cart /x"),
        ("/fission-function/cart", "404"),
        ("/fission-function/", "404"),
    ];
    assert_outcomes(&stage.run(&[]).await, &cases).await;
}

#[tokio::test]
async fn bad_triggers_and_a_catch_all_harm_no_other_route() {
    let stage = Stage::new();
    let [f, rest] = functions(&stage, ["f", "rest"]);
    stage.specs.route(&[
        Trigger::url("/{unclosed", &f),
        Trigger::url("/{x:[}", &f),
        Trigger::url("/orphan", &Function::new("missing")),
        Trigger::url("/good", &f),
        Trigger::url("/{anything:.*}", &rest),
    ]);
    let tapline = stage.run(&[]).await;
    assert_outcomes(&tapline, &[("/good", "f /"), ("/orphan", "rest /")]).await;
    for probe in ["/router-healthz", "/readyz"] {
        tapline.get(probe).await.ok();
    }
    assert_eq!(stage.probe.calls("rest").len(), 1);
}

#[tokio::test]
async fn triggers_come_and_go_at_run_time() {
    let stage = Stage::new();
    let [f] = functions(&stage, ["f"]);
    stage.specs.route(&[Trigger::url("/old", &f)]);
    let tapline = stage.run(&[]).await;
    let pod = tapline.call("/old").await.pod;
    stage.specs.route(&[Trigger::url("/new", &f)]);
    tapline.until_status("/old", 404).await;
    assert_eq!(tapline.call("/new").await.pod, pod);
}
