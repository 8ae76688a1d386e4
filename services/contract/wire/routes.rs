//! Converts the messages of a `WatchRoutes` stream to and from their protobuf types.

use std::{num::NonZeroU32, sync::Arc};

use super::{
    decode_meta, duration, encode_meta, millis,
    pb::{self, route_change::Kind as Change, watch_routes_response::Kind as Update},
};
use crate::contract::{
    Cors, FunctionKind, FunctionRoute, InvalidField, Limits, Name, PoolLimits, Revision, RouteChange, RouteUpdate,
    Streaming, Trigger, TriggerPath,
};

impl From<RouteUpdate> for pb::WatchRoutesResponse {
    fn from(update: RouteUpdate) -> Self {
        let kind = match update {
            RouteUpdate::Changes(changes) => {
                Update::Changes(pb::RouteChanges { changes: changes.iter().map(Into::into).collect() })
            }
            RouteUpdate::Synced => Update::Synced(pb::Synced {}),
        };
        Self { kind: Some(kind) }
    }
}

impl pb::WatchRoutesResponse {
    /// Returns `None` for a kind of message that a later release added.
    pub fn typed(self) -> Result<Option<RouteUpdate>, InvalidField> {
        Ok(match self.kind {
            Some(Update::Changes(batch)) => {
                let known = batch.changes.into_iter().filter_map(|change| change.kind);
                Some(RouteUpdate::Changes(known.map(RouteChange::try_from).collect::<Result<_, _>>()?))
            }
            Some(Update::Synced(_)) => Some(RouteUpdate::Synced),
            None => None,
        })
    }
}

impl From<&RouteChange> for pb::RouteChange {
    fn from(change: &RouteChange) -> Self {
        let kind = match change {
            RouteChange::Function(route) => Change::Function(route.as_ref().into()),
            RouteChange::FunctionRemoved(key) => Change::FunctionRemoved(key.into()),
            RouteChange::Trigger(trigger) => Change::Trigger(trigger.as_ref().into()),
            RouteChange::TriggerRemoved(key) => Change::TriggerRemoved(key.into()),
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<Change> for RouteChange {
    type Error = InvalidField;

    fn try_from(change: Change) -> Result<Self, InvalidField> {
        Ok(match change {
            Change::Function(route) => Self::Function(Arc::new(route.try_into()?)),
            Change::FunctionRemoved(key) => Self::FunctionRemoved(key.try_into()?),
            Change::Trigger(trigger) => Self::Trigger(Arc::new(trigger.try_into()?)),
            Change::TriggerRemoved(key) => Self::TriggerRemoved(key.try_into()?),
        })
    }
}

impl From<&FunctionRoute> for pb::FunctionRoute {
    fn from(FunctionRoute { meta, revision, limits }: &FunctionRoute) -> Self {
        let pool = limits.kind.pool_limits();
        Self {
            meta: encode_meta(meta),
            revision: revision.to_string(),
            concurrency: pool.concurrency.get(),
            requests_per_pod: pool.requests_per_pod.get(),
            once_only: Some(pool.once_only),
            replicated: Some(matches!(limits.kind, FunctionKind::Replicated { .. })),
            retain_pods: Some(pool.retain_pods),
            idle_timeout_millis: millis(limits.idle_timeout),
            function_timeout_millis: millis(limits.function_timeout),
            specialization_timeout_millis: millis(limits.specialization_timeout),
            streaming: limits.streaming.map(|streaming| pb::Streaming {
                idle_timeout_millis: streaming.idle_timeout.map(millis),
                max_duration_millis: streaming.max_duration.map(millis),
            }),
        }
    }
}

impl TryFrom<pb::FunctionRoute> for FunctionRoute {
    type Error = InvalidField;

    fn try_from(route: pb::FunctionRoute) -> Result<Self, InvalidField> {
        let count = |field, number| NonZeroU32::new(number).ok_or(InvalidField::missing(field));
        let pool = PoolLimits {
            concurrency: count("concurrency", route.concurrency)?,
            requests_per_pod: count("requests_per_pod", route.requests_per_pod)?,
            once_only: route.once_only(),
            retain_pods: route.retain_pods(),
        };
        let replicated = FunctionKind::Replicated { min_scale: pool.retain_pods };
        let limits = Limits {
            kind: if route.replicated() { replicated } else { FunctionKind::Pooled(pool) },
            idle_timeout: duration(route.idle_timeout_millis),
            function_timeout: duration(route.function_timeout_millis),
            specialization_timeout: duration(route.specialization_timeout_millis),
            streaming: route.streaming.map(|streaming| Streaming {
                idle_timeout: streaming.idle_timeout_millis.map(duration),
                max_duration: streaming.max_duration_millis.map(duration),
            }),
        };
        Ok(Self { meta: decode_meta(route.meta)?, revision: Revision::new(route.revision)?, limits })
    }
}

impl From<&Trigger> for pb::Trigger {
    fn from(trigger: &Trigger) -> Self {
        let functions = trigger.functions.iter();
        Self {
            key: (&trigger.key).into(),
            created: Some(trigger.created),
            host: Some(trigger.host.clone()),
            path: trigger.path.template().to_owned(),
            prefix: Some(matches!(trigger.path, TriggerPath::Prefix { .. })),
            keep_prefix: Some(matches!(trigger.path, TriggerPath::Prefix { keep: true, .. })),
            methods: trigger.methods.iter().map(ToString::to_string).collect(),
            functions: functions
                .map(|(name, weight)| pb::WeightedFunction { name: name.to_string(), weight: *weight })
                .collect(),
            cors: trigger.cors.as_deref().map(Into::into),
        }
    }
}

impl TryFrom<pb::Trigger> for Trigger {
    type Error = InvalidField;

    fn try_from(trigger: pb::Trigger) -> Result<Self, InvalidField> {
        let functions = trigger.functions.iter().map(|function| Ok((Name::new(&function.name)?, function.weight)));
        Ok(Self {
            created: trigger.created(),
            host: trigger.host().to_owned(),
            methods: decode_methods(&trigger.methods, "methods")?.into(),
            functions: functions.collect::<Result<_, InvalidField>>()?,
            path: if trigger.prefix() {
                TriggerPath::Prefix { keep: trigger.keep_prefix(), prefix: trigger.path }
            } else {
                TriggerPath::Whole(trigger.path)
            },
            key: trigger.key.try_into()?,
            cors: trigger.cors.map(Cors::try_from).transpose()?.map(Box::new),
        })
    }
}

impl From<&Cors> for pb::Cors {
    fn from(cors: &Cors) -> Self {
        Self {
            allow_origins: cors.origins.clone(),
            allow_methods: cors.methods.iter().map(ToString::to_string).collect(),
            allow_headers: cors.request_headers.clone(),
            expose_headers: cors.exposed_headers.clone(),
            allow_credentials: Some(cors.allows_credentials),
            max_age_seconds: cors.max_age_seconds,
        }
    }
}

impl TryFrom<pb::Cors> for Cors {
    type Error = InvalidField;

    fn try_from(cors: pb::Cors) -> Result<Self, InvalidField> {
        Ok(Self {
            allows_credentials: cors.allow_credentials(),
            methods: decode_methods(&cors.allow_methods, "allow_methods")?,
            origins: cors.allow_origins,
            request_headers: cors.allow_headers,
            exposed_headers: cors.expose_headers,
            max_age_seconds: cors.max_age_seconds,
        })
    }
}

fn decode_methods(names: &[String], field: &'static str) -> Result<Vec<http::Method>, InvalidField> {
    names.iter().map(|name| name.parse().map_err(|_| InvalidField::new(field, "must be HTTP methods"))).collect()
}
