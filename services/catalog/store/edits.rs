//! Collects the writes to the store's objects, and finds the functions that each concerns.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use super::Store;
use crate::{
    catalog::{
        Action, Change, Edit, Variables,
        objects::{DEFAULT_NAMESPACE, Id, Kind},
        snapshot::{Snapshot, Written},
    },
    contract::Key,
};

/// The history would keep no more. At an executor's start, every object is seen for the first time.
const MAX_EDITS_PER_BATCH: usize = 1000;

#[derive(Default)]
pub(super) struct Edits {
    seen: HashMap<Id, Arc<Snapshot>>,
    /// With `None` for the id, an edit concerns every function.
    pending: Vec<(Option<Id>, Edit)>,
}

impl Store {
    /// `file` stands for the field manager of a spec folder's object.
    pub fn record_write(&mut self, id: &Id, written: &Written, file: Option<String>) {
        let Some(before) = self.edits.seen.insert(id.clone(), written.snapshot.clone()) else {
            return self.record_first_sight(id, &written.snapshot, file);
        };
        let (fields, mut managers) = written.changes_from(&before);
        managers.extend(file);
        if !fields.is_empty() {
            self.push_edit(id, Edit { fields, managers, ..self.edit(id, Action::Updated) });
        }
    }

    pub fn record_first_sight(&mut self, id: &Id, snapshot: &Arc<Snapshot>, file: Option<String>) {
        self.edits.seen.insert(id.clone(), snapshot.clone());
        let (action, written_at, managers) = snapshot.first_edit();
        // An object that was saved from a cluster into a file still has that cluster's times and managers.
        let edit = if let Some(file) = file {
            Edit { managers: vec![file], ..self.edit(id, Action::Created) }
        } else {
            Edit { managers, written_at, ..self.edit(id, action) }
        };
        self.push_edit(id, edit);
    }

    pub fn record_changed_files(&mut self, upload: &Id, files: Vec<String>) {
        self.push_edit(upload, Edit { fields: files, ..self.edit(upload, Action::Updated) });
    }

    pub(super) fn record_deletion(&mut self, id: &Id) {
        if self.edits.seen.remove(id).is_some() {
            self.push_edit(id, self.edit(id, Action::Deleted));
        }
    }

    /// Takes an object out of the store although it still exists.
    pub fn stop_serving(&mut self, id: &Id) {
        self.forget_fields(id);
        self.remove(id);
    }

    /// Its edits are not seen from now on, so a later version must not be compared with this one.
    pub(super) fn forget_fields(&mut self, id: &Id) {
        self.edits.seen.remove(id);
    }

    pub(super) fn record_project_variables(&mut self, Variables(new): &Variables) {
        let old = &self.project_variables.0;
        let names = BTreeSet::from_iter(old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)));
        let Ok(file) = Key::new(DEFAULT_NAMESPACE, ".env") else { return };
        let edit = self.edit(&Kind::Secret.id(&file), Action::Updated);
        self.edits.pending.push((None, Edit { kind: "File", fields: names.into_iter().cloned().collect(), ..edit }));
    }

    fn edit(&self, id: &Id, action: Action) -> Edit {
        Edit {
            kind: id.kind.name(),
            object: id.key.clone(),
            action,
            fields: Vec::new(),
            managers: Vec::new(),
            // These are the ones that it called before the edit.
            functions: self.called_functions(id),
            may_replace_pods: !matches!(id.kind, Kind::Trigger | Kind::TimeTrigger | Kind::Alias),
            written_at: None,
        }
    }

    fn push_edit(&mut self, id: &Id, edit: Edit) {
        self.edits.pending.push((Some(id.clone()), edit));
    }

    /// Returns the edits since the last call, to go before the changes that `take_changes` has just returned.
    pub fn take_edits(&mut self) -> Vec<Change> {
        let mut pending = mem::take(&mut self.edits.pending);
        pending.sort_by_key(|(_, edit)| (edit.written_at.is_none(), edit.written_at));
        let newest = pending.into_iter().rev().take(MAX_EDITS_PER_BATCH).rev();
        let complete = |(id, mut edit): (Option<Id>, Edit)| {
            let mut functions = BTreeSet::from_iter(edit.functions);
            match id {
                Some(id) => functions.extend(self.called_functions(&id).into_iter().chain(self.users(id))),
                None => functions.extend(self.functions.keys().cloned()),
            }
            edit.functions = functions.into_iter().collect();
            Change::Edit(Arc::new(edit))
        };
        newest.map(complete).collect()
    }

    fn called_functions(&self, Id { kind, key }: &Id) -> Vec<Key> {
        let called = match kind {
            Kind::Trigger => self.triggers.get(key).map(|trigger| {
                trigger.functions.iter().map(|(name, _)| Key { name: name.clone(), ..key.clone() }).collect()
            }),
            Kind::TimeTrigger => self
                .time_triggers
                .get(key)
                .map(|trigger| trigger.functions.iter().map(|(key, _)| key.clone()).collect()),
            Kind::Alias => self.aliases.get(key).map(|alias| vec![alias.key.unqualified()]),
            _ => None,
        };
        called.unwrap_or_default()
    }

    /// The functions that depend on the object however indirectly, and the object itself if it is one.
    fn users(&self, id: Id) -> impl Iterator<Item = Key> + use<> {
        // A version keeps its code when the Package that it was published from changes.
        let is_code = matches!(id.kind, Kind::Package | Kind::Upload);
        let functions = self.with_dependents([id].into()).into_iter().filter(|id| id.kind == Kind::Function);
        functions.map(move |id| if is_code { id.key.unqualified() } else { id.key })
    }
}
