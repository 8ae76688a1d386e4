//! Writes to pods that nobody waits for. Each is repeated until it is done or the pod is gone.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{
    Shared,
    api::{self, ApiError, INVALID, Pauses},
    format::{self, Loaded},
    pod::Record,
    termination,
};
use crate::contract::{Namespace, Uid};

/// The longest that a deletion waits for the namespace's pools to be held.
pub(super) const HOLD_PATIENCE: Duration = Duration::from_secs(2);

/// Deletes the pod, unless it is already leaving as fast as that.
pub(super) fn delete(shared: &Arc<Shared>, namespace: &Namespace, name: &str, record: &mut Record, grace: u32) {
    if !record.leave_within(grace, Instant::now()) {
        return;
    }
    let uid = record.seen.uid.clone();
    // Only a pod that was loaded could be inherited.
    let serial = record.owner.is_some().then(|| shared.next_serial());
    shared.retiring.send_modify(|retiring| retiring.extend(serial));
    let this = shared.clone();
    let namespace = namespace.clone();
    let name = name.to_owned();
    shared.write(async move {
        let held = this.until(&namespace, |space| (!space.is_contested(Instant::now())).then_some(()));
        timeout(HOLD_PATIENCE, held).await.ok();
        send_delete(&this, &namespace, &name, &uid, grace).await;
        this.retiring.send_modify(|retiring| retiring.retain(|other| Some(*other) != serial));
        this.run(termination::enforce(this.clone(), namespace, name, uid, grace));
    });
}

pub(super) async fn send_delete(shared: &Shared, namespace: &Namespace, name: &str, uid: &Uid, grace: u32) {
    let only_this = Preconditions { uid: Some(uid.to_string()), resource_version: None };
    let params = DeleteParams::default().grace_period(grace).preconditions(only_this);
    let pods = shared.api::<Pod>(namespace);
    let what = format!("delete pod {namespace}/{name}");
    persist(shared, &what, || api::call(pods.delete(name, &params)), ApiError::is_gone).await;
}

/// Lets the next executor adopt the pod.
pub(super) fn mark_loaded(shared: &Arc<Shared>, namespace: &Namespace, name: &str, uid: &Uid, loaded: &Loaded) {
    let annotations = json!({format::LOADED: json!(loaded).to_string()});
    let patch = Patch::Merge(json!({"metadata": {"uid": uid.as_str(), "annotations": annotations}}));
    let this = shared.clone();
    let pods = shared.api::<Pod>(namespace);
    let name = name.to_owned();
    let what = format!("mark pod {namespace}/{name} as loaded");
    shared.write(async move {
        // A patch that would change the UID is invalid.
        let is_gone = |error: &ApiError| error.is_gone() || error.code() == Some(INVALID);
        let params = PatchParams::default();
        persist(&this, &what, || api::call(pods.patch_metadata(&name, &params, &patch)), is_gone).await;
    });
}

async fn persist<T, F: Future<Output = Result<T, ApiError>>>(
    shared: &Shared,
    what: &str,
    send: impl Fn() -> F,
    is_moot: impl Fn(&ApiError) -> bool,
) {
    let mut pauses = Pauses::default();
    loop {
        let Some(error) = shared.in_turn(send()).await.err().filter(|error| !is_moot(error)) else { return };
        if pauses.is_first() {
            tracing::warn!("cannot {what}, and will keep trying: {error}");
        }
        pauses.wait().await;
    }
}
