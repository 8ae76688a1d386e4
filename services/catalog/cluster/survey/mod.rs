//! Reads a cluster once, as the executor would, and says what Tapline would refuse or treat differently.

mod differences;
mod overlap;
mod settings;
mod versions;

use std::collections::BTreeSet;

use anyhow::anyhow;
use kube::{Api, Client, api::ListParams};
use serde_json::Value;

use super::{
    document::Document,
    mirror::{self, Sighting},
    source::{self, RequestError, Source},
};
use crate::{
    catalog::{
        Scope, Severity,
        objects::{Id, Kind, Object},
        store::Store,
    },
    contract::{Key, Namespace},
};

#[derive(Default)]
pub(crate) struct Survey {
    pub functions: usize,
    pub triggers: usize,
    /// Each begins with the object that it is about.
    pub findings: Vec<(Severity, String)>,
}

impl Survey {
    fn add(&mut self, severity: Severity, subject: impl std::fmt::Display, message: &str) {
        self.findings.push((severity, format!("{subject}: {message}").replace(char::is_control, " ")));
    }
}

/// Only gets and lists. Fission's own components are looked for in the namespace `fission`.
pub(crate) async fn survey(client: &Client, scope: &Scope, fission: &Namespace) -> anyhow::Result<Survey> {
    let mut survey = Survey::default();
    let mut store = Store::for_cluster(scope.shared.clone());
    let mut functions = BTreeSet::new();
    let mut triggers = Vec::new();
    let mut inhabited = BTreeSet::new();
    for Read { id, sighting, differences } in read(client, scope).await? {
        let Sighting::Object(_, version, parsed, unsupported) = sighting else { continue };
        for message in unsupported.iter().chain(&differences) {
            survey.add(Severity::Warning, &id, message);
        }
        if matches!(id.kind, Kind::Function | Kind::Package) {
            inhabited.insert(id.key.namespace.clone());
        }
        match (id.kind, &parsed) {
            (Kind::Function, _) => drop(functions.insert(id.key.clone())),
            (_, Ok(Object::Trigger(trigger))) => triggers.push(trigger.clone()),
            // The store reports the other kinds, or the functions that need them.
            (Kind::Trigger | Kind::Package, Err(cause)) => survey.add(Severity::Error, &id, &cause.to_string()),
            _ => {}
        }
        survey.triggers += usize::from(id.kind == Kind::Trigger);
        store.upsert_stored(id, version, parsed.unwrap_or_else(|error| Object::Undecodable(error.to_string())));
    }
    survey.functions = functions.len();

    store.take_changes();
    for (id, asked) in store.wanted() {
        let found = source::fetch(client.clone(), &id).await.map_err(|cause| anyhow!("cannot read {id}: {cause}"))?;
        if let Some((version, data)) = found {
            store.fill(id, &asked, version, data);
        }
    }
    store.take_changes();
    for (id, fault) in store.faults() {
        survey.add(Severity::Error, id, fault.message.strip_prefix(&format!("{id}: ")).unwrap_or(&fault.message));
    }

    triggers.retain(|trigger| {
        let keys = (trigger.functions.iter())
            .map(|(name, _)| Key { namespace: trigger.key.namespace.clone(), name: name.clone() });
        let reason = match keys.into_iter().find(|key| !functions.contains(key)) {
            Some(missing) => format!("is not served, since Function {missing} does not exist"),
            None if trigger.methods.is_empty() => "matches no request, since spec.methods is empty".to_owned(),
            None => return true,
        };
        survey.add(Severity::Error, Kind::Trigger.id(&trigger.key), &reason);
        false
    });
    for (key, message) in overlap::find(&triggers) {
        survey.add(Severity::Warning, Kind::Trigger.id(key), &message);
    }
    settings::inspect(client, scope, fission, &inhabited, &mut survey).await?;
    versions::inspect(client, &inhabited, &mut survey).await?;
    survey.findings.sort();
    Ok(survey)
}

struct Read {
    id: Id,
    sighting: Sighting,
    differences: Vec<String>,
}

/// The objects of the namespaces in scope.
async fn read(client: &Client, scope: &Scope) -> anyhow::Result<Vec<Read>> {
    let mut objects = Vec::new();
    let mut matching = None;
    for source in mirror::sources(&scope.namespaces) {
        let config = source.config();
        let selection = ListParams {
            label_selector: config.label_selector,
            field_selector: config.field_selector,
            ..ListParams::default()
        };
        let mut namespaces = BTreeSet::new();
        let each = |document: Value| match Sighting::of(&source, &document, scope) {
            Some(Sighting::Namespace(namespace)) => drop(namespaces.insert(namespace)),
            Some(sighting) => {
                let sighting = if let Sighting::Recorded(_, _, inner) = sighting { *inner } else { sighting };
                let Sighting::Object(id, ..) = &sighting else { return };
                objects.push(Read { id: id.clone(), differences: differences::of(id.kind, &document), sighting });
            }
            None => {}
        };
        let listed = if source.is_metadata_only() {
            list(source.api::<true>(client.clone()), selection, each).await
        } else {
            list(source.api::<false>(client.clone()), selection, each).await
        };
        listed.map_err(|error| anyhow!("cannot read {source}: {error}"))?;
        if matches!(source, Source::Namespaces(_)) {
            matching = Some(namespaces);
        }
    }
    objects.retain(|read| matching.as_ref().is_none_or(|matching| matching.contains(&read.id.key.namespace)));
    Ok(objects)
}

/// Holds one page at a time.
async fn list<const METADATA_ONLY: bool>(
    api: Api<Document<METADATA_ONLY>>,
    selection: ListParams,
    mut each: impl FnMut(Value),
) -> Result<(), RequestError> {
    let mut selection = selection.limit(source::PAGE_SIZE);
    loop {
        let page = source::list_page(&api, &selection).await?;
        page.items.into_iter().for_each(|document| each(document.body));
        selection.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if selection.continue_token.is_none() {
            return Ok(());
        }
    }
}
