//! One pod of a replicated function: loaded, offered while it can serve, and replaced if it loses its code.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    net::TcpStream,
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    super::{
        diagnosis::{LoadFailure, LoadingPod},
        exit::runtime_ended,
        format::{Claim, Loaded},
        pod::{AT_ONCE, Record},
        seen::{Health, Role},
        writes,
    },
    Place,
    objects::Objects,
};
use crate::{
    catalog::Function,
    contract::{PodName, Uid, Witness},
    executor::backend::{Endpoint, StartError, StartedPod},
    fetcher::OrderError,
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE_BETWEEN_DIALS: Duration = Duration::from_millis(50);

pub(super) struct Replica {
    pub uid: Uid,
    pub stage: Stage,
    offer: Option<(Offer, watch::Sender<Option<String>>)>,
}

pub(super) enum Stage {
    New,
    /// With the restarts of its runtime, here and below. Dropping the guard ends the wait for the fetcher.
    Loading {
        restarts: i32,
        _task: DropGuard,
    },
    Loaded {
        restarts: i32,
    },
    /// It stays for a while, unready, so that its logs can be read. A fetcher takes no second order.
    Failed {
        cause: String,
        until: Instant,
    },
}

#[derive(Clone)]
pub(super) struct Offer {
    pub serial: u64,
    name: PodName,
    endpoint: Endpoint,
    lost: watch::Receiver<Option<String>>,
}

impl Offer {
    pub fn started(self) -> StartedPod {
        let Self { name, endpoint, mut lost, .. } = self;
        let gone = async move {
            let cause = lost.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
            cause.unwrap_or_else(|| "the replica was deleted or replaced".into())
        };
        StartedPod { name, endpoint, gone: Box::pin(gone) }
    }
}

/// What a replica's set knows.
pub(super) struct Context<'a> {
    pub place: &'a Place,
    pub function: &'a Arc<Function>,
    pub objects: &'a Objects,
    pub now: Instant,
}

impl Context<'_> {
    /// What the mark on a loaded replica is sealed with.
    fn claim(&self) -> Claim {
        Claim { revision: self.objects.template.clone(), ..Claim::new(String::new(), &self.function.route) }
    }

    fn has_fetcher(&self) -> bool {
        self.function.code.is_ok()
    }
}

impl Replica {
    pub fn new(uid: Uid) -> Self {
        Self { uid, stage: Stage::New, offer: None }
    }

    pub fn offer(&self) -> Option<&Offer> {
        self.offer.as_ref().map(|(offer, _)| offer)
    }

    /// Returns whether it was offered anew.
    pub fn tend(&mut self, context: &Context, name: &str, record: &mut Record) -> bool {
        if context.has_fetcher() {
            self.keep_loaded(context, name, record);
        }
        let seen = &record.seen;
        let endpoint = match (&self.stage, seen.ip) {
            (Stage::Loaded { restarts }, _) if *restarts != seen.restarts => Err(runtime_ended(seen.exits.first())),
            _ if record.leaving.is_some() => Err("the replica is terminating".to_owned()),
            (stage, Some(ip))
                if seen.health == Health::Ready
                    && (matches!(stage, Stage::Loaded { .. }) || !context.has_fetcher()) =>
            {
                let witness = seen.fetcher().filter(|_| context.has_fetcher());
                Ok(Endpoint { address: SocketAddr::new(ip, context.objects.port), witness })
            }
            _ => Err("the replica is not ready".to_owned()),
        };
        if let Some((_, lost)) = self.offer.take_if(|(offer, _)| endpoint.as_ref() != Ok(&offer.endpoint)) {
            lost.send_replace(Some(
                endpoint.clone().err().unwrap_or_else(|| "the replica's address changed".to_owned()),
            ));
        }
        let (Ok(endpoint), Ok(name), None) = (endpoint, PodName::new(name), &self.offer) else { return false };
        let (sender, lost) = watch::channel(None);
        self.offer = Some((Offer { serial: context.place.shared.next_serial(), name, endpoint, lost }, sender));
        true
    }

    fn keep_loaded(&mut self, context: &Context, name: &str, record: &mut Record) {
        let Place { shared, namespace, .. } = context.place;
        let seen = &record.seen;
        if let (Stage::New, Role::Replica(_, Some(mark))) = (&self.stage, &seen.role)
            && context.claim().has_seal(&shared.seal_key, seen.uid.as_str(), &mark.seal)
        {
            self.stage = Stage::Loaded { restarts: mark.restarts };
        }
        let grace = match (&self.stage, seen.fetcher()) {
            (Stage::New, Some(fetcher)) if seen.is_running && record.leaving.is_none() => {
                self.stage = load(context, name, fetcher, seen.restarts);
                return;
            }
            (Stage::Loaded { restarts }, _) if *restarts != seen.restarts => AT_ONCE,
            (Stage::Failed { until, .. }, _) if context.now >= *until || record.leaving.is_some() => {
                // One that is Ready was loaded by an earlier executor, which may have lent it.
                if seen.health == Health::Ready { context.claim().timeout_seconds } else { AT_ONCE }
            }
            _ => return,
        };
        writes::delete(shared, namespace, name, record, grace);
    }

    /// Why it does not serve, if waiting is unlikely to mend that.
    pub fn fault(&self, place: &Place, name: &str, record: &Record) -> Option<StartError> {
        match (&self.stage, &record.seen.health) {
            _ if record.leaving.is_some() => None,
            (Stage::Failed { cause, .. }, _) => Some(StartError::Load(cause.clone())),
            (_, Health::Faulty(fault)) => Some(StartError::NoPod(format!("pod {}/{name}: {fault}", place.namespace))),
            _ => None,
        }
    }
}

fn load(context: &Context, name: &str, fetcher: Witness, restarts: i32) -> Stage {
    let place = context.place.clone();
    let function = context.function.clone();
    let claim = context.claim();
    let name = name.to_owned();
    let stop = CancellationToken::new();
    let work = async move {
        let Ok(code) = &function.code else { return };
        let shared = &place.shared;
        let limit = function.route.limits.specialization_timeout;
        let order = async {
            // The pod is not Ready before it is loaded, so nothing else says that its fetcher listens.
            while !matches!(timeout(DIAL_TIMEOUT, TcpStream::connect(fetcher.address)).await, Ok(Ok(_))) {
                sleep(PAUSE_BETWEEN_DIALS).await;
            }
            shared.loader.load(&fetcher, &function.route.meta, code).await
        };
        let pod = LoadingPod { shared, namespace: &place.namespace, name: &name, restarts };
        let explain = async |failure| Err(OrderError::Function(pod.explain(failure).await));
        let outcome = tokio::select! {
            biased;
            () = pod.runtime_ends() => explain(LoadFailure::RuntimeEnded).await,
            loaded = timeout(limit, order) => match loaded {
                Ok(Err(OrderError::Function(cause))) => explain(LoadFailure::Reported(cause)).await,
                Ok(other) => other,
                Err(_) => explain(LoadFailure::TimedOut(limit)).await,
            },
        };
        if outcome.is_ok() {
            let mark = Loaded { restarts, seal: claim.seal(&shared.seal_key, fetcher.pod_uid.as_str()) };
            writes::mark_loaded(shared, &place.namespace, &name, &fetcher.pod_uid, &mark);
        }
        place.change(|set| set.loaded(&name, &fetcher.pod_uid, outcome));
    };
    let work = stop.clone().run_until_cancelled_owned(work);
    context.place.shared.run(async move { work.await.unwrap_or(()) });
    Stage::Loading { restarts, _task: stop.drop_guard() }
}
