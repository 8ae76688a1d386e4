//! Puts a time limit on every request to the API server, including those that kube makes by itself.
//!
//! kube's watcher limits its watches but not its lists, so one unanswered list would stop it for good.

use std::time::Duration;

use http::{Request, Response, Uri};
use kube::{Client, client::Body};
use tokio::time::timeout;
use tower::{BoxError, service_fn};

/// The limit for one whole response. Lists come in pages of at most 500 objects.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// A client whose requests, other than watches and logs, fail unless they are answered in full within `limit`.
pub(crate) fn with_deadline(client: Client, limit: Duration) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = service_fn(move |request| send(client.clone(), request, limit));
    Client::new(send, namespace)
}

async fn send(client: Client, request: Request<Body>, limit: Duration) -> Result<Response<Body>, BoxError> {
    if is_stream(request.uri()) {
        return Ok(client.send(request).await?);
    }
    let what = format!("{} {}", request.method(), request.uri().path());
    let whole_response = async {
        let (head, body) = client.send(request).await?.into_parts();
        Ok(Response::from_parts(head, Body::from(body.collect_bytes().await?)))
    };
    let timed_out = |_| format!("no complete answer to {what} within {}", humantime::format_duration(limit));
    timeout(limit, whole_response).await.map_err(timed_out)?
}

/// Such a response may have no end, so whoever reads it sets the limits.
fn is_stream(uri: &Uri) -> bool {
    let segments = Vec::from_iter(uri.path().split('/'));
    matches!(segments[..], [.., "namespaces", _, "pods", _, "log"])
        || uri.query().unwrap_or_default().split('&').any(|pair| pair == "watch=true")
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        sync::atomic::{AtomicU32, Ordering},
    };

    use bytes::Bytes;
    use futures_util::{StreamExt, stream};
    use http_body::Frame;
    use http_body_util::StreamBody;
    use k8s_openapi::api::core::v1::Pod;
    use kube::{
        Api,
        runtime::watcher::{Config, Event, watcher},
    };
    use tokio::time::sleep;

    use super::*;

    const LIMIT: Duration = Duration::from_millis(20);
    const LIST: &str = r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#;
    const ADDED: &str = "{\"type\": \"ADDED\", \"object\": {\"metadata\": {\"resourceVersion\": \"2\"}}}\n";

    #[test]
    fn a_pods_log_is_a_stream_but_an_object_named_log_is_not() {
        let paths = ["a/pods/b/log?follow=true", "a/pods/log", "pods/secrets/log"];
        assert_eq!(
            paths.map(|path| is_stream(&format!("/api/v1/namespaces/{path}").parse().unwrap())),
            [true, false, false]
        );
    }

    #[tokio::test]
    async fn a_watcher_gets_past_unanswered_lists_and_its_watch_is_not_cut() {
        let calls = AtomicU32::new(0);
        let server = service_fn(move |_: Request<Body>| {
            let call = calls.fetch_add(1, Ordering::Relaxed);
            async move {
                let body = match call {
                    0 => std::future::pending().await,
                    1 => stream::iter([&LIST[..9]]).chain(stream::pending()).boxed(),
                    2 => stream::iter([LIST]).boxed(),
                    _ => stream::once(sleep(2 * LIMIT)).map(|()| ADDED).chain(stream::pending()).boxed(),
                };
                let frames = body.map(|text| Ok::<_, BoxError>(Frame::data(Bytes::from(text))));
                Ok::<_, BoxError>(Response::new(StreamBody::new(frames)))
            }
        });
        let pods = Api::<Pod>::all(with_deadline(Client::new(server, "default"), LIMIT));
        let mut events = pin!(watcher(pods, Config::default()));
        let mut errors = Vec::new();
        loop {
            match timeout(Duration::from_secs(30), events.next()).await.unwrap().unwrap() {
                Ok(Event::Apply(_)) => break,
                Ok(_) => {}
                Err(error) => errors.push(error.to_string()),
            }
        }
        assert_eq!(errors.len(), 2, "{errors:?}");
        assert!(
            errors.iter().all(|it| it.ends_with("no complete answer to GET /api/v1/pods within 20ms")),
            "{errors:?}"
        );
    }
}
