//! Parses a Function, and applies Fission's defaults to its limits.

use std::{collections::BTreeSet, num::NonZeroU32, sync::Arc, time::Duration};

use super::{
    field::{Field, Parsed},
    invocation,
    mounts::{self, DataReference},
    pod_policy, sticky,
    variables::VariablesSpec,
    versioning,
};
use crate::{
    catalog::{AsyncSettings, PodPolicy, Scaling, Versioning},
    contract::{FunctionKind, Key, Limits, PoolLimits, Sticky, Streaming},
};

/// Longer timeouts are cut to a year, so that adding one to an `Instant` cannot overflow.
const MAX_SECONDS: u32 = 365 * 24 * 60 * 60;
const DEFAULT_CONCURRENCY: NonZeroU32 = NonZeroU32::new(500).expect("500 is not zero");

#[derive(Debug)]
pub(in crate::catalog) struct FunctionSpec {
    /// Whether it brings an image of its own in place of an environment and a package.
    pub is_container: bool,
    pub environment: Option<Key>,
    pub package: Option<Key>,
    pub entry_point: String,
    pub secrets: BTreeSet<DataReference>,
    pub config_maps: BTreeSet<DataReference>,
    pub variables: VariablesSpec,
    pub limits: Limits,
    pub sticky: Option<Sticky>,
    pub scaling: Option<Arc<Scaling>>,
    pub pod_policy: PodPolicy,
    pub versioning: Option<Arc<Versioning>>,
    pub async_settings: Option<Arc<AsyncSettings>>,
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
        let secrets = mounts::parse(&spec.get("secrets")?, namespace)?;
        let config_maps = mounts::parse(&spec.get("configmaps")?, namespace)?;
        let variables = VariablesSpec::of_function(spec, namespace)?;
        let has_data = !secrets.is_empty() || !config_maps.is_empty();
        if is_container && has_data && !variables.env_from.is_empty() {
            let problem = "cannot be used with secrets or configmaps, which a container also gets as variables";
            return Err(spec.get("envFrom")?.error(problem));
        }
        Ok(Self {
            is_container,
            environment: reference(&spec.get("environment")?, namespace)?,
            package: reference(&spec.get("package.packageref")?, namespace)?,
            entry_point: spec.get("package.functionName")?.text()?,
            secrets,
            config_maps,
            variables,
            limits,
            sticky: sticky::parse(spec)?,
            versioning: versioning::parse(spec)?.map(Arc::new),
            async_settings: invocation::parse(function, namespace)?.map(Arc::new),
            pod_policy: if scaling.is_none() { pod_policy::parse(function)? } else { PodPolicy::default() },
            scaling: scaling.map(Arc::new),
        })
    }
}

fn reference(field: &Field, namespace: &str) -> Parsed<Option<Key>> {
    field.get("name")?.is_set().then(|| field.key(namespace)).transpose()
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
