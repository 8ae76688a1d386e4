//! Writes a FunctionAlias's label, owner and status.
//!
//! `Resolved` and `EnvDrift` mean what they do in Fission. `Serving` and `Ready` are Tapline's own.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::objects::{ALIAS, FUNCTION_LABEL, Objects, VERSION, condition, items, owner_reference, text};
use crate::{
    catalog::{Alias, AliasStatus, Pending, READY_CONDITION, SERVING_CONDITION, Unresolved},
    kubernetes::ApiError,
    versions::rules::MAX_HISTORY,
};

/// Of a longer cause, this much of the start and of the end is kept. A traceback names its error last.
const KEPT_BYTES: usize = 2 << 10;

impl Objects {
    pub(super) async fn write_alias_status(&self, status: &AliasStatus) -> Result<(), ApiError> {
        let alias = &status.alias;
        // If the alias has changed, the executor is about to report on that.
        let is_current = |stored: &Value| {
            stored["metadata"]["uid"] == alias.uid.as_str()
                && stored["metadata"]["generation"] == alias.generation.get()
        };
        let Some(mut stored) = self.get(ALIAS, alias.name()).await?.filter(is_current) else { return Ok(()) };
        if let Some(mut metadata) = missing_metadata(alias, &stored["metadata"]) {
            metadata["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
            stored = self.patch(ALIAS, alias.name(), json!({"metadata": metadata})).await?;
        }
        let (resolved, mut history) = resolved_and_history(status, &stored);
        if let Some(added) = history.last_mut().filter(|entry| entry["switchedAt"].is_null()) {
            added["switchedAt"] = now().into();
            if let Some(version) = self.get(VERSION, text(&added["version"])).await? {
                added["packageDigest"] = text(&version["spec"]["packageDigest"]).into();
            }
        }
        let conditions = conditions(status, &stored);
        let before = &stored["status"];
        if text(&before["resolvedVersion"]) != resolved
            || items(&before["history"]) != history
            || items(&before["conditions"]) != conditions
        {
            let status = json!({"resolvedVersion": resolved, "history": history, "conditions": conditions});
            let metadata = json!({"resourceVersion": stored["metadata"]["resourceVersion"]});
            self.patch(ALIAS, alias.name(), json!({"metadata": metadata, "status": status})).await?;
        }
        Ok(())
    }
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

/// With its owner, an alias is deleted together with its function.
fn missing_metadata(alias: &Alias, metadata: &Value) -> Option<Value> {
    let (function, _) = alias.key.name.split();
    let stored = items(&metadata["ownerReferences"]);
    let mut owners = stored.to_vec();
    if let Some(uid) = alias.function_uid.as_ref().filter(|uid| !stored.iter().any(|it| it["uid"] == uid.as_str())) {
        owners.retain(|owner| owner["kind"] != "Function");
        owners.push(owner_reference("Function", function, uid.as_str()));
    }
    (metadata["labels"][FUNCTION_LABEL] != function || owners != stored)
        .then(|| json!({"labels": {FUNCTION_LABEL: function}, "ownerReferences": owners}))
}

/// `resolvedVersion` moves only once the new version serves. The old one enters the history as soon as the spec leaves
/// it or begins a split, so that Fission's rollback, which takes the last entry, also undoes a failed move or a split.
fn resolved_and_history(status: &AliasStatus, stored: &Value) -> (String, Vec<Value>) {
    let before = text(&stored["status"]["resolvedVersion"]);
    let serving = status.serving.as_ref().and_then(|serving| serving.primary.qualifier());
    let resolved = serving.filter(|_| status.pending.is_none() || before.is_empty()).unwrap_or(before);
    let wanted = status.alias.wanted.as_ref().ok().and_then(|wanted| wanted.primary.qualifier());
    let wanted = wanted.unwrap_or(text(&stored["spec"]["version"]));

    let mut history = items(&stored["status"]["history"]).to_vec();
    let is_last = history.last().is_some_and(|last| last["version"] == before);
    let is_split = status.alias.wanted.as_ref().is_ok_and(|wanted| wanted.split.is_some());
    let served = condition(stored, SERVING_CONDITION).map(|condition| text(&condition["message"]));
    let begins_split = is_split && served == Some(before);
    if before == wanted && is_last && !is_split {
        history.pop();
    } else if (before != wanted || begins_split) && !before.is_empty() && !is_last {
        history.push(json!({"version": before}));
    }
    history.drain(..history.len().saturating_sub(MAX_HISTORY));
    (resolved.to_owned(), history)
}

/// The stored conditions, with ours brought up to date.
fn conditions(AliasStatus { alias, serving, pending }: &AliasStatus, stored: &Value) -> Vec<Value> {
    let reason_of = |cause: &Unresolved| match cause {
        Unresolved::FunctionNotFound(_) | Unresolved::VersionNotFound(_) => "VersionNotFound",
        Unresolved::DigestUnmatched => "DigestUnmatched",
    };
    let resolved = match &alias.wanted {
        Ok(target) => (true, "Resolved", format!("its spec names {target}")),
        Err(cause) => (false, reason_of(cause), cause.to_string()),
    };
    let serving = match serving {
        Some(target) => (true, "Serving", target.to_string()),
        None => (false, "NoVersion", "its requests find no route".to_owned()),
    };
    let ready = match pending {
        None => (true, "Ready", "it serves what its spec names".to_owned()),
        Some(Pending::Unresolved(cause)) => (false, reason_of(cause), cause.to_string()),
        Some(pending @ Pending::Warming(_)) => (false, "Warming", pending.to_string()),
        Some(pending @ Pending::LoadFailed(..)) => (false, "LoadFailed", abridged(pending.to_string())),
    };
    let drift = alias.has_environment_changed.map(|has_changed| {
        let (reason, verb) = if has_changed { ("EnvGenerationDrift", "has") } else { ("EnvCurrent", "has not") };
        (has_changed, reason, format!("the Environment {verb} changed since the version was published"))
    });
    let own = [
        ("Resolved", Some(resolved)),
        ("EnvDrift", drift),
        (SERVING_CONDITION, Some(serving)),
        (READY_CONDITION, Some(ready)),
    ];
    let mut conditions = items(&stored["status"]["conditions"]).to_vec();
    for (kind, wanted) in own {
        let Some((is_true, reason, message)) = wanted else {
            conditions.retain(|condition| condition["type"] != kind);
            continue;
        };
        let status = if is_true { "True" } else { "False" };
        let since =
            condition(stored, kind).filter(|it| it["status"] == status).map(|it| it["lastTransitionTime"].clone());
        let wanted = json!({
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message,
            "observedGeneration": alias.generation.get(),
            "lastTransitionTime": since.unwrap_or_else(|| now().into()),
        });
        match conditions.iter_mut().find(|condition| condition["type"] == kind) {
            Some(condition) => *condition = wanted,
            None => conditions.push(wanted),
        }
    }
    conditions
}

fn abridged(text: String) -> String {
    if text.len() <= 2 * KEPT_BYTES {
        return text;
    }
    let tail = text.ceil_char_boundary(text.len() - KEPT_BYTES);
    format!("{} [...] {}", &text[..text.floor_char_boundary(KEPT_BYTES)], &text[tail..])
}
