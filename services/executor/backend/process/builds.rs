//! Builds the sources of a spec folder's functions, and holds a function's update back until it is built.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture, Shared, WeakShared},
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_stream::StreamMap;
use tracing::{error, warn};

use super::{Settings, go};
use crate::{
    build::{Artifact, Builder, Request},
    catalog::{Change, Code, Function, Language},
    contract::{Key, Revision},
};

/// The error names the Package, and has the build's log.
type Outcome = Result<Arc<Artifact>, String>;
type RunningBuild = Shared<BoxFuture<'static, Outcome>>;
type WeakBuild = WeakShared<BoxFuture<'static, Outcome>>;

pub(super) struct Builds {
    builder: Arc<Builder>,
    settings: Arc<Settings>,
    /// The builds of the functions that are served or held back, by their digest.
    builds: Mutex<HashMap<Revision, RunningBuild>>,
    /// For each Package, the build that last began to install dependencies, with the hash of those.
    installing: Mutex<HashMap<Key, (String, WeakBuild)>>,
}

impl Builds {
    pub fn new(settings: Arc<Settings>, scratch: PathBuf) -> Self {
        let builder = Arc::new(Builder::local(settings.project.clone(), scratch));
        Self { builder, settings, builds: Mutex::default(), installing: Mutex::default() }
    }

    /// Joins the build of `code`, or starts it. One that has failed is tried again, since a download may work now.
    ///
    /// Returns `None` for code that is not built.
    pub fn get(&self, code: &Code) -> Option<RunningBuild> {
        let digest = &code.build.as_ref()?.digest;
        let mut builds = self.builds.lock();
        if let Some(build) = builds.get(digest).filter(|build| !matches!(build.peek(), Some(Err(_)))) {
            return Some(build.clone());
        }
        let request = self.request(code)?;
        let builder = self.builder.clone();
        let package = request.package.clone();
        let dependencies = request.dependencies_digest();
        let mut installing = self.installing.lock();
        // A save of the code must not restart a long installation, so the new build waits for it and uses its result.
        let earlier = installing.get(&package).filter(|(digest, _)| Some(digest) == dependencies.as_ref());
        let earlier = earlier.and_then(|(_, build)| build.upgrade()).filter(|build| build.peek().is_none());
        let dependencies = dependencies.filter(|_| earlier.is_none());
        let build = async move {
            drop(OptionFuture::from(earlier).await);
            let built = builder.build(&request).await.map(Arc::new);
            built.map_err(|cause| format!("Package {}: {cause}", request.package)).inspect_err(|text| error!("{text}"))
        };
        let build = build.boxed().shared();
        installing.extend(dependencies.zip(build.downgrade()).map(|running| (package, running)));
        builds.insert(digest.clone(), build.clone());
        Some(build)
    }

    fn request(&self, code: &Code) -> Option<Request> {
        let mut request = Request::of(code)?;
        if request.language == Some(Language::Go) {
            // Without optimization a debugger sees every line and variable. Without symbols, linking is quicker.
            let flags = if self.settings.debug.is_some() { "'-gcflags=./...=-N -l'" } else { "'-ldflags=-s -w'" };
            let own = request.variables.remove("GOFLAGS").or_else(|| std::env::var("GOFLAGS").ok());
            let flags = format!("{} {flags}", own.unwrap_or_default());
            let variables = [go::LOCAL_TOOLCHAIN, ("CGO_ENABLED", "1"), ("GOFLAGS", &flags)];
            request.variables.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
        Some(request)
    }

    /// Whether the function can start a pod without waiting for a build.
    fn is_ready(&self, function: &Function) -> bool {
        let is_built = |digest| self.builds.lock().get(digest).is_some_and(|build| matches!(build.peek(), Some(Ok(_))));
        function.code.is_ok() && digest(function).is_none_or(is_built)
    }

    /// Passes the catalog's changes on. The update of a function that works waits for its build, and is dropped if that
    /// fails, so the last good version keeps serving. Any other function is passed on at once, and its pods wait.
    pub async fn hold_updates(&self, mut catalog: mpsc::Receiver<Vec<Change>>, executor: mpsc::Sender<Vec<Change>>) {
        let mut updates = Updates::default();
        let mut is_first = true;
        let adjust = |change| if let Some(debug) = &self.settings.debug { debug.adjust(change) } else { change };
        loop {
            let changes = tokio::select! {
                batch = catalog.recv() => match batch {
                    Some(batch) => batch.into_iter().map(adjust).filter(|change| updates.take(change, self)).collect(),
                    None => return,
                },
                Some((key, outcome)) = updates.building.next() => Vec::from_iter(updates.built(key, &outcome)),
                () = executor.closed() => return,
            };
            let wanted: HashSet<_> =
                updates.served.values().chain(updates.held.values()).filter_map(|it| digest(it)).collect();
            self.builds.lock().retain(|digest, _| wanted.contains(digest));
            if (std::mem::take(&mut is_first) || !changes.is_empty()) && executor.send(changes).await.is_err() {
                return;
            }
        }
    }
}

#[derive(Default)]
struct Updates {
    served: HashMap<Key, Arc<Function>>,
    held: HashMap<Key, Arc<Function>>,
    /// The build of each function's newest version. Polling it here keeps it going while no pod waits for it.
    building: StreamMap<Key, BoxStream<'static, Outcome>>,
}

impl Updates {
    /// Returns whether the change is to be passed on now.
    fn take(&mut self, change: &Change, builds: &Builds) -> bool {
        let (key, function) = match change {
            Change::Function(function) => (function.config.meta.key(), Some(function)),
            Change::FunctionRemoved(key) => (key, None),
            _ => return true,
        };
        if self.held.remove(key).is_some() || self.served.get(key).is_some_and(|it| digest(it).is_some()) {
            self.building.remove(key);
        }
        let Some(function) = function else {
            self.served.remove(key);
            return true;
        };
        if let Some(build) = function.code.as_ref().ok().and_then(|code| builds.get(code)) {
            self.building.insert(key.clone(), stream::once(build).boxed());
            if !builds.is_ready(function) && self.served.get(key).is_some_and(|served| builds.is_ready(served)) {
                self.held.insert(key.clone(), function.clone());
                return false;
            }
        }
        self.served.insert(key.clone(), function.clone());
        true
    }

    fn built(&mut self, key: Key, outcome: &Outcome) -> Option<Change> {
        let function = self.held.remove(&key)?;
        if outcome.is_err() {
            warn!("Function {key}: its last good version keeps serving, until a change builds");
            return None;
        }
        self.served.insert(key, function.clone());
        Some(Change::Function(function))
    }
}

fn digest(function: &Function) -> Option<&Revision> {
    Some(&function.code.as_ref().ok()?.build.as_ref()?.digest)
}
