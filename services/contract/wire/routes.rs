//! Converts the messages of a `WatchRoutes` stream to and from their protobuf types.

use std::{num::NonZeroU32, sync::Arc};

use super::{
    decode_key, decode_meta, duration, encode_key, encode_meta, millis,
    pb::{self, route_change::Kind as Change, sticky::Source, watch_routes_response::Kind as Update},
};
use crate::contract::{
    AliasTarget, Cors, FunctionConfig, FunctionKind, InvalidField, Limits, Name, PoolLimits, Revision, RouteChange,
    RouteUpdate, Split, Sticky, Streaming, Trigger, TriggerPath,
};

pub fn encode_update(update: RouteUpdate) -> pb::WatchRoutesResponse {
    let kind = match update {
        RouteUpdate::Changes(changes) => {
            Update::Changes(pb::RouteChanges { changes: changes.iter().map(encode_change).collect() })
        }
        RouteUpdate::Synced => Update::Synced(pb::Synced {}),
    };
    pb::WatchRoutesResponse { kind: Some(kind) }
}

/// Returns `None` for a kind of message that a later release added.
pub fn decode_update(response: pb::WatchRoutesResponse) -> Result<Option<RouteUpdate>, InvalidField> {
    Ok(match response.kind {
        Some(Update::Changes(batch)) => {
            let known = batch.changes.into_iter().filter_map(|change| change.kind);
            Some(RouteUpdate::Changes(known.map(decode_change).collect::<Result<_, _>>()?))
        }
        Some(Update::Synced(_)) => Some(RouteUpdate::Synced),
        None => None,
    })
}

fn encode_change(change: &RouteChange) -> pb::RouteChange {
    let kind = match change {
        RouteChange::Function(route) if route.meta.version().is_some() => Change::Version(encode_function(route)),
        RouteChange::Function(route) => Change::Function(encode_function(route)),
        RouteChange::FunctionRemoved(key) => Change::FunctionRemoved(encode_key(key)),
        RouteChange::Alias(key, target) => Change::Alias(pb::AliasRoute {
            key: encode_key(key),
            primary: encode_key(&target.primary),
            secondary: target.split.as_ref().map(|split| encode_key(&split.secondary)),
            weight: target.split.as_ref().map(|split| split.weight),
        }),
        RouteChange::AliasRemoved(key) => Change::AliasRemoved(encode_key(key)),
        RouteChange::Trigger(trigger) => Change::Trigger(encode_trigger(trigger)),
        RouteChange::TriggerRemoved(key) => Change::TriggerRemoved(encode_key(key)),
    };
    pb::RouteChange { kind: Some(kind) }
}

fn decode_change(change: Change) -> Result<RouteChange, InvalidField> {
    Ok(match change {
        Change::Function(route) | Change::Version(route) => RouteChange::Function(Arc::new(decode_function(route)?)),
        Change::FunctionRemoved(key) => RouteChange::FunctionRemoved(decode_key(key)?),
        Change::Alias(alias) => {
            let weight = alias.weight();
            let split = alias.secondary.map(decode_key).transpose()?.map(|secondary| Split { weight, secondary });
            let target = AliasTarget { primary: decode_key(alias.primary)?, split };
            RouteChange::Alias(decode_key(alias.key)?, Arc::new(target))
        }
        Change::AliasRemoved(key) => RouteChange::AliasRemoved(decode_key(key)?),
        Change::Trigger(trigger) => RouteChange::Trigger(Arc::new(decode_trigger(trigger)?)),
        Change::TriggerRemoved(key) => RouteChange::TriggerRemoved(decode_key(key)?),
    })
}

fn encode_function(FunctionConfig { meta, revision, limits, sticky }: &FunctionConfig) -> pb::FunctionRoute {
    let pool = limits.kind.pool_limits();
    pb::FunctionRoute {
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
        sticky: sticky.as_ref().map(encode_sticky),
        streaming: limits.streaming.map(|streaming| pb::Streaming {
            idle_timeout_millis: streaming.idle_timeout.map(millis),
            max_duration_millis: streaming.max_duration.map(millis),
        }),
    }
}

fn decode_function(route: pb::FunctionRoute) -> Result<FunctionConfig, InvalidField> {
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
    let sticky = route.sticky.and_then(|sticky| sticky.source).map(decode_sticky).transpose()?;
    Ok(FunctionConfig { meta: decode_meta(route.meta)?, revision: Revision::new(route.revision)?, limits, sticky })
}

fn encode_sticky(sticky: &Sticky) -> pb::Sticky {
    let source = match sticky {
        Sticky::Header(name) => Source::Header(name.to_string()),
        Sticky::QueryParameter(name) => Source::QueryParameter(name.clone()),
    };
    pb::Sticky { source: Some(source) }
}

fn decode_sticky(source: Source) -> Result<Sticky, InvalidField> {
    match source {
        Source::Header(name) => {
            name.parse().map(Sticky::Header).map_err(|_| InvalidField::new("header", "must be a header's name"))
        }
        Source::QueryParameter(name) => Ok(Sticky::QueryParameter(name)),
    }
}

fn encode_trigger(trigger: &Trigger) -> pb::Trigger {
    let weighted = |(name, weight): &(Name, u32)| pb::WeightedFunction { name: name.to_string(), weight: *weight };
    pb::Trigger {
        key: encode_key(&trigger.key),
        created: Some(trigger.created),
        host: Some(trigger.host.clone()),
        path: trigger.path.template().to_owned(),
        prefix: Some(matches!(trigger.path, TriggerPath::Prefix { .. })),
        keep_prefix: Some(matches!(trigger.path, TriggerPath::Prefix { keep: true, .. })),
        methods: trigger.methods.iter().map(ToString::to_string).collect(),
        functions: trigger.functions.iter().map(weighted).collect(),
        cors: trigger.cors.as_deref().map(encode_cors),
        asynchronous: Some(trigger.is_async),
    }
}

fn decode_trigger(trigger: pb::Trigger) -> Result<Trigger, InvalidField> {
    let functions = trigger.functions.iter().map(|function| Ok((Name::new(&function.name)?, function.weight)));
    Ok(Trigger {
        created: trigger.created(),
        is_async: trigger.asynchronous(),
        host: trigger.host().to_owned(),
        methods: decode_methods(&trigger.methods, "methods")?.into(),
        functions: functions.collect::<Result<_, InvalidField>>()?,
        path: if trigger.prefix() {
            TriggerPath::Prefix { keep: trigger.keep_prefix(), prefix: trigger.path }
        } else {
            TriggerPath::Whole(trigger.path)
        },
        key: decode_key(trigger.key)?,
        cors: trigger.cors.map(decode_cors).transpose()?.map(Box::new),
    })
}

fn encode_cors(cors: &Cors) -> pb::Cors {
    pb::Cors {
        allow_origins: cors.origins.clone(),
        allow_methods: cors.methods.iter().map(ToString::to_string).collect(),
        allow_headers: cors.request_headers.clone(),
        expose_headers: cors.exposed_headers.clone(),
        allow_credentials: Some(cors.allows_credentials),
        max_age_seconds: cors.max_age_seconds,
    }
}

fn decode_cors(cors: pb::Cors) -> Result<Cors, InvalidField> {
    Ok(Cors {
        allows_credentials: cors.allow_credentials(),
        methods: decode_methods(&cors.allow_methods, "allow_methods")?,
        origins: cors.allow_origins,
        request_headers: cors.allow_headers,
        exposed_headers: cors.expose_headers,
        max_age_seconds: cors.max_age_seconds,
    })
}

fn decode_methods(names: &[String], field: &'static str) -> Result<Vec<http::Method>, InvalidField> {
    names.iter().map(|name| name.parse().map_err(|_| InvalidField::new(field, "must be HTTP methods"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{config, key, limits};

    #[test]
    fn a_version_and_an_alias_survive_the_wire_as_kinds_that_an_older_router_ignores() {
        let target = AliasTarget::parse(&key("f"), "0% f-v1, 100% f-v2").unwrap();
        let version = RouteChange::Function(config("f:f-v1", 1, limits(1, 1)));
        for change in [version, RouteChange::Alias(key("f:prod"), Arc::new(target))] {
            let sent = encode_change(&change).kind.unwrap();
            match &sent {
                Change::Version(route) => assert_eq!((&*route.meta.name, route.meta.version()), ("f", "f-v1")),
                other => assert!(matches!(other, Change::Alias(_))),
            }
            assert_eq!(decode_change(sent), Ok(change));
        }
    }
}
