//! Finds the objects that depend on function aliases or versions, which Tapline does not serve.

use std::collections::BTreeSet;

use kube::Client;

use super::{ClusterReport, list_kind, text};
use crate::{catalog::Severity, contract::Namespace};

/// Fission's own components run these, and call the router.
const TRIGGER_KINDS: [&str; 3] = ["TimeTrigger", "MessageQueueTrigger", "KubernetesWatchTrigger"];

pub(super) async fn inspect(
    client: &Client,
    namespaces: &BTreeSet<Namespace>,
    report: &mut ClusterReport,
) -> anyhow::Result<()> {
    for kind in ["FunctionAlias"].into_iter().chain(TRIGGER_KINDS) {
        for object in list_kind(client, "fission.io", kind, None).await? {
            let namespace = text(&object["metadata"]["namespace"]);
            if !Namespace::new(namespace).is_ok_and(|namespace| namespaces.contains(&namespace)) {
                continue;
            }
            let subject = format!("{kind} {namespace}/{}", text(&object["metadata"]["name"]));
            if kind == "FunctionAlias" {
                report.add(Severity::Warning, &subject, "is not implemented: a call to the alias finds no route");
            }
            for field in ["alias", "version"] {
                if !text(&object["spec"]["functionref"][field]).is_empty() {
                    let message = format!("spec.functionref.{field} is not implemented: its calls find no route");
                    report.add(Severity::Error, &subject, &message);
                }
            }
        }
    }
    Ok(())
}
