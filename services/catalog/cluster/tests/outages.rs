//! A watch against a scripted server, for the faults that a real one cannot be asked for.

use std::{fs, io, time::Duration};

use http::{Request, Response};
use kube::client::Body;
use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};

use super::*;

fn page(names: &[&str], metadata: Value) -> Option<(u16, Value)> {
    let item = |name| json!({"metadata": {"namespace": "a", "name": name, "uid": name, "resourceVersion": "1"}});
    Some((200, json!({"metadata": metadata, "items": names.iter().map(item).collect::<Vec<_>>()})))
}

fn failure(code: u16) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": "no", "code": code})
}

#[tokio::test]
async fn a_broken_watch_resumes_an_expired_one_lists_again_and_half_a_list_counts_for_nothing() {
    // What each request must hold, and its answer. `None` is a refused connection.
    let mut script = [
        ("limit=", Some((404, failure(404)))),
        ("limit=", page(&["one", "two", "three"], json!({"resourceVersion": "7"}))),
        ("resourceVersion=7", None),
        ("resourceVersion=7", Some((200, json!({"type": "ERROR", "object": failure(410)})))),
        ("limit=", page(&["one"], json!({"resourceVersion": "8", "continue": "rest"}))),
        ("continue=rest", Some((500, failure(500)))),
        ("limit=", page(&["one"], json!({"resourceVersion": "9", "continue": "rest"}))),
        ("continue=rest", page(&["two"], json!({"resourceVersion": "9"}))),
    ]
    .into_iter();
    let server = tower::service_fn(move |request: Request<Body>| {
        let answer = script.next().and_then(|(expected, answer)| {
            assert!(request.uri().to_string().contains(expected), "{} lacks {expected}", request.uri());
            answer
        });
        let respond = |(status, body): (u16, Value)| {
            Response::builder().status(status).body(Body::from(format!("{body}\n").into_bytes())).unwrap()
        };
        ready(answer.map(respond).ok_or(io::Error::from(io::ErrorKind::ConnectionRefused)))
    });
    let (sender, mut updates) = mpsc::channel(1);
    let source = Source::Objects(Kind::ConfigMap, None);
    let watches = Watches::new(kube::Client::new(server, "default"), Arc::default(), sender);
    tokio::spawn(super::super::updates::watch::<true>(source, watches));

    for count in [3, 2] {
        let update = timeout(Duration::from_secs(30), updates.recv()).await.unwrap();
        assert!(matches!(update, Some(Update::Listed(_, objects)) if objects.len() == count));
    }
}

#[tokio::test]
async fn only_a_named_secret_is_read_in_full_and_a_slow_one_is_logged_and_arrives_late() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_writer(log.reopen().unwrap());
    let _logging = crate::testing::set_subscriber(logger.finish());

    let stored = Arc::new(Fixture::new(Scope::default(), &tenant("a")).stored);
    let gate = Arc::new(Semaphore::new(0));
    let (full_reads, mut fully_read) = mpsc::unbounded_channel();
    let server_gate = gate.clone();
    let server = tower::service_fn(move |request: Request<Body>| {
        let stored = stored.clone();
        let gate = server_gate.clone();
        let full_reads = full_reads.clone();
        async move {
            let uri = request.uri();
            let accept = request.headers().get("accept").map_or("", |value| value.to_str().unwrap());
            let has_data = uri.path().ends_with("/secrets") || uri.path().ends_with("/configmaps");
            if has_data && !accept.contains("as=PartialObjectMetadata") {
                full_reads.send(uri.to_string()).unwrap();
                gate.acquire().await.unwrap().forget();
            }
            if uri.to_string().contains("watch=true") {
                std::future::pending::<()>().await;
            }
            let is_asked = |id: &Id| uri.path().ends_with(&format!("/{}s", id.kind.name().to_lowercase()));
            let items: Vec<_> = stored.iter().filter(|(id, _)| is_asked(id)).map(|(_, document)| document).collect();
            let list = json!({"metadata": {"resourceVersion": "9"}, "items": items});
            io::Result::Ok(Response::new(Body::from(list.to_string().into_bytes())))
        }
    });
    let (mut batches, _) = crate::catalog::watch_cluster(
        kube::Client::new(server, "default"),
        Scope::default(),
        Namespace::new("fission").unwrap(),
    );
    let mut view = View::default();
    let mut next = async || timeout(Duration::from_secs(30), batches.recv()).await.unwrap().unwrap();

    view.apply(&next().await);
    assert_eq!((view.functions.len(), &view.unlisted), (0, &Some(names(&["a"]))));
    assert!(fs::read_to_string(&log).unwrap().contains("still reading Secret a/db"));
    gate.add_permits(1);
    view.apply(&next().await);
    assert_eq!((view.working(), &view.unlisted), (vec!["a/f"], &Some(names(&[]))));
    assert!(fully_read.try_recv().unwrap().contains("metadata.name%3Ddb"));
    assert_eq!(fully_read.try_recv().ok(), None);
}
