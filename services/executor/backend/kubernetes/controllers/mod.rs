//! Small controllers for what Fission's router and executor do besides serving requests: they keep Ingresses, write
//! status conditions, and remove a finalizer. Another answers the load requests of `tapline deploy`.
//!
//! The catalog's changes go into `objects`, which says what they affect. Each controller has a `queue` of those
//! objects, and in each pass makes a few writes, one at a time.

mod conditions;
mod desired_conditions;
mod desired_ingress;
mod finalizer;
mod ingresses;
mod loads;
mod objects;
mod queue;
mod routes;
#[cfg(test)]
mod tests;
mod writes;

use std::{collections::HashMap, convert::Infallible, time::Duration};

use kube::Client;
use tokio::{sync::mpsc, time::sleep};

pub(crate) use self::desired_ingress::IngressSettings;
use self::{
    conditions::ConditionController,
    finalizer::FinalizerController,
    ingresses::IngressController,
    loads::{Load, LoadController},
    objects::Objects,
};
use crate::{
    catalog::{ProvisionedStatus, StoredChanges},
    contract::Key,
};

/// The pause also lets objects that are applied together all arrive before any gets its conditions.
const PASS_INTERVAL: Duration = Duration::from_millis(500);

/// Runs until the future is dropped. Only the leader may call it.
pub(crate) async fn run_controllers(
    client: Client,
    mut changes: mpsc::Receiver<StoredChanges>,
    ingresses: Option<IngressSettings>,
    provisioned_status: impl Fn() -> HashMap<Key, ProvisionedStatus>,
    load: Load,
) -> Infallible {
    // The first changes come once the catalog is complete.
    let Some(first) = changes.recv().await else { return std::future::pending().await };
    let mut loads = LoadController::new(load);
    loads.apply(&client, &first);
    let mut controllers = Controllers::new(client, ingresses);
    controllers.apply(first);
    let mut has_backlog = false;
    loop {
        let pause = if has_backlog { Duration::ZERO } else { PASS_INTERVAL };
        match &mut controllers.ingresses {
            Some(ingresses) => ingresses.watch_for(pause).await,
            None => sleep(pause).await,
        }
        if let Ok(next) = changes.try_recv() {
            loads.apply(&controllers.client, &next);
            controllers.apply(next);
        }
        controllers.set_provisioned(provisioned_status());
        has_backlog = controllers.run_pass().await;
    }
}

struct Controllers {
    client: Client,
    objects: Objects,
    provisioned: HashMap<Key, ProvisionedStatus>,
    finalizer: FinalizerController,
    ingresses: Option<IngressController>,
    triggers: ConditionController,
    functions: ConditionController,
}

impl Controllers {
    fn new(client: Client, ingresses: Option<IngressSettings>) -> Self {
        Self {
            objects: Objects::default(),
            provisioned: HashMap::new(),
            finalizer: FinalizerController::default(),
            ingresses: ingresses.map(|settings| IngressController::new(&client, settings)),
            triggers: ConditionController::new("HTTPTrigger"),
            functions: ConditionController::new("Function"),
            client,
        }
    }

    fn apply(&mut self, changes: StoredChanges) {
        let affected = self.objects.apply(changes);
        self.finalizer.enqueue(&affected.functions, &self.objects);
        if let Some(ingresses) = &mut self.ingresses {
            ingresses.enqueue(&affected);
        }
        self.functions.enqueue(affected.functions, &self.objects.functions);
        self.triggers.enqueue(affected.triggers, &self.objects.triggers);
    }

    fn set_provisioned(&mut self, provisioned: HashMap<Key, ProvisionedStatus>) {
        let before = std::mem::replace(&mut self.provisioned, provisioned);
        let changed =
            before.keys().chain(self.provisioned.keys()).filter(|key| before.get(key) != self.provisioned.get(key));
        self.functions.enqueue(changed.cloned(), &self.objects.functions);
    }

    /// Returns whether there is more to do at once.
    async fn run_pass(&mut self) -> bool {
        let Self { client, objects, provisioned, finalizer, ingresses, triggers, functions } = self;
        let mut has_backlog = finalizer.reconcile(client, objects).await;
        if let Some(ingresses) = ingresses {
            has_backlog |= ingresses.reconcile(objects).await;
            triggers.enqueue(ingresses.take_changed_errors(), &objects.triggers);
        }
        let objects = &*objects;
        let errors = ingresses.as_ref().map(IngressController::errors);
        has_backlog |= triggers.reconcile(client, |key| desired_conditions::of_trigger(objects, key, errors)).await;
        has_backlog |= functions
            .reconcile(client, |key| desired_conditions::of_function(objects, key, provisioned.get(key).copied()))
            .await;
        has_backlog
    }
}
