//! Works out what a deployment changes, and writes nothing.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tracing::warn;

use super::{
    Settings, builds,
    cluster::{CALLS_AT_ONCE, Cluster},
    fields::{remove, set, text},
    kind::{Id, Kind},
    manifest::{Manifests, Owner},
    package::{Packer, Upload},
    routes,
    step::{PACKAGE_VERSION, Step},
};
use crate::{catalog::Project, kubernetes::api::FORBIDDEN};

pub(crate) struct Plan<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) settings: &'a Settings,
    pub(super) owner: Owner,
    pub(super) steps: BTreeMap<Id, Step>,
    /// The objects that the project names but does not deploy, as they are stored.
    pub(super) external: BTreeMap<Id, Value>,
    /// The archives that must be stored before their Packages are written.
    pub(super) uploads: BTreeMap<Id, Upload>,
    /// The project's objects that its specs no longer declare.
    pub(super) stale: BTreeMap<Id, Value>,
}

impl<'a> Plan<'a> {
    /// Builds and packs the project's archives too, since their content decides what changes.
    pub async fn new(project: &Project, cluster: &'a Cluster, settings: &'a Settings) -> anyhow::Result<Self> {
        let Manifests { owner, mut objects, local } = Manifests::read(&project.documents, &cluster.namespace)?;
        for (_, skipped) in objects.extract_if(.., |id, _| !cluster.has(id.kind)) {
            warn!("{}: is not deployed, since the cluster has no CRD for this kind", skipped.subject());
        }
        let reads = stream::iter(objects.into_values()).map(|manifest| Step::read(cluster, manifest, &owner));
        let steps = reads.buffered(CALLS_AT_ONCE).map_ok(|step| (step.manifest.id.clone(), step)).try_collect().await?;
        let mut plan = Self {
            cluster,
            settings,
            owner,
            steps,
            external: BTreeMap::new(),
            uploads: BTreeMap::new(),
            stale: BTreeMap::new(),
        };
        plan.refuse_foreign_objects()?;
        plan.read_external_objects().await?;
        plan.pack(project).await?;
        plan.stale = plan.find_stale_objects(&local).await?;
        plan.compare(|kind| kind != Kind::Function).await?;
        plan.note_status_changes();
        plan.set_package_versions();
        plan.compare(|kind| kind == Kind::Function).await?;
        routes::refuse_duplicates(cluster, &plan.steps, &plan.stale, settings.delete).await?;
        Ok(plan)
    }

    pub(super) fn steps_of(&self, kind: Kind) -> impl Iterator<Item = &Step> {
        self.steps.values().filter(move |step| step.manifest.id.kind == kind)
    }

    fn refuse_foreign_objects(&self) -> anyhow::Result<()> {
        let foreign = self.steps.values().filter(|step| step.is_adopted);
        let lines: String =
            foreign.map(|step| format!("\n  {} {}", step.manifest.id, Owner::describe(step.stored()))).collect();
        ensure!(
            lines.is_empty() || self.settings.adopt,
            "the cluster already has objects of these names; rename yours, or take them over with --adopt:{lines}"
        );
        Ok(())
    }

    /// A function that names an object which is neither deployed nor in the cluster could not load.
    async fn read_external_objects(&mut self) -> anyhow::Result<()> {
        let mut users = BTreeMap::new();
        for Step { manifest, .. } in self.steps_of(Kind::Function) {
            let undeclared = manifest.required_dependencies().into_iter().filter(|id| !self.steps.contains_key(id));
            users.extend(undeclared.map(|id| (id, manifest.subject())));
        }
        for (id, user) in users {
            match self.cluster.get(&id).await {
                Ok(Some(stored)) => drop(self.external.insert(id, stored)),
                Ok(None) => bail!("{user}: needs {id}, which is not deployed with it and is not in the cluster"),
                // A developer may use a Secret without the right to read it.
                Err(error) if error.code() == Some(FORBIDDEN) => {}
                Err(error) => return Err(error).with_context(|| format!("cannot read {id}")),
            }
        }
        Ok(())
    }

    async fn pack(&mut self, project: &Project) -> anyhow::Result<()> {
        let declared = self.steps_of(Kind::Environment).map(|it| (it.manifest.id.clone(), it.manifest.object.clone()));
        let external = self.external.iter().filter(|(id, _)| id.kind == Kind::Environment);
        let environments = declared.chain(external.map(|(id, stored)| (id.clone(), stored.clone()))).collect();
        let mut users = BTreeMap::<_, Vec<_>>::new();
        for Step { manifest, .. } in self.steps_of(Kind::Function) {
            if let Some(package) = manifest.package() {
                users.entry(package).or_default().push(text(&manifest.spec()["package"]["functionName"]).to_owned());
            }
        }
        let mut packer = Packer::new(project, self.cluster, self.settings, environments);
        for (id, step) in self.steps.iter_mut().filter(|(id, _)| id.kind == Kind::Package) {
            let entry_points = users.remove(id).unwrap_or_default();
            let upload = packer.pack(step, &entry_points).await.with_context(|| step.manifest.subject())?;
            self.uploads.extend(upload.map(|upload| (id.clone(), upload)));
        }
        Ok(())
    }

    async fn compare(&mut self, is_chosen: impl Fn(Kind) -> bool) -> anyhow::Result<()> {
        let chosen = self.steps.values_mut().filter(|step| is_chosen(step.manifest.id.kind));
        stream::iter(chosen).map(|step| step.compare(self.cluster)).buffered(CALLS_AT_ONCE).try_collect().await
    }

    /// A Package whose spec is unchanged is still updated if its status is wrong, as after a failed build.
    fn note_status_changes(&mut self) {
        for step in self.steps.values_mut().filter(|step| step.manifest.id.kind == Kind::Package) {
            if !step.needs_write() && builds::new_status(step).is_some() {
                step.changes.push("status.buildstatus".to_owned());
            }
        }
    }

    /// A Function keeps the version that it has, unless its Package changes. Any change would replace its pods.
    fn set_package_versions(&mut self) {
        let version = |function: &Step| {
            let id = function.manifest.package()?;
            let package = self.steps.get(&id)?;
            let reference = &function.stored()["spec"]["package"]["packageref"];
            if package.changes_content() {
                Some("(not known until the Package is written)".into())
            } else if function.manifest.follow(Kind::Package, reference) == Some(id) {
                reference.get("resourceversion").cloned()
            } else {
                Some(package.stored()["metadata"]["resourceVersion"].clone())
            }
        };
        let versions: Vec<_> = self.steps_of(Kind::Function).map(version).collect();
        let functions = self.steps.values_mut().filter(|step| step.manifest.id.kind == Kind::Function);
        for (function, version) in functions.zip(versions) {
            match version {
                Some(version) => set(&mut function.manifest.object, &PACKAGE_VERSION, version),
                None => drop(remove(&mut function.manifest.object, &PACKAGE_VERSION)),
            }
        }
    }
}

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Project {:?} on {}:", self.owner.name, self.cluster.url)?;
        for upload in self.uploads.values() {
            writeln!(f, "  upload  {upload}")?;
        }
        let written: Vec<_> = self.steps.values().filter(|step| step.needs_write()).collect();
        for step in &written {
            writeln!(f, "  {step}")?;
        }
        for id in self.stale.keys().rev() {
            if self.settings.delete {
                writeln!(f, "  delete  {id}")?;
            } else {
                writeln!(f, "  keep    {id}: it is not in the specs, and --delete removes it")?;
            }
        }
        let created = written.iter().filter(|step| step.stored.is_none()).count();
        let updated = written.len() - created;
        let deleted = if self.settings.delete { self.stale.len() } else { 0 };
        let unchanged = self.steps.len() - written.len();
        writeln!(f, "{created} to create, {updated} to update, {deleted} to delete, {unchanged} unchanged")
    }
}
