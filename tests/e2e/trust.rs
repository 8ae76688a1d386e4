//! A caller cannot speak for the router, by whatever way its request goes.

use http::Request;
use tokio::net::TcpStream;

use crate::harness::{Call, Function, Seen, Service, Stage, Trigger, Wire, in_time};

const FORGED: [&str; 9] = [
    "X-Fission-Function-Name",
    "X-Fission-Function-Namespace",
    "X-Fission-Function-Uid",
    "X-Fission-Function-ResourceVersion",
    "X-Fission-Full-Url",
    "X-Fission-Params-Id",
    "X-Fission-Params-Admin",
    "X_Fission_Params_Id",
    "X.Fission.Function.Name",
];
const TARGETS: [&str; 3] = ["/users/7", "/prefix/x", "/fission-function/f"];

async fn serve(stage: &Stage, flags: &[&str]) -> Service {
    let function = Function::new("f");
    stage.specs.apply(&function);
    stage.specs.route(&[Trigger::url("/users/{id}", &function), Trigger::prefix("/prefix", &function)]);
    stage.run(flags).await
}

fn forged_lines() -> String {
    FORGED.map(|name| format!("{name}: forged\r\n")).concat()
}

fn forge(call: Call) -> Call {
    FORGED.iter().chain(&FORGED).fold(call, |call, name| call.header(name, "forged"))
}

#[track_caller]
fn assert_true(seen: &Seen, target: &str) {
    assert!(!format!("{seen:?}").contains("forged"), "{seen:?}");
    assert_eq!(seen.header("x-fission-function-name"), ["f"]);
    assert_eq!(seen.header("x-fission-params-id"), Vec::from_iter(target.strip_prefix("/users/")));
}

#[tokio::test]
async fn forged_headers_reach_no_function_over_http1_http2_or_a_websocket() {
    let stage = Stage::new();
    let tapline = serve(&stage, &[]).await;
    let socket = TcpStream::connect(tapline.router_address()).await.unwrap();
    let (mut http2, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let last = || stage.probe.calls("f").pop().unwrap();

    for target in TARGETS {
        assert_true(&forge(tapline.get(target)).await.seen(), target);
        // Naming the router's headers as hop-by-hop must not remove them either.
        assert_true(&tapline.get(target).header("connection", &FORGED.join(", ")).await.seen(), target);

        let request =
            FORGED.iter().fold(Request::get(format!("http://a{target}")), |it, name| it.header(*name, "forged"));
        let response = http2.send_request(request.body(()).unwrap(), true).unwrap().0;
        assert_eq!(in_time("an answer", response).await.unwrap().status(), 200);
        assert_true(&last(), target);

        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
        let head = format!("GET {target}?tunnel HTTP/1.1\r\nHost: a\r\n{upgrade}{}\r\n", forged_lines());
        assert!(Wire::open(tapline.router_address(), &head).await.head().await.starts_with("http/1.1 101"));
        assert_true(&last(), target);
    }
}

#[tokio::test]
async fn forged_headers_pass_neither_the_internal_port_nor_to_the_fallback() {
    let stage = Stage::new();
    let mut tapline = serve(&stage, &["--internal-listen=127.0.0.1:0"]).await;
    let internal = tapline.process.logged(r"listening.*internal\W+address=(\S+)").await.parse().unwrap();
    assert_true(&forge(Call::new(internal, "GET", TARGETS[2])).await.seen(), TARGETS[2]);

    // The pod stands in for Fission's router, and shows what that would be sent.
    let fallback = format!("--fallback=http://{}", tapline.client().await.leases().await.unwrap()[0].address);
    let seen = forge(tapline.add_router(&[&fallback]).await.get("/elsewhere")).await.seen();
    assert!(seen.target == "/elsewhere" && !format!("{seen:?}").contains("forged"), "{seen:?}");
}

#[tokio::test]
async fn forged_trailers_are_dropped_and_others_pass() {
    let stage = Stage::new();
    let tapline = serve(&stage, &[]).await;
    for (target, name) in TARGETS.iter().cycle().zip(FORGED) {
        // The probe announces the first trailer that it got, and sends them back.
        let request = format!(
            "POST {target}?trailer HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nTrailer: {name}, X-Sum\r\n\
            Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n{name}: forged\r\nX-Sum: 7\r\n\r\n"
        );
        let mut wire = Wire::open(tapline.router_address(), &request).await;
        assert!(wire.head().await.contains("trailer: x-sum"), "{name}");
        assert_eq!(wire.head().await, "4\r\nbody\r\n0\r\nx-sum: 7\r\n\r\n");
    }
}
