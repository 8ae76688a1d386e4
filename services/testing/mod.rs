//! Values that unit tests share.

pub mod cluster;

use std::{
    num::NonZeroU32,
    sync::{Arc, OnceLock},
    time::Duration,
};

use proptest::{
    collection::vec,
    sample::select,
    strategy::Strategy,
    test_runner::{Config, RngSeed},
};
use tracing::{
    Dispatch, Subscriber,
    subscriber::{DefaultGuard, NoSubscriber},
};

use crate::{
    catalog::Code,
    contract::{
        FunctionConfig, FunctionKind, FunctionMeta, Generation, Key, Limits, Name, Namespace, PodName, PoolLimits,
        ResourceVersion, Revision, ServingPods, Sticky, StickyKey, Uid,
    },
    fetcher::testing::{environment, literal},
};

pub fn key(name: &str) -> Key {
    Key::new("default", name).unwrap()
}

pub fn meta(name: &str, generation: i64) -> FunctionMeta {
    FunctionMeta::new(
        Namespace::new("default").unwrap(),
        Name::new(name).unwrap(),
        Uid::new(format!("uid-{name}")).unwrap(),
        ResourceVersion::new(generation.to_string()).unwrap(),
        Generation::new(generation).unwrap(),
    )
}

pub fn pool(concurrency: u32, requests_per_pod: u32) -> PoolLimits {
    PoolLimits {
        concurrency: NonZeroU32::new(concurrency).unwrap(),
        requests_per_pod: NonZeroU32::new(requests_per_pod).unwrap(),
        once_only: false,
        retain_pods: 0,
    }
}

/// The limits of a pooled function, with Fission's default timeouts.
pub fn limits(concurrency: u32, requests_per_pod: u32) -> Limits {
    pooled(pool(concurrency, requests_per_pod))
}

pub fn pooled(pool: PoolLimits) -> Limits {
    Limits {
        kind: FunctionKind::Pooled(pool),
        idle_timeout: Duration::from_secs(120),
        function_timeout: Duration::from_secs(60),
        streaming: None,
        specialization_timeout: Duration::from_secs(120),
    }
}

pub fn config(name: &str, generation: i64, limits: Limits) -> Arc<FunctionConfig> {
    let revision = Revision::new(format!("{name}-{generation}")).unwrap();
    Arc::new(FunctionConfig { meta: meta(name, generation), revision, limits, sticky: None })
}

/// The same function with sticky routing.
pub fn sticky(mut config: Arc<FunctionConfig>) -> Arc<FunctionConfig> {
    Arc::make_mut(&mut config).sticky = Some(Sticky::QueryParameter("key".into()));
    config
}

/// A key that belongs to `pod`, among `pods`.
pub fn key_of(pod: &PodName, pods: &[PodName]) -> StickyKey {
    let pods: ServingPods = pods.iter().cloned().collect();
    (0..=u8::MAX).map(|byte| StickyKey::of([byte])).find(|key| pods.pod_of(*key) == Some(pod)).unwrap()
}

pub fn code() -> Code {
    literal(environment("python"), "def main(): return 'hello'")
}

/// The same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` says otherwise.
pub fn fuzzing(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Generates text by joining up to `most` of the pieces, in any order and with repeats.
pub fn text_of(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..=most).prop_map(|pieces| pieces.concat())
}

/// Sends this thread's spans and log lines to `subscriber` until the guard is dropped.
pub fn set_subscriber(subscriber: impl Subscriber + Send + Sync + 'static) -> DefaultGuard {
    // While only one subscriber exists, `tracing` lets whichever thread first reaches a log statement decide for all
    // threads whether it is enabled. A second subscriber, which lives for ever, turns that shortcut off.
    static SECOND: OnceLock<Dispatch> = OnceLock::new();
    SECOND.get_or_init(|| Dispatch::new(NoSubscriber::new()));
    tracing::subscriber::set_default(subscriber)
}

/// A request that had the pod `pod` to itself, and did not wait.
pub fn ended_request(id: &str, start: std::time::SystemTime, total: Duration) -> crate::contract::RequestInfo {
    crate::contract::RequestInfo {
        id: id.to_owned(),
        start,
        method: "GET".to_owned(),
        route: None,
        status: Some(200),
        error: None,
        pod: crate::contract::PodName::new("pod").ok(),
        has_pod_alone: true,
        total,
        wait: Default::default(),
        trace_id: None,
        is_trace_exported: false,
    }
}
