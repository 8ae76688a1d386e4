//! The rows of the tables in docs/differences.md that no other file has a test for.

use std::time::Instant;

use serde_json::{Value, json};

use crate::harness::{Call, Function, Stage, Trigger, Wire, until};

#[tokio::test]
async fn a_function_without_an_executor_type_is_pooled() {
    let stage = Stage::new();
    let function = Function::new("f").with("InvokeStrategy", Value::Null);
    stage.specs.apply(&function);
    let tapline = stage.run(&[]).await;
    assert_eq!(tapline.get(&function.path()).await.seen().function, "f");
}

#[tokio::test]
async fn a_capturing_group_and_a_missing_slash_are_served() {
    let stage = Stage::new();
    let function = Function::new("f");
    stage.specs.apply(&function);
    stage.specs.route(&[Trigger::url("/pick/{x:(a|b)}", &function), Trigger::url("bare", &function)]);
    let tapline = stage.run(&[]).await;
    assert_eq!(tapline.get("/pick/b").await.seen().header("x-fission-params-x"), ["b"]);
    assert_eq!(tapline.get("/bare").await.seen().function, "f");
}

/// Two functions of one Environment with these fields, each called once. They must get a pod each.
async fn assert_a_pod_each(fields: Value) {
    let stage = Stage::new();
    let functions = ["f", "g"].map(Function::new);
    let mut environment = functions[0].environment_object();
    environment["spec"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let objects = functions.iter().flat_map(|function| [function.package_object(), function.function_object()]);
    stage.specs.write_objects("all", &objects.chain([environment]).collect::<Vec<_>>());
    let tapline = stage.run(&[]).await;
    let f = tapline.get(&functions[0].path()).await.seen();
    let g = tapline.get(&functions[1].path()).await.seen();
    assert_eq!([f.function, g.function], ["f", "g"]);
    assert_ne!(f.pod, g.pod);
}

#[tokio::test]
async fn an_infinite_environment_gives_each_function_its_own_pod() {
    assert_a_pod_each(json!({"allowedFunctionsPerContainer": "infinite"})).await;
}

#[tokio::test]
async fn an_environment_without_a_pool_starts_pods_on_demand() {
    assert_a_pod_each(json!({"poolsize": 0})).await;
}

#[tokio::test]
async fn a_caller_cannot_invent_a_path_variable() {
    let stage = Stage::new();
    let function = Function::new("f");
    stage.specs.apply(&function);
    let tapline = stage.run(&[]).await;
    let call =
        tapline.get(&function.path()).header("x-fission-params-user", "root").header("x-fission-timer-name", "t");
    let seen = call.await.seen();
    assert_eq!((seen.header("x-fission-params-user"), seen.header("x-fission-timer-name")), (vec![], vec!["t"]));
}

#[tokio::test]
async fn durations_are_histograms() {
    let stage = Stage::new();
    let function = Function::new("f");
    stage.specs.apply(&function);
    let tapline = stage.run(&[]).await;
    tapline.get(&function.path()).await.ok();
    let metrics = Call::new(tapline.metrics_address(), "GET", "/metrics").await.ok();
    for name in ["fission_function_overhead_seconds", "http_requests_duration_seconds"] {
        assert!(metrics.contains(&format!("# TYPE {name} histogram")), "{metrics}");
    }
}

#[tokio::test]
async fn a_call_is_counted_when_its_response_ends() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let tapline = stage.run(&[]).await;
    let calls = async || tapline.counter("fission_function_calls_total", "f").await;
    let mut response = tapline.get(&format!("{path}?stream=end")).open().await;
    response.line().await;
    assert_eq!(calls().await, 0);
    stage.probe.open("end");
    response.rest().await.unwrap();
    until("the call to be counted", async || calls().await == 1).await;
}

#[tokio::test]
async fn idletimeout_counts_from_the_end_of_a_request() {
    let stage = Stage::new();
    let [path, hourglass] =
        ["f", "hourglass"].map(|name| stage.specs.apply(&Function::new(name).with("idletimeout", 1)));
    let tapline = stage.run(&[]).await;
    let long = tapline.get(&format!("{path}?hold=long")).start();
    stage.probe.arrival("f", 1).await;
    tapline.call(&hourglass).await.pod.ended().await;
    let released = Instant::now();
    stage.probe.open("long");
    long.reply().await.seen().pod.ended().await;
    assert!(released.elapsed().as_millis() >= 900, "the pod went after {:?}", released.elapsed());
}

#[tokio::test]
async fn an_excluded_file_is_left_out_of_the_package() {
    let stage = Stage::new();
    let function = Function::new("f").environment("python");
    stage.specs.write(
        "main.py",
        "import glob, os\ndef main(): return str(len(glob.glob(os.path.dirname(__file__) + '/*.txt')))",
    );
    for name in ["kept.txt", "left.txt"] {
        stage.specs.write(name, "text");
    }
    let upload =
        json!({"kind": "ArchiveUploadSpec", "name": "code", "include": ["main.py", "*.txt"], "exclude": ["left.txt"]});
    let mut package = function.package_object();
    package["spec"]["deployment"] = json!({"type": "url", "url": "archive://code"});
    stage.specs.write_objects("f", &[upload, package, function.environment_object(), function.function_object()]);
    assert_eq!(stage.run(&[]).await.get(&function.path()).await.ok(), "1");
}

#[tokio::test]
async fn the_routers_own_answers_are_the_same_beside_every_release() {
    let stage = Stage::new();
    let function = Function::new("f");
    stage.specs.apply(&function);
    stage.specs.route(&[Trigger::url("/f", &function)]);
    let tapline = stage.run(&[]).await;
    for (method, path, status) in [
        ("HEAD", "/router-healthz", 200),
        ("HEAD", "/readyz", 200),
        ("OPTIONS", "*", 200),
        ("PUT", "/f", 405),
        ("get", "/f", 405),
    ] {
        let reply = tapline.request(method, path).header("x-fission-request-id", "mine").await;
        assert_eq!((reply.status, &*reply.text(), reply.header("x-fission-request-id")), (status, "", Some("mine")));
    }
    let missing = tapline.get("/fission-function/f:alias").await;
    assert_eq!((missing.status, missing.header("x-fission-route-miss")), (404, None));
    let moved = Wire::open(tapline.router_address(), "GET //f?\"a\" HTTP/1.0\r\n\r\n").await.head().await;
    assert!(moved.contains(" 301 ") && moved.contains("location: /f?\"a\"\r\n"), "{moved}");
}

#[tokio::test]
async fn unusual_requests_and_responses_pass_in_a_well_formed_way() {
    let stage = Stage::new();
    let function = Function::new("f");
    stage.specs.apply(&function);
    stage.specs.route(&[Trigger::url("/f/{x}", &function)]);
    let tapline = stage.run(&[]).await;
    let call = tapline.post("/f/a%0Ab").header("host", "[::1]:80").header("cookie", "a=1").header("cookie", "b=2");
    let seen = call.header("expect", "100-continue").await.seen();
    assert_eq!(seen.header("x-fission-params-x"), ["a%0Ab"]);
    assert_eq!(seen.header("forwarded"), ["host=\"[::1]:80\";"]);
    assert_eq!(seen.header("content-length"), ["0"]);
    assert_eq!(seen.header("cookie"), ["a=1", "b=2"]);
    assert!(seen.header("expect").is_empty());

    let reply = "HTTP/1.1 500 Oops\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\nContent-Length: 3\r\n\r\nBMx";
    let reply = percent_encoding::utf8_percent_encode(reply, percent_encoding::NON_ALPHANUMERIC);
    let request = format!("GET http://a/f/a?raw={reply} HTTP/1.1\r\nHost: a\r\n\r\n");
    let head = Wire::open(tapline.router_address(), &request).await.head().await;
    assert!(head.starts_with("http/1.1 500 oops") && head.contains("text/plain") && !head.contains("x-hop"), "{head}");
    assert!(stage.probe.calls("f")[1].header("x-fission-full-url")[0].starts_with("/f/a?"));

    let both = "POST /f/a HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
    let head = Wire::open(tapline.router_address(), both).await.head().await;
    assert!(head.contains(" 200 ") && head.contains("connection: close"), "{head}");
    let request = "HEAD /fission-function/f?header=Trailer:X-A&header=Content-Length:1 HTTP/1.1\r\nHost: a\r\n\r\n";
    let head = Wire::open(tapline.router_address(), request).await.head().await;
    assert!(head.contains(" 200 ") && !head.contains("trailer") && !head.contains("content-length"), "{head}");
    let named = tapline.get("/f/a?header=X-Fission-Request-Id:own").header("x-fission-request-id", "mine").await;
    assert_eq!(named.headers.get_all("x-fission-request-id").iter().collect::<Vec<_>>(), ["mine"]);

    let unchanged = tapline.get("/f/a?status=304&header=Content-Type:a/b").await;
    assert_eq!((unchanged.status, unchanged.header("content-type")), (304, None));
}
