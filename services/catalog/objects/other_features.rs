//! Finds what an object asks of Fission's workflows, state service, MCP server, topics and Istio mode. Tapline has
//! none of these.

use serde_json::Value;

use super::{Field, field::is_nonzero};

/// The kinds that Tapline does not read otherwise, but which may use one of the features.
pub(in crate::catalog) const OTHER_FEATURE_KINDS: [&str; 3] = ["Workflow", "WorkflowRun", "MessageQueueTrigger"];

/// Returns one sentence for each use, which says what happens to it.
pub(in crate::catalog) fn other_features(kind: &str, document: &Value) -> Vec<String> {
    let root = Field::root(document);
    let has = |path| root.get(path).is_ok_and(|field| is_nonzero(field.value()));
    let no_topics = "is ignored: Tapline has no topics, and publishes nothing";
    let findings = match kind.to_ascii_lowercase().as_str() {
        "function" => vec![
            (has("spec.tool"), "spec.tool", "is ignored: only Fission's MCP server offers a function as a tool"),
            (
                uses_state_service(&root),
                "spec.state",
                "is ignored apart from sticky: Tapline has no state service, and pods get no FISSION_STATE_URL",
            ),
            (has("spec.invocation.onSuccess.topic"), "spec.invocation.onSuccess.topic", no_topics),
            (has("spec.invocation.onFailure.topic"), "spec.invocation.onFailure.topic", no_topics),
        ],
        "environment" => vec![(
            has("spec.allowAccessToExternalNetwork"),
            "spec.allowAccessToExternalNetwork",
            "is ignored: Tapline has no Istio mode, and does not turn off a pod's Istio sidecar",
        )],
        "messagequeuetrigger" => vec![(
            root.get("spec.messageQueueType").is_ok_and(|field| field.value() == "statestore"),
            "spec.messageQueueType",
            "is statestore, and Tapline has no topics: it neither publishes to this one nor delivers from it",
        )],
        "workflow" | "workflowrun" => vec![(true, "Tapline", "runs no workflows: only Fission's workflow engine does")],
        _ => Vec::new(),
    };
    let found = findings.into_iter().filter(|(applies, ..)| *applies);
    found.map(|(_, subject, outcome)| format!("{subject} {outcome}")).collect()
}

/// Even an empty `state` asks for the service. One with `sticky` alone is taken to ask only for that.
fn uses_state_service(root: &Field) -> bool {
    let Some(state) = root.get("spec.state").ok().filter(Field::is_set) else { return false };
    let entries = state.entries().unwrap_or_default().into_iter().filter(|(_, field)| is_nonzero(field.value()));
    let (sticky, others): (Vec<_>, Vec<_>) = entries.partition(|(name, _)| name.eq_ignore_ascii_case("sticky"));
    sticky.is_empty() || !others.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_use_is_named() {
        for (kind, spec, named) in [
            ("Function", "{state: {}}", "spec.state"),
            ("Function", "{state: {maxKeys: 9, sticky: {name: a}}}", "spec.state"),
            ("Function", "{state: {maxKeys: 0, sticky: {name: a}}}", ""),
            ("Function", "{state: null, invocation: {onSuccess: {function: {name: f}}}}", ""),
            ("Function", "{invocation: {onFailure: {topic: {topic: t}}}}", "spec.invocation.onFailure.topic"),
            ("Environment", "{allowAccessToExternalNetwork: false}", ""),
            ("MessageQueueTrigger", "{messageQueueType: kafka}", ""),
            ("MessageQueueTrigger", "{messageQueueType: statestore}", "spec.messageQueueType"),
        ] {
            let found = other_features(kind, &serde_saphyr::from_str(&format!("spec: {spec}")).unwrap());
            let subjects: String = found.iter().filter_map(|sentence| sentence.split(' ').next()).collect();
            assert_eq!(subjects, named, "{spec}");
        }
    }
}
