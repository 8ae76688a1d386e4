//! A stored call as JSON, for the router's routes and `tapline dlq`.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::{AttemptResult, InvocationState, Key, StoredCall};

impl StoredCall {
    /// What the caller may know: how far the call has come, and its result.
    pub fn state_json(&self) -> Value {
        let mut value = json!({
            "invocationId": self.id.to_string(),
            "state": self.state.name(),
            "attempts": self.attempts,
            "maxAttempts": self.call.policy.max_attempts,
            "enqueuedAt": self.accepted_at.to_string(),
            "expiresAt": self.expires_at.to_string(),
            "reason": self.reason,
            "result": self.result.as_ref().map(result_json),
        });
        let time = match self.state {
            InvocationState::Waiting => "nextAttemptAt",
            InvocationState::Running => "startedAt",
            InvocationState::Succeeded | InvocationState::Dead => "finishedAt",
        };
        value[time] = self.since.to_string().into();
        without_nulls(value)
    }

    /// An entry of Fission's list of dead letters.
    pub fn dead_letter_json(&self) -> Value {
        json!({
            "id": self.id.to_string(),
            "namespace": self.function.namespace.as_str(),
            "function": self.function.name.split().0,
            "reason": self.reason,
            "attempts": self.attempts,
            "enqueuedAt": self.accepted_at.to_string(),
            "diedAt": self.since.to_string(),
        })
    }

    /// That entry with Fission's `envelope`, and with the last attempt's result.
    pub fn dead_letter_details_json(&self) -> Value {
        let request = &self.call.request;
        let policy = &self.call.policy;
        let headers = request.headers.iter().chain(&request.parameters);
        let headers = headers.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
        let nanoseconds = |duration: std::time::Duration| u64::try_from(duration.as_nanos()).ok();
        let destination = |key: &Key| json!({"fnNs": key.namespace.as_str(), "fn": key.name.as_str()});
        let mut value = self.dead_letter_json();
        value["result"] = self.result.as_ref().map(result_json).into();
        value["envelope"] = without_nulls(json!({
            "version": "1.0",
            "namespace": self.function.namespace.as_str(),
            "function": self.function.name.split().0,
            "functionVersion": self.function.qualifier(),
            "method": request.method.as_str(),
            "path": request.url.path(),
            "query": request.url.query(),
            "headers": headers.collect::<Map<_, _>>(),
            "body": (!request.body.is_empty()).then(|| BASE64_STANDARD.encode(&request.body)),
            "enqueueTime": self.accepted_at.to_string(),
            "depth": self.call.depth,
            "policy": {
                "maxAttempts": policy.max_attempts,
                "backoffBase": nanoseconds(policy.backoff_base),
                "backoffCap": nanoseconds(policy.backoff_cap),
                "maxAge": nanoseconds(policy.max_age),
                "noJitter": !policy.has_jitter,
            },
            "onSuccess": policy.on_success.as_ref().map(destination),
            "onFailure": policy.on_failure.as_ref().map(destination),
        }));
        without_nulls(value)
    }
}

fn result_json(result: &AttemptResult) -> Value {
    let text = str::from_utf8(&result.body).ok();
    without_nulls(json!({
        "statusCode": result.status.as_u16(),
        "contentType": result.content_type,
        "body": text,
        "bodyBase64": text.is_none().then(|| BASE64_STANDARD.encode(&result.body)),
        "truncated": result.is_truncated.then_some(true),
        "error": result.error,
    }))
}

/// Removes an object's fields that are `null`, as Go's `omitempty` does.
pub(crate) fn without_nulls(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| !field.is_null());
    }
    value
}
