//! Keeps the Ingresses and HTTPRoutes that expose triggers outside the cluster.
//!
//! Each kind has a `controller`, which deletes its object when the trigger asks for the other kind. `desired` builds
//! what the kinds have in common, and `ingress` and `http_route` build their specs.

mod controller;
mod desired;
mod http_route;
mod ingress;
mod settings;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use futures_util::future::{join, join_all};
use kube::Client;
use tokio::time::sleep;
use tracing::warn;

use self::controller::RouteController;
pub(crate) use self::settings::{GatewaySettings, IngressSettings, RouteSettings};
use super::objects::{Affected, Objects};
use crate::{
    catalog::{RouteProvider, StoredMetadata},
    contract::Key,
};

/// Why a trigger does not have the route that it asks for, as the reason and the message of a condition.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RouteFault {
    pub reason: &'static str,
    pub message: String,
}

impl RouteFault {
    fn new(reason: &'static str, message: impl ToString) -> Self {
        Self { reason, message: message.to_string() }
    }

    fn invalid(trigger: &StoredMetadata, message: impl ToString) -> Self {
        Self::new(if trigger.route_config.is_some() { "InvalidRouteConfig" } else { "InvalidIngressConfig" }, message)
    }

    fn disabled(provider: RouteProvider) -> Self {
        let message = match provider {
            RouteProvider::Ingress => "no Ingress is made without --ingresses, the chart's ingresses.enabled",
            RouteProvider::Gateway => "no HTTPRoute is made without --gateway-api, the chart's gatewayAPI.enabled",
        };
        Self::new("RouteProviderDisabled", message)
    }
}

pub(super) struct ExternalRoutes {
    controllers: Vec<RouteController>,
    /// The providers that are off, and of which the log has said so.
    logged: HashSet<RouteProvider>,
}

impl ExternalRoutes {
    pub fn new(client: &Client, settings: Option<RouteSettings>) -> Self {
        let controllers = settings.iter().flat_map(|settings| {
            settings.providers().map(move |provider| RouteController::new(client, provider, settings.clone()))
        });
        Self { controllers: controllers.collect(), logged: HashSet::new() }
    }

    /// Follows the watches for so long.
    pub async fn watch_for(&mut self, duration: Duration) {
        join(sleep(duration), join_all(self.controllers.iter_mut().map(|it| it.watch_for(duration)))).await;
    }

    pub fn enqueue(&mut self, affected: &Affected, objects: &Objects) {
        self.controllers.iter_mut().for_each(|controller| controller.enqueue(affected));
        for trigger in affected.triggers.iter().filter_map(|key| objects.triggers.get(key)) {
            if let Some(Ok(config)) = trigger.record.route_config.as_deref()
                && self.controllers.iter().all(|controller| controller.provider != config.provider)
                && self.logged.insert(config.provider)
            {
                let cause = RouteFault::disabled(config.provider).message;
                warn!(trigger = %trigger.record.key, cause, "spec.routeConfig is not honoured");
            }
        }
    }

    /// Returns whether there is more to do at once.
    pub async fn reconcile(&mut self, objects: &Objects) -> bool {
        let mut has_backlog = false;
        for controller in &mut self.controllers {
            has_backlog |= controller.reconcile(objects).await;
        }
        has_backlog
    }

    /// The triggers whose fault has changed since the last call.
    pub fn take_changed_faults(&mut self) -> BTreeSet<Key> {
        self.controllers.iter_mut().flat_map(RouteController::take_changed_faults).collect()
    }

    pub fn faults(&self) -> RouteFaults<'_> {
        RouteFaults(self.controllers.iter().map(|controller| (controller.provider, controller.faults())).collect())
    }
}

/// What the controller of each provider that is turned on has found.
pub(super) struct RouteFaults<'a>(HashMap<RouteProvider, &'a HashMap<Key, RouteFault>>);

impl RouteFaults<'_> {
    pub fn of(&self, trigger: &StoredMetadata) -> Option<RouteFault> {
        let provider = match trigger.route_config.as_deref() {
            Some(Err(error)) => return Some(RouteFault::invalid(trigger, error)),
            Some(Ok(config)) if !self.0.contains_key(&config.provider) => {
                return Some(RouteFault::disabled(config.provider));
            }
            Some(Ok(config)) => config.provider,
            None => RouteProvider::Ingress,
        };
        // The other kind's fault is that its object cannot be deleted.
        let wanted = self.0.get(&provider).into_iter();
        wanted.chain(self.0.values()).find_map(|faults| faults.get(&trigger.key)).cloned()
    }
}
