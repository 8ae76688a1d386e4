use std::fs;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::{
    catalog::{Archive, Code},
    contract::FetcherEndpoint,
    fetcher::{
        Fetcher, Loader, protocol,
        testing::{Pod, Server, data_set, environment, literal, loader, meta},
    },
};

fn code(text: &'static str) -> Code {
    Code {
        entry_point: "hello.main".into(),
        secrets: vec![data_set("db", "password", "hunter2")],
        config_maps: vec![data_set("site", "colour", "green")],
        ..literal(environment("python"), text)
    }
}

async fn ask_to_load(pod: &Pod, code: &Code) -> Result<(), SpecializeError> {
    loader().load(&pod.fetcher, &meta("hello"), code).await
}

#[track_caller]
fn assert_bad_pod(outcome: Result<(), SpecializeError>, reason: &str) {
    assert!(matches!(&outcome, Err(SpecializeError::Pod(said)) if said.contains(reason)), "{outcome:?}");
}

async fn request(pod: &Pod, head: &str) -> TcpStream {
    let mut socket = TcpStream::connect(pod.fetcher.address).await.unwrap();
    socket.write_all(format!("{head} HTTP/1.1\r\nHost: pod\r\n\r\n").as_bytes()).await.unwrap();
    socket
}

async fn answer(mut socket: TcpStream) -> String {
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn a_pod_is_specialized_only_once_even_after_a_restart() {
    let runtime = Server::answering(200, "").await;
    let mut pod = Pod::start("uid-1", runtime.address).await;
    let first = code("first");
    assert_eq!(tokio::join!(ask_to_load(&pod, &first), ask_to_load(&pod, &first)), (Ok(()), Ok(())));
    assert_eq!(ask_to_load(&pod, &first).await, Ok(()));
    assert_bad_pod(ask_to_load(&pod, &code("second")).await, "another function");
    pod.restart().await;
    assert_bad_pod(ask_to_load(&pod, &first).await, "restarted");
    assert_bad_pod(ask_to_load(&pod, &code("second")).await, "restarted");

    let files = ["userfunc/deployarchive", "secrets/default/db/password", "configs/default/site/colour"];
    assert_eq!(
        files.map(|file| fs::read_to_string(pod.root.path().join(file)).unwrap()),
        ["first", "hunter2", "green"]
    );
    let [load] = &runtime.requests()[..] else { panic!("the runtime was not called once") };
    let load: serde_json::Value = serde_json::from_slice(load.body()).unwrap();
    assert!(load["functionName"] == "hello.main" && load["FunctionMetadata"]["generation"] == 2, "{load}");
}

#[tokio::test]
async fn only_the_executors_request_for_this_pod_is_accepted() {
    let runtime = Server::answering(200, "").await;
    let pod = Pod::start("uid-1", runtime.address).await;
    let code = code("code");
    let forger = Loader::new(&Loader::new_key().unwrap(), None).unwrap();
    assert_bad_pod(forger.load(&pod.fetcher, &meta("hello"), &code).await, "the request to it failed");
    let predecessor = FetcherEndpoint { pod_uid: Uid::new("uid-0").unwrap(), ..pod.fetcher.clone() };
    assert_bad_pod(loader().load(&predecessor, &meta("hello"), &code).await, "did not prove");
    let misdirected = protocol::encode(&predecessor.pod_uid, &meta("hello"), &code).unwrap();
    let (_, reason) = loader().send(&pod.fetcher, misdirected, &code.archive).await.unwrap();
    assert_eq!(reason, "the specialize request is for another pod");
    let oversized = vec![b' '; MAX_REQUEST_BYTES + 1].into();
    let (status, _) = loader().send(&pod.fetcher, oversized, &code.archive).await.unwrap();
    assert_eq!(status, StatusCode::BAD_REQUEST);
    for path in [SPECIALIZE_PATH, "/specialize"] {
        assert!(answer(request(&pod, &format!("POST {path}")).await).await.starts_with("HTTP/1.1 404"));
    }
    assert!(runtime.requests().is_empty() && !pod.root.path().join("secrets").exists());
    assert_eq!(ask_to_load(&pod, &code).await, Ok(()));
}

#[tokio::test]
async fn a_lost_reply_costs_no_pod_and_a_recording_is_of_no_use() {
    let runtime = Server::answering(200, "").await;
    let pod = Pod::start("uid-1", runtime.address).await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relayed = FetcherEndpoint { address: relay.local_addr().unwrap(), ..pod.fetcher.clone() };
    let relaying = async {
        let mut executor = relay.accept().await.unwrap().0;
        let mut recording = Vec::new();
        let mut fetcher = TcpStream::connect(pod.fetcher.address).await.unwrap();
        let mut up = [0; 4096];
        let mut down = [0; 4096];
        loop {
            tokio::select! {
                Ok(length) = executor.read(&mut up) => {
                    recording.extend(&up[..length]);
                    fetcher.write_all(&up[..length]).await.unwrap();
                }
                Ok(length) = fetcher.read(&mut down) => {
                    if !runtime.requests().is_empty() {
                        break;
                    }
                    executor.write_all(&down[..length]).await.unwrap();
                }
            }
        }
        drop(executor);
        let mut fetcher = TcpStream::connect(pod.fetcher.address).await.unwrap();
        let _ = tokio::io::copy_bidirectional(&mut relay.accept().await.unwrap().0, &mut fetcher).await;
        recording
    };
    let loader = loader();
    let function = meta("hello");
    let code = code("code");
    let (outcome, recording) = tokio::join!(loader.load(&relayed, &function, &code), relaying);
    assert_eq!(outcome, Ok(()));
    assert!(!["uid-1", "password"].iter().any(|word| String::from_utf8_lossy(&recording).contains(word)));

    let twin = Pod::start("uid-1", runtime.address).await;
    let mut socket = TcpStream::connect(twin.fetcher.address).await.unwrap();
    socket.write_all(&recording).await.unwrap();
    let _ = socket.read_to_end(&mut Vec::new()).await;
    assert_eq!((runtime.requests().len(), twin.root.path().join("userfunc").exists()), (1, false));
}

#[tokio::test]
async fn a_late_runtime_is_waited_for_and_its_refusal_blames_the_function() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let pod = Pod::start("uid-1", socket.local_addr().unwrap()).await;
    let code = code("code");
    let (outcome, _runtime) = tokio::join!(ask_to_load(&pod, &code), async {
        while !pod.root.path().join("configs/default/site/colour").exists() {
            sleep(Duration::from_millis(50)).await;
        }
        Server::on(socket.listen(8).unwrap(), 500, "SyntaxError".into())
    });
    assert!(matches!(&outcome, Err(SpecializeError::Function(said)) if said.contains("SyntaxError")), "{outcome:?}");
    assert!(answer(request(&pod, "GET /v1/hold").await).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn a_download_carries_the_requests_signature_and_is_not_kept() {
    let runtime = Server::answering(200, "").await;
    let storage = Server::answering(200, "stored").await;
    let pod = Pod::start("uid-1", runtime.address).await;
    let code = Code { archive: Archive::Url { url: storage.url("/v1/archive?id=a"), sha256: None }, ..code("") };
    // The request names a server that we can reach, and the signature is made for the name that a cluster would use.
    let signed = Archive::Url { url: "http://storagesvc.fission/v1/archive?id=a".into(), sha256: None };
    let body = protocol::encode(&pod.fetcher.pod_uid, &meta("hello"), &code).unwrap();
    assert_eq!(loader().send(&pod.fetcher, body, &signed).await.unwrap().0, StatusCode::OK);
    let headers = storage.requests()[0].headers().clone();
    assert!(headers["x-fission-auth-signature"].len() == 64 && headers.contains_key("x-fission-auth-timestamp"));
    assert_eq!(fs::read_to_string(pod.root.path().join("userfunc/deployarchive")).unwrap(), "stored");
    assert_eq!(pod.root.path().join("state").read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn a_signature_follows_no_redirect() {
    let elsewhere = Server::answering(200, "").await;
    let root = tempfile::tempdir().unwrap();
    let storage = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1/archive", storage.local_addr().unwrap());
    let code = Code { archive: Archive::Url { url, sha256: None }, ..code("") };
    let signature = [("x-fission-auth-signature".parse().unwrap(), "a".parse().unwrap())].into_iter().collect();
    let fetcher = Fetcher::new(root.path().into());
    let (outcome, ()) = tokio::join!(fetcher.fetch_signed(&code, &signature, Folders::below(root.path())), async {
        let mut socket = storage.accept().await.unwrap().0;
        assert_ne!(socket.read(&mut [0; 4096]).await.unwrap(), 0);
        let redirect = format!("HTTP/1.1 302 Found\r\nLocation: {}\r\nContent-Length: 0\r\n\r\n", elsewhere.url("/"));
        socket.write_all(redirect.as_bytes()).await.unwrap();
    });
    assert!(format!("{:#}", outcome.unwrap_err()).contains("302") && elsewhere.requests().is_empty());
}

#[tokio::test]
async fn only_a_loaded_pod_delays_sigterm_and_idle_connections_lock_nobody_out() {
    let runtime = Server::answering(200, "").await;
    let pod = Pod::start("uid-1", runtime.address).await;
    assert!(answer(request(&pod, "GET /v1/hold").await).await.starts_with("HTTP/1.1 200"));
    ask_to_load(&pod, &code("code")).await.unwrap();
    let mut held = Vec::new();
    for _ in 0..LIMITS.max_connections {
        held.push(request(&pod, "GET /v1/hold").await);
    }
    assert!(answer(request(&pod, "GET /healthz").await).await.starts_with("HTTP/1.1 200"));
    assert_eq!(held[0].read(&mut [0]).await.unwrap_or(0), 0, "the oldest is closed unanswered");
    assert_eq!(held[1].try_read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[tokio::test]
#[ignore = "needs IPv6"]
async fn a_pod_with_an_ipv6_address_is_loaded() {
    let relay = TcpListener::bind("[::1]:0").await.unwrap();
    let runtime = Server::answering(200, "").await;
    let pod = Pod::start("uid-1", runtime.address).await;
    let fetcher = FetcherEndpoint { address: relay.local_addr().unwrap(), ..pod.fetcher.clone() };
    tokio::spawn(async move {
        let mut fetcher = TcpStream::connect(pod.fetcher.address).await.unwrap();
        let _ = tokio::io::copy_bidirectional(&mut relay.accept().await.unwrap().0, &mut fetcher).await;
        drop(pod);
    });
    assert_eq!(loader().load(&fetcher, &meta("hello"), &code("code")).await, Ok(()));
}

#[tokio::test]
async fn only_the_executor_releases_the_pre_stop_hook() {
    let runtime = Server::answering(200, "").await;
    let pod = Pod::start("uid-1", runtime.address).await;
    ask_to_load(&pod, &code("code")).await.unwrap();
    let held = request(&pod, "GET /v1/hold").await;
    assert!(answer(request(&pod, &format!("POST {DRAINED_PATH}")).await).await.starts_with("HTTP/1.1 404"));
    let other_executor = Loader::new(&Loader::new_key().unwrap(), None).unwrap();
    other_executor.report_drained(&pod.fetcher).await.unwrap_err();
    assert_eq!(held.try_read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    loader().report_drained(&pod.fetcher).await.unwrap();
    assert!(answer(held).await.starts_with("HTTP/1.1 200"));
    assert!(answer(request(&pod, "GET /v1/hold").await).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn a_fetcher_that_does_not_listen_blames_the_pod() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let fetcher = FetcherEndpoint { address: socket.local_addr().unwrap(), pod_uid: Uid::new("uid-1").unwrap() };
    assert_bad_pod(loader().load(&fetcher, &meta("hello"), &code("code")).await, "cannot connect: Connection refused");
}
