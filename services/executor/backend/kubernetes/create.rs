//! Makes a pod for one start, where its pool has none to give. That is also how a start learns of a full quota.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use tokio::time::{Instant, sleep, timeout};

use super::{
    api::{self, INVALID, Pauses},
    attempt::{Attempt, Order},
    pod::Taken,
    quota::{self, Refusal},
    room::Step,
    seen::Health,
    state::Space,
};

/// A new namespace refuses pods until it has its service account, and its quota a status.
const ERROR_PATIENCE: Duration = Duration::from_secs(3);
/// After a pod could not be made, or could not start, the environment's starts fail without another for this long.
const FAILURE_LIFE: Duration = Duration::from_secs(5);
/// How long a pod that was made may take to show up in the watch.
const APPEARANCE_PATIENCE: Duration = Duration::from_secs(15);
/// How long a quota's controller takes to count again, and the longest wait for an ended pod's object to go.
const RECOUNT: Duration = Duration::from_millis(100);
const REMOVAL_PATIENCE: Duration = Duration::from_secs(1);

enum Next {
    Reserved(Taken),
    Failed(String),
    Refused(Refusal),
    Send { epoch: u64 },
}

impl Attempt<'_> {
    /// `None` once the pod exists. While it waits for room, it may reserve a generic pod instead.
    pub async fn create(&self) -> Result<Option<Taken>, String> {
        let Order { shared, namespace, blueprint, function, .. } = self.order;
        let mut pauses = Pauses::default();
        let mut failing_since = None;
        let mut has_waited = false;
        loop {
            let changed = shared.changed(namespace);
            let next = self.next(shared.state.lock().space(namespace));
            let epoch = match next {
                Next::Reserved(reserved) => return Ok(Some(reserved)),
                Next::Failed(failure) => return Err(failure),
                Next::Refused(refusal) => {
                    self.find_room(&refusal)?;
                    changed.await;
                    has_waited = true;
                    continue;
                }
                Next::Send { .. } if std::mem::take(&mut has_waited) => {
                    self.let_quota_settle().await;
                    continue;
                }
                Next::Send { epoch } => epoch,
            };
            let pods = shared.api::<Pod>(namespace);
            let pod = blueprint.claimed_pod(&self.claim, function);
            let sent = api::call(pods.create(&PostParams::default(), &pod)).await;
            let Some(error) = sent.err().filter(|error| !error.already_exists()) else {
                shared.change(namespace, |space| self.has_pod(space, true));
                return Ok(None);
            };
            let now = Instant::now();
            if let Some(refusal) = Refusal::of(&error) {
                shared.state.lock().space(namespace).room.refused(&blueprint.template, refusal, epoch, now);
            } else if error.code() == Some(INVALID) || now >= *failing_since.get_or_insert(now) + ERROR_PATIENCE {
                let failure = format!("cannot make a pod in namespace {namespace}: {error}");
                return Err(shared.change(namespace, |space| self.remember(space, failure)));
            } else {
                pauses.wait().await;
            }
        }
    }

    /// A quota is counted again when a pod ends, and once more when its object goes. That second count can miss a pod
    /// that was admitted just before it, and the quota then admits one too many.
    async fn let_quota_settle(&self) {
        let Order { shared, namespace, .. } = self.order;
        let is_removed = |space: &mut Space| {
            space.pods.values().all(|record| record.leaving.is_none() || !record.seen.has_ended()).then_some(())
        };
        sleep(RECOUNT).await;
        timeout(REMOVAL_PATIENCE, shared.until(namespace, is_removed)).await.ok();
        sleep(RECOUNT).await;
    }

    fn next(&self, space: &mut Space) -> Next {
        let now = Instant::now();
        if space.pods.contains_key(&self.order.blueprint.pod_name(&self.claim)) {
            // An earlier call made it after all, and sending it again says so.
            return Next::Send { epoch: space.room.epoch };
        }
        if let Some(reserved) = self.reserve(space) {
            return Next::Reserved(reserved);
        }
        if let Some((failure, _)) = self.pool(space).and_then(|pool| pool.failure.clone()).filter(|(_, end)| now < *end)
        {
            return Next::Failed(failure);
        }
        let refusal = space.room.standing_refusal(&self.order.blueprint.template, &self.claim, now);
        refusal.map_or(Next::Send { epoch: space.room.epoch }, Next::Refused)
    }

    /// `Ok` if room is coming for this start.
    fn find_room(&self, refusal: &Refusal) -> Result<(), String> {
        let Order { shared, namespace, blueprint, function, hooks, obstacle } = self.order;
        *obstacle.lock() = Some(refusal.describe(namespace));
        // The room is held from here on, before the ledger can retire a pod.
        let seek = |space: &mut Space| space.seek_room(&self.claim, Instant::now());
        let step = if refusal.could_fit { shared.change_quietly(namespace, seek) } else { Step::GiveUp };
        let is_coming = match &step {
            Step::Wait => return Ok(()),
            Step::Ask(pods) => (hooks.make_room)(pods),
            Step::GiveUp => false,
        };
        shared.change_quietly(namespace, |space| {
            if is_coming || (step != Step::GiveUp && space.give_way(&self.claim, &blueprint.pool)) {
                space.room.join(&self.claim);
                return Ok(());
            }
            if !space.has_pod(&self.claim) && space.room.should_report(function.meta.key(), Instant::now()) {
                quota::report(shared, namespace, &function.meta, refusal);
            }
            Err(refusal.describe(namespace))
        })
    }

    pub async fn wait_for_own_pod(&self) -> Result<Taken, String> {
        let Order { shared, namespace, blueprint, obstacle, .. } = self.order;
        let name = blueprint.pod_name(&self.claim);
        let mut expected_by = Instant::now() + APPEARANCE_PATIENCE;
        *obstacle.lock() = None;
        let look = |space: &mut Space| {
            let Some(record) = space.pods.get_mut(&name).filter(|record| record.leaving.is_none()) else {
                let is_gone = Instant::now() >= expected_by;
                return is_gone.then(|| Err(format!("pod {namespace}/{name} went before it was ready")));
            };
            expected_by = Instant::now();
            if record.seen.health == Health::Ready {
                return record.take(&name, &self.claim).map(Ok);
            }
            let fault = self.fault(&name, &record.seen.health)?;
            Some(Err(self.remember(space, fault)))
        };
        shared.until(namespace, look).await
    }

    fn remember(&self, space: &mut Space, failure: String) -> String {
        if let Some(pool) = self.pool(space) {
            pool.failure = Some((failure.clone(), Instant::now() + FAILURE_LIFE));
        }
        failure
    }
}
