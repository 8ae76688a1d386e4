//! Refuses a trigger whose route another trigger already has, since one of them would never be called.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};
use serde_json::Value;

use super::{
    cluster::Cluster,
    fields::text,
    kind::{Id, Kind},
    step::Step,
};
use crate::kubernetes::api::FORBIDDEN;

/// What an HTTPTrigger matches.
#[derive(PartialEq)]
pub(super) struct Route<'a> {
    pub host: &'a str,
    pub path: &'a str,
    pub is_prefix: bool,
    pub methods: BTreeSet<String>,
}

impl<'a> Route<'a> {
    pub fn of(trigger: &'a Value) -> Self {
        let spec = &trigger["spec"];
        let prefix = text(&spec["prefix"]);
        let listed = spec["methods"].as_array().into_iter().flatten().chain([&spec["method"]]);
        Self {
            host: text(&spec["host"]),
            path: if prefix.is_empty() { text(&spec["relativeurl"]) } else { prefix },
            is_prefix: !prefix.is_empty(),
            methods: listed.map(|method| text(method).to_ascii_uppercase()).filter(|it| !it.is_empty()).collect(),
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        (self.host, self.path, self.is_prefix) == (other.host, other.path, other.is_prefix)
            && !self.methods.is_disjoint(&other.methods)
    }
}

/// Only new and changed routes are checked, against the triggers that the user may list.
/// `stale` are about to go if `deletes_stale` is set.
pub(super) async fn refuse_duplicates(
    cluster: &Cluster,
    steps: &BTreeMap<Id, Step>,
    stale: &BTreeMap<Id, Value>,
    deletes_stale: bool,
) -> anyhow::Result<()> {
    let triggers = || steps.values().filter(|step| step.manifest.id.kind == Kind::HttpTrigger);
    let is_new = |step: &&Step| Route::of(&step.manifest.object) != Route::of(step.stored());
    let new: Vec<_> = triggers().filter(is_new).map(|step| &step.manifest).collect();
    if new.is_empty() {
        return Ok(());
    }
    let namespaces = new.iter().map(|manifest| manifest.id.namespace.as_str()).collect();
    let stored = visible_triggers(cluster, namespaces).await?;
    let is_deleted = |id| deletes_stale && stale.contains_key(id);
    let staying = stored.iter().filter(|(id, _)| !steps.contains_key(id) && !is_deleted(id));
    let declared = triggers().map(|step| (&step.manifest.id, &step.manifest.object));
    let others: Vec<_> = staying.map(|(id, it)| (id, it)).chain(declared).map(|(id, it)| (id, Route::of(it))).collect();
    for manifest in new {
        let route = Route::of(&manifest.object);
        if let Some((id, _)) = others.iter().find(|(id, other)| **id != manifest.id && other.overlaps(&route)) {
            let advice =
                if stale.contains_key(id) { "--delete removes that one" } else { "change or delete one of them" };
            bail!("{}: {id} has the same host, path and method; {advice}", manifest.subject());
        }
    }
    Ok(())
}

async fn visible_triggers(cluster: &Cluster, namespaces: BTreeSet<&str>) -> anyhow::Result<Vec<(Id, Value)>> {
    let mut triggers = Vec::new();
    for namespace in [None].into_iter().chain(namespaces.into_iter().map(Some)) {
        match cluster.list(Kind::HttpTrigger, namespace).await {
            Err(error) if error.code() == Some(FORBIDDEN) => {}
            Ok(all) if namespace.is_none() => return Ok(all),
            listed => triggers.extend(listed.context("cannot list the cluster's triggers")?),
        }
    }
    Ok(triggers)
}
