//! A watch against a scripted server, for the faults that a real one cannot be asked for.

use std::{io, time::Duration};

use http::{Request, Response};
use kube::client::Body;
use tokio::{sync::mpsc, time::timeout};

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
    tokio::spawn(source.follow(kube::Client::new(server, "default"), Arc::default(), sender));

    for count in [3, 2] {
        let update = timeout(Duration::from_secs(30), updates.recv()).await.unwrap();
        assert!(matches!(update, Some(Update::Listed(_, objects)) if objects.len() == count));
    }
}
