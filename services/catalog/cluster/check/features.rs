//! Finds the objects that need a part of Fission which Tapline does not have, or a kind which the cluster lacks.

use kube::{
    Client,
    api::{DynamicObject, ListParams},
};

use super::{ClusterReport, list_kind, text};
use crate::{
    catalog::{
        RouteProvider, Severity,
        objects::{Id, OTHER_FEATURE_KINDS, other_features},
    },
    contract::Namespace,
    kubernetes::api,
};

pub(super) async fn inspect_other_kinds(
    client: &Client,
    is_served: impl Fn(&Namespace) -> bool,
    report: &mut ClusterReport,
) {
    for kind in OTHER_FEATURE_KINDS {
        let listed = list_kind(client, "fission.io", kind, None).await;
        let listed = listed.inspect_err(|error| report.add(Severity::Warning, kind, &format!("not checked: {error}")));
        for object in listed.unwrap_or_default() {
            let namespace = text(&object["metadata"]["namespace"]);
            if Namespace::new(namespace).is_ok_and(|namespace| is_served(&namespace)) {
                let subject = format!("{kind} {namespace}/{}", text(&object["metadata"]["name"]));
                other_features(kind, &object).iter().for_each(|it| report.add(Severity::Warning, &subject, it));
            }
        }
    }
}

/// `triggers` are those that ask for an HTTPRoute.
pub(super) async fn inspect_gateway_api(
    client: &Client,
    triggers: &[Id],
    fission: &Namespace,
    report: &mut ClusterReport,
) {
    if triggers.is_empty() {
        return;
    }
    let (group, kind) = RouteProvider::Gateway.group_and_kind();
    let routes = api::dynamic::<DynamicObject>(client, group, kind, Some(fission));
    match api::call(routes.list_metadata(&ListParams::default().limit(1))).await {
        Err(error) if error.code() == Some(api::NOT_FOUND) => {
            let message = "spec.routeConfig asks for an HTTPRoute, but the cluster lacks the Gateway API's CRDs";
            triggers.iter().for_each(|trigger| report.add(Severity::Warning, trigger, message));
        }
        Err(error) => report.add(Severity::Warning, kind, &format!("not checked: {}", error.describe_list_failure())),
        Ok(_) => {}
    }
}
