//! Small controllers for what Fission's router and executor do besides serving requests: they keep Ingresses and
//! HTTPRoutes, write status conditions, and remove finalizers. Another answers the load requests of
//! `tapline deploy`.
//!
//! The catalog's changes go into `objects`, which says what they affect. Each controller has a `queue` of those
//! objects, and in each pass makes a few writes, one at a time.

mod conditions;
mod desired_conditions;
mod external_routes;
mod finalizer;
mod loads;
mod objects;
mod package_status;
mod queue;
mod routes;
#[cfg(test)]
mod tests;
mod writes;

use std::{collections::HashMap, convert::Infallible, time::Duration};

use kube::Client;
use tokio::sync::mpsc;

pub(crate) use self::external_routes::{GatewaySettings, IngressSettings, RouteSettings};
use self::{
    conditions::ConditionController,
    external_routes::ExternalRoutes,
    finalizer::FinalizerController,
    loads::{Load, LoadController},
    objects::Objects,
    package_status::PackageStatusController,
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
    routes: Option<RouteSettings>,
    provisioned_status: impl Fn() -> HashMap<Key, ProvisionedStatus>,
    load: Load,
    has_store: bool,
) -> Infallible {
    // The first changes come once the catalog is complete.
    let Some(first) = changes.recv().await else { return std::future::pending().await };
    let mut loads = LoadController::new(load);
    loads.apply(&client, &first);
    let mut packages = PackageStatusController::default();
    packages.enqueue(&first);
    let mut controllers = Controllers::new(client, routes, has_store);
    controllers.apply(first);
    let mut has_backlog = false;
    loop {
        let pause = if has_backlog { Duration::ZERO } else { PASS_INTERVAL };
        controllers.routes.watch_for(pause).await;
        if let Ok(next) = changes.try_recv() {
            loads.apply(&controllers.client, &next);
            packages.enqueue(&next);
            controllers.apply(next);
        }
        controllers.set_provisioned(provisioned_status());
        has_backlog = controllers.run_pass().await;
        has_backlog |= packages.reconcile(&controllers.client).await;
    }
}

struct Controllers {
    client: Client,
    objects: Objects,
    provisioned: HashMap<Key, ProvisionedStatus>,
    finalizer: FinalizerController,
    tenant_finalizer: FinalizerController,
    routes: ExternalRoutes,
    tenants: ConditionController,
    triggers: ConditionController,
    functions: ConditionController,
    time_triggers: ConditionController,
    /// Without a store for asynchronous calls, no timer fires.
    has_store: bool,
}

impl Controllers {
    fn new(client: Client, routes: Option<RouteSettings>, has_store: bool) -> Self {
        Self {
            objects: Objects::default(),
            provisioned: HashMap::new(),
            finalizer: FinalizerController::new("Function", finalizer::OF_FUNCTION),
            tenant_finalizer: FinalizerController::new(writes::TENANT, finalizer::OF_TENANT),
            routes: ExternalRoutes::new(&client, routes),
            tenants: ConditionController::new(writes::TENANT),
            triggers: ConditionController::new("HTTPTrigger"),
            functions: ConditionController::new("Function"),
            time_triggers: ConditionController::new("TimeTrigger"),
            has_store,
            client,
        }
    }

    fn apply(&mut self, changes: StoredChanges) {
        let affected = self.objects.apply(changes);
        self.finalizer.enqueue(&affected.functions, &self.objects.functions);
        self.tenant_finalizer.enqueue(&affected.tenants, &self.objects.tenants);
        self.routes.enqueue(&affected, &self.objects);
        self.tenants.enqueue(affected.tenants, &self.objects.tenants);
        self.functions.enqueue(affected.functions, &self.objects.functions);
        self.time_triggers.enqueue(affected.time_triggers, &self.objects.time_triggers);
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
        let Self {
            client,
            objects,
            provisioned,
            finalizer,
            tenant_finalizer,
            routes,
            tenants,
            triggers,
            functions,
            time_triggers,
            has_store,
        } = self;
        let objects = &*objects;
        let mut has_backlog = finalizer.reconcile(client, &objects.functions).await;
        has_backlog |= tenant_finalizer.reconcile(client, &objects.tenants).await;
        has_backlog |= tenants.reconcile(client, |key| desired_conditions::of_tenant(objects, key)).await;
        has_backlog |= routes.reconcile(objects).await;
        triggers.enqueue(routes.take_changed_faults(), &objects.triggers);
        let faults = routes.faults();
        has_backlog |= triggers
            .reconcile(client, |key| {
                let route_fault = objects.triggers.get(key).and_then(|trigger| faults.of(&trigger.record));
                desired_conditions::of_trigger(objects, key, route_fault)
            })
            .await;
        has_backlog |= functions
            .reconcile(client, |key| desired_conditions::of_function(objects, key, provisioned.get(key).copied()))
            .await;
        has_backlog |=
            time_triggers.reconcile(client, |key| desired_conditions::of_time_trigger(objects, key, *has_store)).await;
        has_backlog
    }
}
