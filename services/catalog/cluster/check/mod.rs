//! `tapline check --cluster`: reads a cluster once, and reports what Tapline would refuse or treat unlike Fission.

mod differences;
mod features;
mod overlap;
mod settings;

use std::collections::BTreeSet;

use anyhow::anyhow;
use kube::Client;
use serde_json::Value;

use super::{
    fission_timer::FissionTimer,
    source::{self, Source},
    tenants::tenant_namespaces,
    updates::{Observation, ParsedObject},
};
use crate::{
    catalog::{
        Namespaces, RouteConfig, RouteProvider, Scope, Severity,
        literals::LiteralCache,
        objects::{FieldError, Id, Kind, Object, check_route_config},
        store::Store,
    },
    contract::{Key, Namespace},
    kubernetes::{ApiError, api},
};

#[derive(Default)]
pub(crate) struct ClusterReport {
    pub functions: usize,
    pub triggers: usize,
    /// Each message begins with the object that it is about.
    pub findings: Vec<(Severity, String)>,
}

impl ClusterReport {
    fn add(&mut self, severity: Severity, subject: impl std::fmt::Display, message: &str) {
        self.findings.push((severity, format!("{subject}: {message}").replace(char::is_control, " ")));
    }
}

/// Writes nothing. Fission's own components are looked for in the namespace `fission`.
pub(crate) async fn check_cluster(
    client: &Client,
    scope: &Scope,
    fission: &Namespace,
) -> anyhow::Result<ClusterReport> {
    let mut report = ClusterReport::default();
    let mut store = Store::for_cluster(scope.shared.clone());
    let mut functions = BTreeSet::new();
    let mut triggers = Vec::new();
    let mut async_targets = Vec::new();
    let mut used_namespaces = BTreeSet::new();
    let mut gateway_triggers = Vec::new();
    let (objects, served) = read_objects(client, scope).await?;
    for Listed { id, parsed: ParsedObject { version, object: parsed, warnings, .. }, route } in objects {
        match route {
            Ok(Some(RouteProvider::Gateway)) => gateway_triggers.push(id.clone()),
            Ok(_) => {}
            Err(error) => report.add(Severity::Error, &id, &error.to_string()),
        }
        for message in &warnings {
            report.add(Severity::Warning, &id, message);
        }
        if matches!(id.kind, Kind::Function | Kind::Package) {
            used_namespaces.insert(id.key.namespace.clone());
        }
        match (id.kind, &parsed) {
            (Kind::Function, _) => drop(functions.insert(id.key.clone())),
            (_, Ok(Object::Trigger(trigger))) => triggers.push(trigger.clone()),
            // The store reports the other kinds, or the functions that need them.
            (Kind::Trigger | Kind::TimeTrigger | Kind::Package | Kind::FunctionVersion | Kind::Alias, Err(cause)) => {
                report.add(Severity::Error, &id, &cause.to_string())
            }
            _ => {}
        }
        let targets = parsed.iter().flat_map(Object::async_targets);
        async_targets.extend(targets.map(|(field, key)| (id.clone(), field, key.clone())));
        report.triggers += usize::from(id.kind == Kind::Trigger);
        store.upsert_from_cluster(id, version, parsed.unwrap_or_else(|error| Object::Undecodable(error.to_string())));
    }
    report.functions = functions.len();

    store.take_changes();
    for (id, asked) in store.data_to_fetch() {
        let found = source::fetch(client.clone(), id.clone()).await;
        if let Some((version, data, _)) =
            found.map_err(|it| anyhow!("cannot read {id}: {}", it.describe_list_failure()))?
        {
            store.set_data(id, &asked, version, data);
        }
    }
    store.take_changes();
    for (id, warning) in store.function_warnings() {
        report.add(Severity::Warning, id, &warning);
    }
    for (id, fault) in &store.faults {
        report.add(Severity::Error, id, fault.message.strip_prefix(&format!("{id}: ")).unwrap_or(&fault.message));
    }

    for (key, alias) in &store.aliases {
        if let Err(cause) = &alias.wanted {
            report.add(Severity::Error, Kind::Alias.id(key), &cause.to_string());
        }
    }
    functions.extend(store.versions.values().flatten().cloned());
    functions.extend(store.aliases.values().map(|alias| alias.key.clone()));

    for (id, field, key) in async_targets.iter().filter(|(.., key)| !functions.contains(key)) {
        report.add(Severity::Warning, id, &format!("{field} names Function {key}, which does not exist"));
    }
    if !store.time_triggers.is_empty()
        && let Some(off) = FissionTimer::new(client.clone(), fission.clone()).read_once().await
    {
        report.add(Severity::Warning, "TimeTriggers", &off.to_string());
    }
    triggers.retain(|trigger| {
        let mut keys = trigger.functions.iter().map(|(name, _)| Key { name: name.clone(), ..trigger.key.clone() });
        let reason = match keys.find(|key| !functions.contains(key)) {
            Some(missing) => format!("is not served, since Function {missing} does not exist"),
            None if trigger.methods.is_empty() => "matches no request, since spec.methods is empty".to_owned(),
            None => return true,
        };
        report.add(Severity::Error, Kind::Trigger.id(&trigger.key), &reason);
        false
    });
    for (key, message) in overlap::find(&triggers) {
        report.add(Severity::Warning, Kind::Trigger.id(key), &message);
    }
    settings::inspect(client, scope, fission, &used_namespaces, &mut report).await?;
    features::inspect_gateway_api(client, &gateway_triggers, fission, &mut report).await;
    let is_served = |namespace: &Namespace| served.as_ref().is_none_or(|served| served.contains(namespace));
    features::inspect_other_kinds(client, is_served, &mut report).await;
    report.findings.sort();
    Ok(report)
}

struct Listed {
    id: Id,
    parsed: ParsedObject,
    /// What a trigger's `routeConfig` asks for.
    route: Result<Option<RouteProvider>, FieldError>,
}

/// Reads the objects of the namespaces in scope, and adds to the warnings of each how Fission treats it differently.
/// Also returns those namespaces, unless all are in scope.
async fn read_objects(client: &Client, scope: &Scope) -> anyhow::Result<(Vec<Listed>, Option<BTreeSet<Namespace>>)> {
    let mut objects = Vec::new();
    let mut selected = BTreeSet::new();
    // No pod will need a literal, so none is kept.
    let literals = LiteralCache::new(0);
    let is_for_tenancy = |source: &Source| matches!(source, Source::Tenants | Source::NamespaceLabels);
    for source in source::sources(&scope.namespaces).into_iter().filter(|source| !is_for_tenancy(source)) {
        let observe = |document: &Value| Some(Observation::of(&source, document, scope)?.with_literal_in(&literals));
        let each = |document: Value| match observe(&document) {
            Some(Observation::Namespace { name, .. }) => drop(selected.insert(name)),
            Some(Observation::Object { id, spec: Some(mut parsed), .. }) => {
                parsed.warnings.extend(differences::of(id.kind, &document));
                let route = match &parsed.object {
                    Ok(Object::Trigger(trigger)) => check_route_config(&document, trigger)
                        .map(|()| Some(RouteConfig::read(&document)?.ok()?.provider)),
                    _ => Ok(None),
                };
                objects.push(Listed { id, parsed: *parsed, route });
            }
            _ => {}
        };
        let listed = if source.is_metadata_only() {
            source::list(source.api::<true>(client), source.config(), each).await
        } else {
            source::list(source.api::<false>(client), source.config(), each).await
        };
        let is_absent =
            |error: &ApiError| source.is_dispensable() && matches!(error.code(), Some(api::NOT_FOUND | api::FORBIDDEN));
        let listed = listed.or_else(|error| if is_absent(&error) { Ok(()) } else { Err(error) });
        listed.map_err(|error| anyhow!("cannot read {source}: {}", error.describe_list_failure()))?;
    }
    let served = match &scope.namespaces {
        Namespaces::All => None,
        Namespaces::Matching(_) => Some(selected),
        Namespaces::Listed(listed) => Some(listed.clone()),
        Namespaces::Tenants(tenancy) => Some(tenant_namespaces(client, tenancy).await?),
    };
    objects.retain(|object| served.as_ref().is_none_or(|served| served.contains(&object.id.key.namespace)));
    Ok((objects, served))
}

/// Lists all objects of a kind. The list is empty if the cluster does not know the kind.
async fn list_kind(
    client: &Client,
    group: &str,
    kind: &str,
    namespace: Option<&Namespace>,
) -> anyhow::Result<Vec<Value>> {
    let mut objects = Vec::new();
    let api = api::dynamic(client, group, kind, namespace);
    match source::list::<false>(api, Default::default(), |object| objects.push(object)).await {
        Err(error) if error.code() == Some(api::NOT_FOUND) => Ok(Vec::new()),
        Err(error) => Err(anyhow!("cannot read the objects of the kind {kind}: {}", error.describe_list_failure())),
        Ok(()) => Ok(objects),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
