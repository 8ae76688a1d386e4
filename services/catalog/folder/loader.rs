//! Opens a spec folder, and keeps a store equal to what its files declare.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use serde_json::Value;

use super::{
    alias_file, diagnose, diagnose_versions,
    documents::{Declaration, Declarations},
    dotenv::DotEnv,
    files::{Scan, SpecFiles},
    locate::Layout,
    published::Published,
    state::StateFolder,
    upload::Upload,
    versions::Versions,
    watch_set::{ChangedPaths, WatchSet},
    yaml,
};
use crate::{
    catalog::{
        Alias, Archive, Change, Function, Problem, Severity,
        digest::{Digest, Hasher},
        objects::{EnvironmentSpec, Field, Id, Kind, Object},
        store::Store,
    },
    contract::{AliasTarget, Key},
};

/// All that a folder holds, and all that is wrong with it.
#[derive(Debug)]
pub(crate) struct Report {
    pub functions: Vec<Arc<Function>>,
    /// The qualified keys of the functions' versions.
    pub versions: Vec<Key>,
    pub aliases: Vec<Arc<Alias>>,
    pub triggers: usize,
    /// In the order of files and lines.
    pub problems: Vec<Problem>,
}

#[derive(Default)]
pub(crate) struct SpecFolder {
    layout: Layout,
    specs: SpecFiles,
    /// The declaration in use for each object.
    declared: Declarations,
    duplicates: Vec<Problem>,
    /// Undeclared Environments, each with the first function that names it.
    inferred: BTreeMap<Id, Id>,
    /// The archives that a Package runs from, each with the digest of the declaration that it was scanned for.
    uploads: BTreeMap<Id, (Option<Digest>, Upload)>,
    versions: Versions,
    dotenv: DotEnv,
    published: Option<Published>,
    pub(super) store: Store,
}

impl SpecFolder {
    /// Finds the specs in `dir` or in its `specs/`, without reading them yet. `dir` may also be one file of code.
    ///
    /// `custom_runtimes` are the Environments, as `name` or `namespace/name`, that run whatever their language.
    pub fn open(dir: &Path, custom_runtimes: BTreeSet<String>) -> anyhow::Result<Self> {
        let layout = if dir.is_file() { Layout::of_file(dir)? } else { Layout::find(dir)? };
        Ok(Self { layout, store: Store::new(custom_runtimes), ..Self::default() })
    }

    /// The folder above the specs.
    pub fn project(&self) -> &Path {
        &self.layout.project
    }

    /// Also serves the versions in the state folder, which is the project's own unless one is `chosen`. Returns that
    /// folder, or `None` for a single file of code, which has no versions.
    pub fn use_state(&mut self, chosen: Option<&Path>) -> anyhow::Result<Option<StateFolder>> {
        let state = self.layout.single_file.is_none().then(|| StateFolder::new(chosen, self.project())).transpose()?;
        self.published = state.clone().map(Published::new);
        Ok(state)
    }

    /// Where asynchronous calls and the history are kept. Single files of code each have their own, although they
    /// share a project.
    pub fn state_folder(&self, chosen: Option<&Path>) -> anyhow::Result<StateFolder> {
        StateFolder::new(chosen, self.layout.single_file.as_ref().map_or(self.project(), |_| &self.layout.specs))
    }

    pub(super) fn has_state_changed(&self) -> bool {
        self.published.as_ref().is_some_and(Published::has_changed)
    }

    /// The `spec` of a Function that `check` has found.
    pub fn function_spec(&self, function: &Key) -> anyhow::Result<Value> {
        let id = Kind::Function.id(function);
        let declaration = self.declared.get(&id).with_context(|| format!("{id} does not exist"))?;
        let file = declaration.file.display();
        let unreadable = |error: yaml::Unreadable| anyhow!("{file}: {}", error.reason);
        let text = yaml::read_text(&declaration.file).map_err(unreadable)?;
        let raw = yaml::split(&text).into_iter().find(|raw| raw.line == declaration.line);
        let document = raw.with_context(|| format!("{file} has changed meanwhile"))?.parse().map_err(unreadable)?;
        Ok(Field::root(&document).get("spec")?.value().clone())
    }

    /// After `check`, declares the alias with this key as an object, or changes its declaration. Returns the file.
    pub fn write_alias(&self, alias: &Key, target: &AliasTarget) -> anyhow::Result<PathBuf> {
        match self.declared.get(&Kind::Alias.id(alias)) {
            Some(declaration) => alias_file::replace(declaration, target),
            None => alias_file::create(&self.layout.as_typed(&self.layout.specs), alias, target),
        }
    }

    /// Reads the folder. It can be called once.
    pub fn check(&mut self) -> Report {
        self.reload(&ChangedPaths::Everything);
        let mut functions = Vec::new();
        let mut versions = Vec::new();
        let mut aliases = Vec::new();
        let mut triggers = 0;
        for change in self.store.take_changes() {
            match change {
                Change::Function(it) if it.config.meta.version().is_some() => {
                    versions.push(it.config.meta.key().clone())
                }
                Change::Function(function) => functions.push(function),
                Change::Alias(alias) => aliases.push(alias),
                Change::Trigger(_) => triggers += 1,
                _ => {}
            }
        }
        let mut problems = self.problems();
        if self.layout.single_file.is_none() {
            problems.extend(self.missing_sources(&problems));
        }
        problems.sort();
        Report { functions, versions, aliases, triggers, problems }
    }

    /// Finds the missing sources that no function runs from. They stop only `fission spec apply`.
    fn missing_sources(&self, reported: &[Problem]) -> Vec<Problem> {
        let missing = self.declared.values().filter_map(|package| {
            let id = package.source.as_ref()?;
            let cause = match self.declared.get(id).map(|upload| &upload.object) {
                Some(Object::UploadSpec(spec)) => {
                    let scanned = Upload::default().scan(spec, &self.layout.project, &ChangedPaths::Everything);
                    format!("{id}: {}", scanned.err()?)
                }
                _ => format!("{id}, which does not exist"),
            };
            let is_new = !reported.iter().any(|problem| problem.message.ends_with(&cause));
            is_new.then(|| package.problem(Severity::Warning, format_args!("spec.source names {cause}")))
        });
        missing.collect()
    }

    pub(super) fn reload(&mut self, changed_paths: &ChangedPaths) {
        if changed_paths.affects(&self.specs.watch_set) {
            match self.specs.rescan(&self.layout, changed_paths) {
                Scan::Unchanged => {}
                // The messages about duplicates name lines, which may have moved.
                Scan::Edited(pairs) if self.duplicates.is_empty() => self.apply_edits(pairs),
                Scan::Edited(_) | Scan::Restructured => {
                    self.choose_declarations();
                    self.follow_references();
                    self.write_objects();
                }
            }
        }
        self.write_uploads(changed_paths);
        if let Some(published) = self.published.as_mut().filter(|published| published.has_changed()) {
            published.reload(&mut self.store, &self.declared);
        }
        if changed_paths.affects(&self.dotenv.watch_set) {
            self.dotenv = DotEnv::read(&self.layout.project);
            self.store.set_project_variables(self.dotenv.variables.clone());
        }
    }

    /// Every path whose change must cause a reload.
    pub(super) fn watch_set(&self) -> WatchSet {
        let mut all = self.specs.watch_set.clone();
        all.merge(&self.dotenv.watch_set);
        self.uploads.values().for_each(|(_, upload)| all.merge(&upload.watch_set));
        all
    }

    /// All that is wrong as of the store's last `take_changes`.
    pub(super) fn problems(&self) -> Vec<Problem> {
        let of_files = self.specs.files.values().flat_map(|file| &file.problems);
        let mut problems: Vec<_> = of_files.chain(&self.specs.problems).chain(&self.duplicates).cloned().collect();
        problems.extend(self.dotenv.problems.iter().cloned());
        problems.extend(self.published.iter().flat_map(|published| &published.problems).cloned());
        problems.extend(diagnose::objects(&self.declared, &self.inferred, &self.store.faults));
        problems.extend(
            self.store
                .function_warnings()
                .filter_map(|(id, warning)| Some(self.declared.get(&id)?.problem(Severity::Warning, warning))),
        );
        problems.extend(diagnose_versions::objects(&self.declared, &self.store));
        for (id, (_, upload)) in &self.uploads {
            if let Some(declaration) = self.declared.get(id) {
                problems.extend(upload.warnings.iter().map(|warning| declaration.problem(Severity::Warning, warning)));
            }
        }
        problems.sort();
        problems
    }

    /// The first declaration by file name wins, but a broken file yields to any other: it may be out of date.
    fn choose_declarations(&mut self) {
        self.declared.clear();
        self.duplicates.clear();
        let (broken, whole): (Vec<_>, Vec<_>) = self.specs.files.values().partition(|file| file.is_broken);
        for file in whole.into_iter().chain(broken) {
            for declaration in &file.declarations {
                match self.declared.entry(declaration.id.clone()) {
                    Entry::Vacant(place) => drop(place.insert(declaration.clone())),
                    Entry::Occupied(_) if file.is_broken => {}
                    Entry::Occupied(first) => {
                        let file = first.get().file.display();
                        let line = first.get().line;
                        let message = format!("is declared twice; the one at {file}:{line} is used");
                        self.duplicates.push(declaration.problem(Severity::Error, message));
                    }
                }
            }
        }
    }

    fn follow_references(&mut self) {
        self.inferred.clear();
        let mut uploads = BTreeMap::new();
        for (user, id) in self.declared.iter().filter_map(|(user, declaration)| Some((user, declaration.dependency()?)))
        {
            match (id.kind, self.declared.contains_key(&id)) {
                (Kind::Upload, true) => {
                    uploads.entry(id).or_insert_with_key(|id| self.uploads.remove(id).unwrap_or_default());
                }
                (Kind::Environment, false) => drop(self.inferred.entry(id).or_insert_with(|| user.clone())),
                _ => {}
            }
        }
        self.uploads = uploads;
    }

    /// Applies the edits of an ordinary save. Its cost does not depend on how many other objects the folder holds.
    fn apply_edits(&mut self, mut pairs: Vec<(Arc<Declaration>, Arc<Declaration>)>) {
        pairs.sort_by(|(_, one), (_, other)| one.id.cmp(&other.id));
        for (old, new) in pairs {
            if let Some(chosen) = self.declared.get_mut(&old.id).filter(|chosen| Arc::ptr_eq(chosen, &old)) {
                write_object(&mut self.versions, &mut self.store, &new);
                *chosen = new;
            }
        }
    }

    fn write_objects(&mut self) {
        let exists = |id: &Id| match id.kind {
            Kind::Upload => self.uploads.contains_key(id),
            _ => self.declared.contains_key(id) || self.inferred.contains_key(id),
        };
        for id in self.versions.delete_unless(exists) {
            self.store.remove(&id);
        }
        self.declared.values().for_each(|declaration| write_object(&mut self.versions, &mut self.store, declaration));
        let digest = Digest::of("inferred");
        for id in self.inferred.keys() {
            if let Some(version) = self.versions.write(id, digest, digest) {
                self.store.upsert(id.clone(), version, Object::Environment(EnvironmentSpec::inferred().into()));
            }
        }
    }

    fn write_uploads(&mut self, changed_paths: &ChangedPaths) {
        // Uploads are written in order, so that resource versions are the same in every process.
        for (id, (scanned_for, upload)) in &mut self.uploads {
            let Some(declaration) = self.declared.get(id) else { continue };
            let Object::UploadSpec(spec) = &declaration.object else { continue };
            let last_scan = scanned_for.replace(declaration.digest);
            if last_scan == Some(declaration.digest) && !changed_paths.affects(&upload.watch_set) {
                continue;
            }
            let outcome = match &self.layout.single_file {
                Some(file) => upload.scan_imports(file, changed_paths),
                None => upload.scan(spec, &self.layout.project, changed_paths),
            };
            let digest = match &outcome {
                // The paths count too: a file that moves keeps its function's revision, but is read from its new place.
                Ok(content) => Hasher::default().add(content.digest).add(format!("{:?}", content.archive)).finish(),
                Err(error) => Digest::of(error.to_string()),
            };
            if let Some(version) = self.versions.write(id, digest, digest) {
                if last_scan.is_some() {
                    let archive = outcome.as_ref().ok().map(|content| &content.archive);
                    self.store.record_changed_files(id, changed_files(archive, changed_paths));
                }
                let object = outcome.map_or_else(|error| Object::Undecodable(error.to_string()), Object::Upload);
                self.store.upsert(id.clone(), version, object);
            }
        }
    }
}

/// The names in the archive of the files that were written, as far as that is known.
fn changed_files(archive: Option<&Archive>, changed_paths: &ChangedPaths) -> Vec<String> {
    let names: Vec<&Path> = match archive {
        Some(Archive::Tree(files)) => {
            files.iter().filter(|(_, path)| changed_paths.contains(path)).map(|(name, _)| name.as_path()).collect()
        }
        Some(Archive::File(path)) => path.file_name().map(Path::new).into_iter().collect(),
        _ => Vec::new(),
    };
    names.iter().map(|name| name.display().to_string()).collect()
}

/// An upload is left out, since the store gets what it matches on disk instead.
fn write_object(versions: &mut Versions, store: &mut Store, declaration: &Declaration) {
    if declaration.id.kind != Kind::Upload
        && let Some(version) = versions.write(&declaration.id, declaration.digest, declaration.spec_digest)
    {
        store.record_write(&declaration.id, &declaration.written, Some(declaration.file.display().to_string()));
        store.upsert(declaration.id.clone(), version, declaration.object.clone());
    }
}
