//! Tests of the queue on a real SQLite file, and of the timers on a clock that the test sets.

mod calls;
mod format;
mod timers;

use std::{collections::HashMap, num::NonZeroU32, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, uri::PathAndQuery};
use jiff::Timestamp;

use super::Functions;
use crate::{
    catalog::{AsyncSettings, Function, NoCode, PodPolicy},
    contract::{
        AliasTarget, AsyncCall, AsyncRequest, InvocationId, InvocationPolicy, InvocationState, Key, Namespace,
        StoredCall,
    },
    testing::{config, key, limits},
};

fn request(body: Bytes) -> AsyncRequest {
    AsyncRequest::internal(Method::POST, PathAndQuery::from_static("/"), Vec::new(), body)
}

/// A call that was accepted at the Unix epoch.
pub fn stored_call() -> StoredCall {
    let policy = InvocationPolicy::default();
    StoredCall {
        id: InvocationId::generate(),
        function: key("f"),
        state: InvocationState::Running,
        attempts: 1,
        accepted_at: Timestamp::UNIX_EPOCH,
        since: Timestamp::UNIX_EPOCH,
        expires_at: super::retry::later(Timestamp::UNIX_EPOCH, policy.max_age),
        call: AsyncCall { request: request(Bytes::new()), policy, depth: 0, time_trigger: None },
        result: None,
        reason: None,
    }
}

struct Catalog(HashMap<Key, Arc<Function>>);

impl Functions for Catalog {
    fn function(&self, key: &Key) -> Option<Arc<Function>> {
        self.0.get(key).cloned()
    }

    fn alias(&self, _: &Key) -> Option<Arc<AliasTarget>> {
        None
    }

    fn is_listed(&self, _: &Namespace) -> bool {
        true
    }

    fn is_leading(&self) -> bool {
        true
    }
}

/// `f` has two slots, `g` may run one call at a time, and the calls of `brief` expire at once.
fn catalog() -> Arc<dyn Functions> {
    let brief = InvocationPolicy { max_age: Duration::from_micros(1), ..InvocationPolicy::default() };
    let function = |(name, slots, settings)| {
        let function = Function {
            config: config(name, 1, limits(slots, 1)),
            code: Err(NoCode::Container),
            scaling: None,
            pod_policy: PodPolicy::default(),
            versioning: None,
            async_settings: Some(Arc::new(settings)),
        };
        (key(name), Arc::new(function))
    };
    let functions = [
        ("f", 2, AsyncSettings::default()),
        ("g", 9, AsyncSettings { concurrency: Some(NonZeroU32::MIN), ..AsyncSettings::default() }),
        ("brief", 1, AsyncSettings { policy: brief, concurrency: None }),
    ];
    Arc::new(Catalog(functions.map(function).into()))
}
