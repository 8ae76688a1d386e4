//! Builds the Ingress or HTTPRoute that a trigger asks for, and compares it with the stored one.

use glob::Pattern;
use http::Method;
use kube::api::{DynamicObject, ObjectMeta, TypeMeta};
use serde_json::{Map, Value, json};

use super::{
    http_route, ingress,
    settings::{RouteError, RouteSettings, is_among},
};
use crate::{
    catalog::{IngressConfig, RouteConfig, RouteProvider},
    contract::{Key, Trigger},
    kubernetes::{Labels, labels},
};

/// The annotation with the trigger's `namespace/name`, which a label could not hold in full.
pub(super) const TRIGGER: &str = "tapline.io/trigger";
/// Lists the annotations that came from the trigger, so that an update leaves those of other controllers alone.
const COPIED: &str = "tapline.io/annotations";
const MAX_PREFIX_BYTES: usize = 50;

impl RouteSettings {
    /// Those that are turned on.
    pub(super) fn providers(&self) -> impl Iterator<Item = RouteProvider> {
        let ingress = self.ingresses.is_enabled.then_some(RouteProvider::Ingress);
        ingress.into_iter().chain(self.gateway.is_enabled.then_some(RouteProvider::Gateway))
    }

    pub(super) fn name(&self, trigger: &Key) -> String {
        let instance = &self.installation.instance;
        let prefix = format!("{instance}-{}-{}", trigger.namespace, trigger.name);
        labels::object_name(&prefix, MAX_PREFIX_BYTES, &format!("{instance} {trigger}"))
    }

    /// The Ingress of a trigger with `createingress`.
    pub(super) fn for_ingress_config(
        &self,
        trigger: &Trigger,
        config: &IngressConfig,
    ) -> Result<DynamicObject, RouteError> {
        check_annotations("spec.ingressconfig", &config.annotations, &self.ingresses.annotations)?;
        let spec = ingress::of_ingress_config(self, trigger, config)?;
        Ok(self.object(RouteProvider::Ingress, trigger, &config.annotations, spec))
    }

    /// `methods` are those of the trigger's that no other trigger takes from it.
    pub(super) fn for_route_config(
        &self,
        trigger: &Trigger,
        methods: &[Method],
        config: &RouteConfig,
    ) -> Result<DynamicObject, RouteError> {
        let exposure = config.exposure(trigger)?;
        if methods.is_empty() {
            return Err(RouteError::NoMethod);
        }
        if exposure.path.may_cover_internal_routes() && !self.allows_root_routes {
            return Err(RouteError::CoversInternalRoutes);
        }
        let (allowed, spec) = match config.provider {
            RouteProvider::Ingress => (&self.ingresses.annotations, ingress::of_route_config(self, config, &exposure)?),
            RouteProvider::Gateway => {
                // A browser's preflight must reach the router too.
                let needs_options = trigger.cors.is_some() && !methods.contains(&Method::OPTIONS);
                let methods: Vec<_> = methods.iter().cloned().chain(needs_options.then_some(Method::OPTIONS)).collect();
                (&self.gateway.annotations, http_route::spec(self, config, &exposure, &methods)?)
            }
        };
        check_annotations("spec.routeConfig", &config.annotations, allowed)?;
        Ok(self.object(config.provider, trigger, &config.annotations, spec))
    }

    fn object(&self, provider: RouteProvider, trigger: &Trigger, copied: &Labels, mut spec: Value) -> DynamicObject {
        let function = if let [(only, _)] = &trigger.functions[..] { only.split().0 } else { "" };
        let mut labels = self.installation.labels();
        labels.extend(labels::from_pairs([
            ("triggerName", trigger.key.name.as_str()),
            ("triggerNamespace", trigger.key.namespace.as_str()),
            ("functionName", function),
        ]));
        let mut annotations = copied.clone();
        annotations.insert(COPIED.into(), copied.keys().cloned().collect::<Vec<_>>().join(","));
        annotations.insert(TRIGGER.into(), trigger.key.to_string());
        // A field of the spec itself stays null, which removes it in an update.
        spec.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(remove_nulls);
        let (group, kind) = provider.group_and_kind();
        DynamicObject {
            types: Some(TypeMeta { api_version: format!("{group}/v1"), kind: kind.into() }),
            metadata: ObjectMeta {
                name: Some(self.name(&trigger.key)),
                labels: Some(labels),
                annotations: Some(annotations),
                ..ObjectMeta::default()
            },
            data: json!({"spec": spec}),
        }
    }
}

fn check_annotations(field: &'static str, annotations: &Labels, allowed: &[Pattern]) -> Result<(), RouteError> {
    let refused = annotations.keys().find(|name| name.starts_with("tapline.io/") || !is_among(allowed, name));
    refused.map_or(Ok(()), |name| Err(RouteError::ForbiddenAnnotation(field, name.clone())))
}

/// The API server leaves out what is not set, so a spec with nulls would never equal the stored one.
fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// The merge patch that turns `stored` into `wanted`, if they differ. What others have added stays.
pub(super) fn difference(stored: &DynamicObject, wanted: &DynamicObject) -> Option<Value> {
    let has = |stored: &Option<Labels>, wanted: &Option<Labels>| {
        wanted.iter().flatten().all(|(name, value)| stored.as_ref().and_then(|all| all.get(name)) == Some(value))
    };
    let spec = wanted.data["spec"].as_object()?;
    if has(&stored.metadata.labels, &wanted.metadata.labels)
        && has(&stored.metadata.annotations, &wanted.metadata.annotations)
        && spec.iter().all(|(name, value)| stored.data["spec"][name] == *value)
    {
        return None;
    }
    let copied = labels::annotation(&stored.metadata, COPIED).unwrap_or_default().split_terminator(',');
    let mut annotations: Map<_, _> = copied.map(|name| (name.to_owned(), Value::Null)).collect();
    annotations.extend(wanted.metadata.annotations.iter().flatten().map(|(name, value)| (name.clone(), json!(value))));
    let version = &stored.metadata.resource_version;
    let labels = &wanted.metadata.labels;
    Some(json!({"metadata": {"resourceVersion": version, "labels": labels, "annotations": annotations}, "spec": spec}))
}
