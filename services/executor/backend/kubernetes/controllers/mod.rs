//! Small controllers for what Fission's router and executor do besides serving requests: they keep Ingresses, write
//! status conditions, and remove a finalizer.
//!
//! Each pass compares a snapshot of the catalog with what is stored, and makes a few writes, one at a time.

mod conditions;
mod desired_conditions;
mod desired_ingress;
mod finalizer;
mod ingresses;
mod writes;

use std::{collections::HashMap, convert::Infallible, time::Duration};

use kube::Client;
use tokio::{sync::mpsc, time::sleep};

pub(crate) use self::desired_ingress::IngressSettings;
use self::{conditions::ConditionController, ingresses::IngressController, writes::Backoffs};
use crate::catalog::ClusterSnapshot;

/// The pause also lets objects that are applied together all arrive before any gets its conditions.
const PASS_INTERVAL: Duration = Duration::from_millis(500);

/// Runs until the future is dropped. Only the leader may call it.
pub(crate) async fn run_controllers(
    client: Client,
    mut snapshots: mpsc::Receiver<ClusterSnapshot>,
    ingresses: Option<IngressSettings>,
) -> Infallible {
    // The first snapshot comes once the catalog is complete.
    let Some(mut snapshot) = snapshots.recv().await else { return std::future::pending().await };
    let mut ingresses = ingresses.map(|settings| IngressController::new(&client, settings));
    let mut triggers = ConditionController::new("HTTPTrigger");
    let mut functions = ConditionController::new("Function");
    let mut finalizer_backoffs = Backoffs::default();
    let mut has_work = true;
    loop {
        match &mut ingresses {
            Some(ingresses) => has_work |= ingresses.watch_for(PASS_INTERVAL).await,
            None => sleep(PASS_INTERVAL).await,
        }
        if let Ok(newer) = snapshots.try_recv() {
            snapshot = newer;
        } else if !has_work {
            continue;
        }
        has_work = finalizer::reconcile(&client, &snapshot, &mut finalizer_backoffs).await;
        let mut ingress_errors = HashMap::new();
        if let Some(ingresses) = &mut ingresses {
            has_work |= ingresses.reconcile(&snapshot, &mut ingress_errors).await;
        }
        has_work |= triggers.reconcile(&client, desired_conditions::of_triggers(&snapshot, &ingress_errors)).await;
        has_work |= functions.reconcile(&client, desired_conditions::of_functions(&snapshot)).await;
    }
}
