//! The one watch loop: kube's watcher, with back-off, logging of outages, and lists that arrive whole.

use std::{fmt::Debug, mem, sync::Arc, time::Duration};

use backon::ExponentialBuilder;
use futures_util::stream::{self, BoxStream, StreamExt};
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::sleep,
};
use tracing::{info, warn};

use super::{
    api::{ApiError, FORBIDDEN, GONE, NOT_FOUND},
    backoff::{self, RetryTimer},
};

/// Each watch request is renewed after this long, so a connection that died silently is noticed by then.
const WATCH_SECONDS: u32 = 60;
const FIRST_DELAY: Duration = Duration::from_millis(100);
/// Jitter can double a delay, so the longest is 3 s.
const BACKOFF: ExponentialBuilder = backoff::unlimited(FIRST_DELAY, Duration::from_millis(1500)).with_jitter();
/// An optional kind may be missing for ever, so it is asked for less often: at least every 30 s.
const MISSING_BACKOFF: ExponentialBuilder = backoff::unlimited(FIRST_DELAY, Duration::from_secs(15)).with_jitter();
/// A watch that resumes gives no sign of it, so an outage counts as over once no error has come for this long.
const RECOVERED_AFTER: Duration = Duration::from_secs(2 * WATCH_SECONDS as u64);

/// `K` is the object as the API server sent it, and `T` the part of it that the caller keeps.
pub(crate) enum WatchEvent<K, T> {
    /// What the caller knows may be out of date until `Listed` arrives.
    ListStarted,
    /// A complete list. Any object that it lacks is gone, although no `Deleted` says so.
    Listed(Vec<T>),
    Applied(T),
    Deleted(K),
    /// The API server answered 403. The watch keeps trying.
    Forbidden(ApiError),
    /// The cluster has no definition of the kind, and so none of its objects. It is reported only for an optional one.
    /// `Listed` follows if the definition is installed.
    Missing,
}

/// Whether a cluster must define the watched kind.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Definition {
    Required,
    Optional,
}

/// Lists and watches objects for ever. `what` names them in the log. `trim` is applied to each object as it arrives, so
/// that a long list is never in memory in full.
///
/// kube puts no time limit on a list, so the client should come from [`super::deadline::with_deadline`].
pub(crate) fn watch<K, T: Send + 'static>(
    api: Api<K>,
    config: Config,
    what: String,
    trim: impl Fn(K) -> Option<T> + Send + 'static,
) -> BoxStream<'static, WatchEvent<K, T>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watch_with_list_limit(api, config, what, Arc::new(Semaphore::new(1)), Definition::Required, trim)
}

/// Like [`watch`], but each list waits for one of the permits of `lists`, which limits how many run at once.
pub(crate) fn watch_with_list_limit<K, T: Send + 'static>(
    api: Api<K>,
    config: Config,
    what: String,
    lists: Arc<Semaphore>,
    definition: Definition,
    trim: impl Fn(K) -> Option<T> + Send + 'static,
) -> BoxStream<'static, WatchEvent<K, T>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let start = Box::new(move || watcher(api.clone(), config.clone().timeout(WATCH_SECONDS)).boxed());
    let trim = Box::new(trim);
    let outage = Outage::default();
    let watch = Watch { events: start(), start, trim, what, definition, lists, list_permit: None, outage };
    stream::unfold(watch, |mut watch| async move { Some((watch.next().await?, watch)) }).boxed()
}

type Events<K> = BoxStream<'static, watcher::Result<Event<K>>>;

struct Watch<K, T> {
    start: Box<dyn Fn() -> Events<K> + Send>,
    events: Events<K>,
    trim: Box<dyn Fn(K) -> Option<T> + Send>,
    what: String,
    definition: Definition,
    lists: Arc<Semaphore>,
    list_permit: Option<OwnedSemaphorePermit>,
    outage: Outage,
}

#[derive(Default)]
struct Outage {
    /// The cause that was last logged.
    cause: Option<String>,
    is_kind_missing: bool,
    /// The API server refuses the watch request itself, so a list that succeeds does not end the outage.
    is_watch_refused: bool,
    retry: RetryTimer,
    /// How long to wait before the next request.
    delay: Option<Duration>,
}

impl<K, T> Watch<K, T> {
    async fn next(&mut self) -> Option<WatchEvent<K, T>> {
        let mut listed = Vec::new();
        loop {
            if let Some(delay) = self.outage.delay.take() {
                sleep(delay).await;
            }
            match self.events.next().await? {
                // kube sends the request only when it is polled again.
                Ok(Event::Init) => {
                    self.list_permit = self.lists.clone().acquire_owned().await.ok();
                    return Some(WatchEvent::ListStarted);
                }
                Ok(Event::InitApply(object)) => listed.extend((self.trim)(object)),
                Ok(Event::InitDone) => {
                    self.list_permit = None;
                    if !self.outage.is_watch_refused {
                        self.end_outage();
                    }
                    return Some(WatchEvent::Listed(listed));
                }
                Ok(Event::Apply(object)) => {
                    self.end_outage();
                    if let Some(trimmed) = (self.trim)(object) {
                        return Some(WatchEvent::Applied(trimmed));
                    }
                }
                Ok(Event::Delete(object)) => return Some(WatchEvent::Deleted(object)),
                Err(error) => {
                    self.list_permit = None;
                    let was_missing = self.outage.is_kind_missing;
                    let error = self.back_off(error);
                    if self.outage.is_kind_missing && !was_missing {
                        return Some(WatchEvent::Missing);
                    }
                    if error.code() == Some(FORBIDDEN) {
                        return Some(WatchEvent::Forbidden(error));
                    }
                }
            }
        }
    }

    /// Schedules the next request after a failure, and logs each cause once.
    fn back_off(&mut self, error: watcher::Error) -> ApiError {
        use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
        let is_watch_request = !matches!(error, InitialListFailed(_));
        let error = match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
            WatchError(status) => ApiError::Refused(status),
            NoResourceVersion => ApiError::Undecodable,
        };
        // kube would repeat a refused watch from the same version for ever, so it is restarted with a list. After a
        // broken connection or a sign of overload it just resumes, since a list would add to the load.
        if error.code().is_some_and(|code| !(is_watch_request && matches!(code, 429 | 500 | 502 | 503))) {
            self.events = (self.start)();
        }
        // This is routine, and no outage: the API server no longer has the history to resume from.
        if error.code() == Some(GONE) {
            self.outage.delay = Some(FIRST_DELAY);
            return error;
        }
        if self.outage.retry.retry_at.is_some_and(|at| at.elapsed() > RECOVERED_AFTER) {
            self.outage = Outage::default();
        }
        let is_missing = self.definition == Definition::Optional && error.code() == Some(NOT_FOUND);
        let cause = error.describe_list_failure();
        if self.outage.cause.as_ref() != Some(&cause) {
            if is_missing {
                info!("there are no {}, since the cluster does not define that kind", self.what);
            } else {
                warn!("cannot read {}, and will keep trying: {cause}", self.what);
            }
        }
        self.outage.cause = Some(cause);
        self.outage.is_kind_missing = is_missing;
        self.outage.is_watch_refused = is_watch_request && !is_missing && error.code().is_some();
        self.outage.delay = Some(self.outage.retry.fail(if is_missing { MISSING_BACKOFF } else { BACKOFF }));
        error
    }

    fn end_outage(&mut self) {
        if mem::take(&mut self.outage).cause.is_some() {
            info!("can read {} now", self.what);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, future::ready};

    use http::{Request, Response};
    use k8s_openapi::api::core::v1::Pod;
    use kube::client::Body;
    use serde_json::{Value, json};

    use super::*;

    /// Watches a server whose lists have the one pod `a`, and which gives its n-th watch request `answer(n)`.
    fn watch_pods(answer: fn(u32) -> (u16, Value)) -> BoxStream<'static, WatchEvent<Pod, String>> {
        let mut watches = 0;
        let server = tower::service_fn(move |request: Request<Body>| {
            let (status, body) = if request.uri().to_string().contains("watch=true") {
                watches += 1;
                answer(watches)
            } else {
                (200, json!({"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"name": "a"}}]}))
            };
            let body = Body::from(format!("{body}\n").into_bytes());
            ready(Ok::<_, Infallible>(Response::builder().status(status).body(body).unwrap()))
        });
        let pods = Api::<Pod>::all(kube::Client::new(server, "default"));
        watch(pods, Config::default(), "pods".into(), |pod| pod.metadata.name)
    }

    fn failure(code: u16) -> Value {
        json!({"kind": "Status", "status": "Failure", "message": "no", "code": code})
    }

    #[tokio::test]
    async fn a_forbidden_watch_is_reported_and_starts_again_with_a_list() {
        let mut events = watch_pods(|_| (403, failure(403)));
        for _ in 0..2 {
            assert!(matches!(events.next().await, Some(WatchEvent::ListStarted)));
            assert!(matches!(events.next().await, Some(WatchEvent::Listed(names)) if names == ["a"]));
            assert!(matches!(events.next().await, Some(WatchEvent::Forbidden(_))));
        }
    }

    #[tokio::test]
    async fn an_optional_kind_is_reported_missing_once_and_listed_when_it_is_defined() {
        let mut lists = 0;
        let server = tower::service_fn(move |_: Request<Body>| {
            lists += 1;
            let list = json!({"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"name": "a"}}]});
            let (status, body) = if lists <= 2 { (404, failure(404)) } else { (200, list) };
            let body = Body::from(body.to_string().into_bytes());
            ready(Ok::<_, Infallible>(Response::builder().status(status).body(body).unwrap()))
        });
        let pods = Api::<Pod>::all(kube::Client::new(server, "default"));
        let lists = Arc::new(Semaphore::new(1));
        let events =
            watch_with_list_limit(pods, Config::default(), "pods".into(), lists, Definition::Optional, |pod| {
                pod.metadata.name
            });
        let mut events = events.filter(|event| ready(!matches!(event, WatchEvent::ListStarted)));
        assert!(matches!(events.next().await, Some(WatchEvent::Missing)));
        assert!(matches!(events.next().await, Some(WatchEvent::Listed(names)) if names == ["a"]));
    }

    #[tokio::test]
    async fn an_overloaded_api_server_is_not_asked_for_another_list() {
        let mut events = watch_pods(|count| match count {
            1 => (429, failure(429)),
            2 => (200, json!({"type": "ERROR", "object": failure(500)})),
            _ => (200, json!({"type": "ADDED", "object": {"metadata": {"name": "b", "resourceVersion": "2"}}})),
        });
        assert!(matches!(events.next().await, Some(WatchEvent::ListStarted)));
        assert!(matches!(events.next().await, Some(WatchEvent::Listed(_))));
        assert!(matches!(events.next().await, Some(WatchEvent::Applied(name)) if name == "b"));
    }
}
