//! One replicated function: what its objects should be, and which of its pods can serve.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};

use super::{
    super::{api::Pauses, pod::Record, seen::SeenPool},
    Place,
    apply::{Size, Write},
    objects::Objects,
    replica::{Context, Offer, Replica, Stage},
};
use crate::{
    catalog::Function,
    contract::{Key, Uid},
    executor::backend::StartError,
    fetcher::OrderError,
};

/// The Service and the autoscaler are not watched, so one that was deleted or edited is put back after this long.
const REWRITE_PERIOD: Duration = Duration::from_secs(300);
/// How long the watch may take to show a Deployment that was just written.
const WATCH_LAG: Duration = Duration::from_secs(2);
/// A replica that failed to load is replaced after this long, and twice as long each time.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const MAX_DOUBLINGS: u32 = 6;
/// This many failures in a row may be the pods' own, and those pods are replaced at once.
const MAX_BAD_PODS: u32 = 2;

pub(in super::super) struct Set {
    /// Why it has no replica, if that is known.
    pub(super) fault: Option<StartError>,
    /// Tells of a new offer or fault.
    pub(super) changed: watch::Sender<()>,
    function: Arc<Function>,
    objects: Result<Arc<Objects>, String>,
    min: u32,
    is_awake: Option<bool>,
    /// False until first use, where pools are lazy.
    is_wanted: bool,
    /// It has yet to be scaled down to `min`, after which the autoscaler may scale it up again.
    must_shrink: bool,
    replicas: HashMap<String, Replica>,
    failed_loads: u32,
    /// The state of the quotas in which refused pods were last asked for again.
    refilled_at: Option<u64>,
    writing: Writing,
}

#[derive(Default)]
struct Writing {
    is_under_way: bool,
    is_due: bool,
    /// When the last write ended, and the Deployment's UID and generation after it.
    last: Option<(Instant, Option<(String, i64)>)>,
    error: Option<String>,
    not_before: Option<Instant>,
    pauses: Pauses,
}

impl Set {
    pub(super) fn new(function: Arc<Function>, is_wanted: bool) -> Self {
        Self {
            fault: None,
            changed: watch::Sender::default(),
            function,
            objects: Err(String::new()),
            min: 0,
            is_awake: None,
            is_wanted,
            must_shrink: false,
            replicas: HashMap::new(),
            failed_loads: 0,
            refilled_at: None,
            writing: Writing::default(),
        }
    }

    pub(super) fn revise(&mut self, function: Arc<Function>, min: u32, objects: Result<Arc<Objects>, String>) {
        let template = |objects: &Result<Arc<Objects>, _>| objects.as_ref().ok().map(|all| all.template.clone());
        if template(&objects) != template(&self.objects) {
            self.replicas.clear();
            (self.failed_loads, self.fault) = (0, None);
        }
        if objects != self.objects || min != self.min {
            (self.writing.is_due, self.writing.error, self.writing.not_before) = (true, None, None);
        }
        self.must_shrink |= min != self.min && self.is_awake == Some(false);
        (self.function, self.min, self.objects) = (function, min, objects);
    }

    pub(super) fn scale(&mut self, is_awake: bool) {
        if self.is_awake.replace(is_awake) != Some(is_awake) {
            self.is_wanted |= is_awake;
            (self.must_shrink, self.writing.is_due) = (!is_awake, true);
        }
    }

    pub(super) fn size(&self) -> Size {
        match self.is_awake {
            None => Size::Kept(self.min),
            Some(true) => Size::AtLeast(self.min.max(1)),
            // An autoscaler leaves a Deployment of no replicas alone.
            Some(false) if self.must_shrink || self.min == 0 => Size::Exactly(self.min),
            Some(false) => Size::AtLeast(self.min),
        }
    }

    pub(in super::super) fn function(&self) -> &Key {
        self.function.route.meta.key()
    }

    pub(super) fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.replicas.values().filter_map(Replica::offer)
    }

    pub(super) fn tend(
        &mut self,
        place: &Place,
        mut pods: Vec<(&String, &mut Record)>,
        seen: Option<&SeenPool>,
        quota_epoch: u64,
        now: Instant,
    ) {
        let template = self.objects.as_ref().ok().map(|objects| &objects.template);
        let is_current = |record: &Record| Some(&record.seen.template) == template;
        let has_outdated_pods = pods.iter().any(|(_, record)| !is_current(record) && record.leaving.is_none());
        pods.retain(|(_, record)| is_current(record));
        if seen.is_some_and(|seen| seen.is_refused) && self.refilled_at.replace(quota_epoch) != Some(quota_epoch) {
            self.writing.is_due = true;
        }
        self.write(place, seen, has_outdated_pods, now);

        let (has_offered, pod_fault) = self.tend_replicas(place, pods, now);
        let refusal = seen.and_then(|seen| seen.refusal.clone());
        let fault = (self.objects.as_ref().err().cloned().map(StartError::Load))
            .or(pod_fault)
            .or_else(|| {
                refusal.or(self.writing.error.clone()).filter(|_| self.replicas.is_empty()).map(StartError::NoPod)
            })
            .filter(|_| self.offers().next().is_none());
        if has_offered || fault != self.fault {
            self.fault = fault;
            self.changed.send_replace(());
        }
    }

    /// Returns whether any was offered anew, and a fault if every one has one.
    fn tend_replicas(
        &mut self,
        place: &Place,
        pods: Vec<(&String, &mut Record)>,
        now: Instant,
    ) -> (bool, Option<StartError>) {
        let Ok(objects) = self.objects.clone() else { return (false, None) };
        let function = self.function.clone();
        let mut known = std::mem::take(&mut self.replicas);
        let context = Context { place, function: &function, objects: &objects, now };
        let mut has_offered = false;
        let mut faults = Vec::new();
        for (name, record) in pods {
            let replica = known.remove(name).filter(|replica| replica.uid == record.seen.uid);
            let mut replica = replica.unwrap_or_else(|| Replica::new(record.seen.uid.clone()));
            has_offered |= replica.tend(&context, name, record);
            if record.leaving.is_none() && !record.seen.has_ended() {
                faults.push(replica.fault(place, name, record));
                self.replicas.insert(name.clone(), replica);
            }
        }
        (has_offered, faults.into_iter().collect::<Option<Vec<_>>>().and_then(|mut all| all.pop()))
    }

    pub(super) fn loaded(&mut self, name: &str, uid: &Uid, outcome: Result<(), OrderError>) {
        let stage = self.replicas.get(name).filter(|replica| replica.uid == *uid).map(|replica| &replica.stage);
        let Some(&Stage::Loading { restarts, .. }) = stage else { return };
        let stage = match outcome {
            Ok(()) => {
                self.failed_loads = 0;
                Stage::Loaded { restarts }
            }
            Err(error) => self.failure(name, error),
        };
        if let Some(replica) = self.replicas.get_mut(name) {
            replica.stage = stage;
        }
    }

    fn failure(&mut self, name: &str, error: OrderError) -> Stage {
        tracing::warn!(function = %self.function.route.meta, "replica {name} did not load: {error}");
        let pause = match error {
            OrderError::Pod(_) if self.failed_loads < MAX_BAD_PODS => Duration::ZERO,
            _ => FIRST_RETRY * (1 << self.failed_loads.min(MAX_DOUBLINGS)),
        };
        self.failed_loads = self.failed_loads.saturating_add(1);
        Stage::Failed { cause: error.to_string(), until: Instant::now() + pause }
    }

    fn write(&mut self, place: &Place, seen: Option<&SeenPool>, has_outdated_pods: bool, now: Instant) {
        self.is_wanted |= seen.is_some();
        if !self.is_wanted || !self.writing.is_needed(seen, now) {
            return;
        }
        let refills = seen.is_some_and(|seen| seen.is_refused);
        let write = Write { objects: self.objects.clone().ok(), size: self.size(), has_outdated_pods, refills };
        (self.writing.is_under_way, self.writing.is_due) = (true, false);
        let this = place.clone();
        place.shared.write(async move {
            let outcome = this.shared.in_turn(write.send(&this)).await;
            this.change(|set| {
                set.must_shrink &= outcome.is_err() || set.writing.is_due;
                set.writing.ended(outcome);
            });
        });
    }
}

impl Writing {
    fn is_needed(&self, seen: Option<&SeenPool>, now: Instant) -> bool {
        if self.is_under_way || self.not_before.is_some_and(|moment| now < moment) {
            return false;
        }
        let Some((at, written)) = self.last.as_ref().filter(|_| !self.is_due) else { return true };
        match (seen, written) {
            _ if now >= *at + REWRITE_PERIOD => true,
            (Some(seen), Some((uid, generation))) if seen.uid == *uid => seen.generation > *generation,
            (None, None) => false,
            _ => now >= *at + WATCH_LAG,
        }
    }

    fn ended(&mut self, outcome: Result<Option<SeenPool>, String>) {
        let now = Instant::now();
        let is_due = self.is_due;
        match outcome {
            Ok(seen) => {
                let last = Some((now, seen.map(|seen| (seen.uid, seen.generation))));
                *self = Self { is_due, last, ..Self::default() };
            }
            Err(error) => {
                if self.pauses.is_first() {
                    tracing::warn!("{error}; will keep trying");
                }
                // One failure may be chance, and refuses no request.
                self.error = (!self.pauses.is_first()).then_some(error);
                (self.is_under_way, self.is_due, self.not_before) = (false, true, Some(now + self.pauses.lengthen()));
            }
        }
    }
}
