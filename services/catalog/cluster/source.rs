//! Lists and watches one kind, for ever.

use std::{fmt, mem, pin::pin, sync::Arc, time::Duration};

use futures_util::StreamExt;
use kube::{
    Api, Client,
    api::{ApiResource, GroupVersionKind, ListParams, ObjectList},
    runtime::watcher::{self, Config, Event, watcher},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use super::{
    document::Document,
    mirror::{Sighting, Update},
};
use crate::{
    catalog::{
        Scope,
        objects::{Id, Kind, Object, Version},
    },
    contract::Namespace,
};

pub(super) const KINDS: [Kind; 6] =
    [Kind::Environment, Kind::Package, Kind::Function, Kind::Trigger, Kind::Secret, Kind::ConfigMap];

/// Secrets that are many or large, and that no function has any business with.
const WANTED_SECRETS: &str =
    "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token,type!=bootstrap.kubernetes.io/token";
/// A Package can hold a megabyte, and a page is in memory all at once.
pub(super) const PAGE_SIZE: u32 = 100;
/// How long one watch or one page may take, and so how long a dead connection goes unnoticed.
const REQUEST_SECONDS: u32 = 60;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// One kind, in one namespace or in all.
    Objects(Kind, Option<Namespace>),
    /// The namespaces that match a selector.
    Namespaces(String),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Objects(kind, Some(namespace)) => write!(f, "{}s in the namespace {namespace}", kind.name()),
            Self::Objects(kind, None) => write!(f, "{}s in all namespaces", kind.name()),
            Self::Namespaces(selector) => write!(f, "the namespaces that match {selector:?}"),
        }
    }
}

impl Source {
    /// The data of Secrets and ConfigMaps can be large, and is fetched only for those that functions name.
    pub fn is_metadata_only(&self) -> bool {
        matches!(self, Self::Objects(Kind::Secret | Kind::ConfigMap, _) | Self::Namespaces(_))
    }

    pub fn api<const METADATA_ONLY: bool>(&self, client: Client) -> Api<Document<METADATA_ONLY>> {
        let (group, kind, namespace) = match self {
            Self::Objects(kind @ (Kind::Secret | Kind::ConfigMap), namespace) => ("", kind.name(), namespace),
            Self::Objects(kind, namespace) => ("fission.io", kind.name(), namespace),
            Self::Namespaces(_) => ("", "Namespace", &None),
        };
        let plural = format!("{}s", kind.to_ascii_lowercase());
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", kind), &plural);
        match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace.as_str(), &resource),
            None => Api::all_with(client, &resource),
        }
    }

    pub fn config(&self) -> Config {
        let config = Config::default().page_size(PAGE_SIZE).timeout(REQUEST_SECONDS);
        match self {
            Self::Objects(Kind::Secret, _) => config.fields(WANTED_SECRETS),
            Self::Objects(..) => config,
            Self::Namespaces(selector) => config.labels(selector),
        }
    }

    /// Sends updates until nobody receives them.
    pub async fn follow(self, client: Client, scope: Arc<Scope>, updates: mpsc::Sender<Update>) {
        if self.is_metadata_only() {
            self.watch(self.api::<true>(client), &scope, &updates).await;
        } else {
            self.watch(self.api::<false>(client), &scope, &updates).await;
        }
    }

    async fn watch<const METADATA_ONLY: bool>(
        &self,
        api: Api<Document<METADATA_ONLY>>,
        scope: &Scope,
        updates: &mpsc::Sender<Update>,
    ) {
        let mut trouble = Trouble::default();
        loop {
            let mut events = pin!(watcher(api.clone(), self.config()));
            let mut listed = Vec::new();
            let mut is_listing = true;
            loop {
                // Kube limits a watch, but not a list.
                let limit = if is_listing { Duration::from_secs(REQUEST_SECONDS.into()) } else { Duration::MAX };
                let Ok(Some(event)) = timeout(limit, events.next()).await else {
                    break trouble.pause(self, RequestError::Timeout.to_string()).await;
                };
                let update = match event {
                    Ok(Event::Init) => {
                        (listed, is_listing) = (Vec::new(), true);
                        continue;
                    }
                    Ok(Event::InitApply(document)) => {
                        listed.extend(Sighting::of(self, &document.body, scope));
                        continue;
                    }
                    Ok(Event::InitDone) => {
                        is_listing = false;
                        trouble.listed(self);
                        Some(Update::Listed(self.clone(), mem::take(&mut listed)))
                    }
                    Ok(Event::Apply(document)) => {
                        trouble.over(self);
                        Sighting::of(self, &document.body, scope).map(Update::Seen)
                    }
                    Ok(Event::Delete(document)) => Sighting::gone(self, &document.body).map(Update::Seen),
                    Err(error) => {
                        let status = status(&error);
                        if status == Some(403) && updates.send(Update::Forbidden(self.clone())).await.is_err() {
                            return;
                        }
                        if status == Some(410) {
                            // Routine: the server no longer has the history to resume from.
                            sleep(FIRST_PAUSE).await;
                        } else {
                            trouble.is_in_watch =
                                matches!(error, watcher::Error::WatchStartFailed(_)) && status.is_some();
                            trouble.pause(self, describe(&error)).await;
                        }
                        // Kube would repeat a refused watch from the same version for ever. A broken one can resume.
                        if status.is_some() { break } else { continue }
                    }
                };
                if let Some(update) = update
                    && updates.send(update).await.is_err()
                {
                    return;
                }
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RequestError {
    #[error("the Kubernetes API server did not answer within {REQUEST_SECONDS} s")]
    Timeout,
    #[error("the API server's answer cannot be decoded")]
    Undecodable,
    #[error("{}", describe_request(.0))]
    Failed(kube::Error),
}

/// One request, with a deadline.
pub(super) async fn list_page<const METADATA_ONLY: bool>(
    api: &Api<Document<METADATA_ONLY>>,
    selection: &ListParams,
) -> Result<ObjectList<Document<METADATA_ONLY>>, RequestError> {
    let answer = timeout(Duration::from_secs(REQUEST_SECONDS.into()), api.list(selection)).await;
    answer.map_err(|_| RequestError::Timeout)?.map_err(RequestError::Failed)
}

/// A Secret or ConfigMap with its data, or `None` if it is gone.
pub(super) type Fetched = Result<Option<(Version, Object)>, RequestError>;

/// It lists by name, which needs no right beyond those of a watch.
pub(super) async fn fetch(client: Client, id: &Id) -> Fetched {
    let source = Source::Objects(id.kind, Some(id.key.namespace.clone()));
    let mut fields = vec![format!("metadata.name={}", id.key.name)];
    fields.extend(source.config().field_selector);
    let found = list_page(&source.api::<false>(client), &ListParams::default().fields(&fields.join(","))).await?;
    let Some(document) = found.items.first() else { return Ok(None) };
    let version = Version::read(id.kind, &document.body).map_err(|_| RequestError::Undecodable)?;
    let object = Object::parse(id, &document.body).unwrap_or_else(|error| Object::Undecodable(error.to_string()));
    Ok(Some((version, object)))
}

/// Paces the retries of one source, and logs each cause once.
#[derive(Default)]
struct Trouble {
    cause: Option<String>,
    /// Whether it is the watch that is refused, so that a list that succeeds proves nothing.
    is_in_watch: bool,
    pause: Duration,
    retried: Option<Instant>,
}

impl Trouble {
    async fn pause(&mut self, source: &Source, cause: String) {
        // A watch that resumes gives no sign of it, except by lasting.
        if self.retried.is_some_and(|retried| retried.elapsed() > 2 * Duration::from_secs(REQUEST_SECONDS.into())) {
            *self = Self { is_in_watch: self.is_in_watch, ..Self::default() };
        }
        if self.cause.as_ref() != Some(&cause) {
            warn!("cannot read {source}, and will keep trying: {cause}");
        }
        self.cause = Some(cause);
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        sleep(self.pause.mul_f64(1.0 - fastrand::f64() / 4.0)).await;
        self.retried = Some(Instant::now());
    }

    fn listed(&mut self, source: &Source) {
        if !self.is_in_watch {
            self.over(source);
        }
    }

    fn over(&mut self, source: &Source) {
        if mem::take(self).cause.is_some() {
            info!("can read {source} now");
        }
    }
}

fn request_error(error: &watcher::Error) -> Option<&kube::Error> {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => Some(error),
        _ => None,
    }
}

/// The HTTP status, if the server answered.
fn status(error: &watcher::Error) -> Option<u16> {
    match (error, request_error(error)) {
        (watcher::Error::WatchError(status), _) | (_, Some(kube::Error::Api(status))) => Some(status.code),
        _ => None,
    }
}

fn describe(error: &watcher::Error) -> String {
    request_error(error).map_or_else(|| error.to_string(), describe_request)
}

fn describe_request(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.code == 404 => {
            "the API server does not know this kind; are the fission.io CRDs installed?".to_owned()
        }
        kube::Error::Api(status) => format!("{} ({})", status.message.trim(), status.code),
        // Serde's message may quote the answer.
        kube::Error::SerdeError(_) => RequestError::Undecodable.to_string(),
        error => {
            let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            format!("the connection to the Kubernetes API server failed: {cause}")
        }
    }
}
