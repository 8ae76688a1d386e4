//! Parses a Function, and applies Fission's defaults to its limits.

use std::{collections::BTreeSet, num::NonZeroU32, sync::Arc, time::Duration};

use super::{
    field::{Field, FieldError, Parsed},
    pod_policy, sticky,
};
use crate::{
    catalog::{PodPolicy, Scaling},
    contract::{FunctionKind, Key, Limits, PoolLimits, Sticky, Streaming},
};

/// Longer timeouts are cut to a year, so that adding one to an `Instant` cannot overflow.
const MAX_SECONDS: u32 = 365 * 24 * 60 * 60;
/// The most Secrets, and the most ConfigMaps, that one function names.
const MAX_REFERENCES: usize = 256;
const DEFAULT_CONCURRENCY: NonZeroU32 = NonZeroU32::new(500).expect("500 is not zero");

#[derive(Debug)]
pub(in crate::catalog) struct FunctionSpec {
    /// Whether it brings an image of its own in place of an environment and a package.
    pub is_container: bool,
    pub environment: Option<Key>,
    pub package: Option<Key>,
    pub entry_point: String,
    pub secrets: BTreeSet<Key>,
    pub config_maps: BTreeSet<Key>,
    pub limits: Limits,
    pub sticky: Option<Sticky>,
    pub scaling: Option<Arc<Scaling>>,
    pub pod_policy: PodPolicy,
    /// A field that Tapline does not implement, and without which the function's code would not work.
    pub unimplemented: Option<FieldError>,
}

impl FunctionSpec {
    /// Stands in for a Function whose own spec does not parse.
    pub fn blank(key: &Key) -> Option<Self> {
        Self::parse(key, &Field::root(&serde_json::Value::Null)).ok()
    }

    pub(super) fn parse(key: &Key, function: &Field) -> Parsed<Self> {
        let spec = &function.get("spec")?;
        let namespace = key.namespace.as_str();
        let strategy = spec.get("InvokeStrategy.ExecutionStrategy")?;
        let executor = strategy.get("ExecutorType")?;
        let (scaling, is_container) = match executor.text()?.to_ascii_lowercase().as_str() {
            "" | "poolmgr" => (None, false),
            "newdeploy" => (Some(scaling(&strategy)?), false),
            "container" => (Some(scaling(&strategy)?), true),
            _ => return Err(executor.error("must be poolmgr, newdeploy or container")),
        };
        let mut limits = limits(spec, &strategy, is_container)?;
        // As in Fission, the limits on pods and slots apply only to poolmgr functions.
        if let Some(scaling) = &scaling {
            limits.kind = FunctionKind::Replicated { min_scale: scaling.min };
        }
        Ok(Self {
            is_container,
            environment: reference(&spec.get("environment")?, namespace)?,
            package: reference(&spec.get("package.packageref")?, namespace)?,
            entry_point: spec.get("package.functionName")?.text()?,
            secrets: references(&spec.get("secrets")?, namespace)?,
            config_maps: references(&spec.get("configmaps")?, namespace)?,
            limits,
            sticky: sticky::parse(spec)?,
            pod_policy: if scaling.is_none() { pod_policy::parse(function)? } else { PodPolicy::default() },
            scaling: scaling.map(Arc::new),
            unimplemented: unimplemented(spec)?,
        })
    }
}

fn unimplemented(spec: &Field) -> Parsed<Option<FieldError>> {
    for (list, folder) in [("secrets", "/secrets"), ("configmaps", "/configs")] {
        for item in spec.get(list)?.items()? {
            let field = item.get("mountPath")?;
            if field.is_set() {
                return Ok(Some(field.unimplemented(&format!("the files can only be in {folder}/NAMESPACE/NAME"))));
            }
        }
    }
    Ok(None)
}

fn reference(field: &Field, namespace: &str) -> Parsed<Option<Key>> {
    field.get("name")?.is_set().then(|| field.key(namespace)).transpose()
}

fn references(list: &Field, namespace: &str) -> Parsed<BTreeSet<Key>> {
    list.items_up_to(MAX_REFERENCES)?.iter().filter_map(|item| reference(item, namespace).transpose()).collect()
}

fn scaling(strategy: &Field) -> Parsed<Scaling> {
    let min = strategy.get("MinScale")?.count()?.unwrap_or(0);
    Ok(Scaling { min, max: strategy.get("MaxScale")?.count()?.unwrap_or(0).max(min).max(1), workload: None })
}

fn limits(spec: &Field, strategy: &Field, is_container: bool) -> Parsed<Limits> {
    let seconds = |count: u32| Duration::from_secs(count.min(MAX_SECONDS).into());
    let positive = |field: Field| Ok(field.count()?.and_then(NonZeroU32::new));
    let concurrency = spec.get("concurrency")?;
    let concurrency = match concurrency.integer()? {
        Some(..0) => NonZeroU32::MAX,
        _ => positive(concurrency)?.unwrap_or(DEFAULT_CONCURRENCY),
    };
    let once_only = spec.get("onceOnly")?.flag()?;
    let streaming = spec.get("streaming")?;
    let stream_limit = |name| Ok(positive(streaming.get(name)?)?.map(|count: NonZeroU32| seconds(count.get())));
    let idle_timeout = stream_limit("idleTimeoutSeconds")?;
    let max_duration = stream_limit("maxDurationSeconds")?;
    Ok(Limits {
        streaming: streaming.value().is_object().then_some(Streaming { idle_timeout, max_duration }),
        kind: FunctionKind::Pooled(PoolLimits {
            concurrency,
            requests_per_pod: positive(spec.get("requestsPerPod")?)?.filter(|_| !once_only).unwrap_or(NonZeroU32::MIN),
            once_only,
            retain_pods: spec.get("retainPods")?.count()?.unwrap_or(0),
        }),
        idle_timeout: seconds(spec.get("idletimeout")?.count()?.unwrap_or(if is_container { 60 } else { 120 })),
        function_timeout: seconds(positive(spec.get("functionTimeout")?)?.map_or(60, NonZeroU32::get)),
        specialization_timeout: seconds(positive(strategy.get("SpecializationTimeout")?)?.map_or(120, NonZeroU32::get)),
    })
}
