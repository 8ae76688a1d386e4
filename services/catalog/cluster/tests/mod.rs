mod api_server;
mod namespaces;
mod outages;
mod revisions;
mod scale;
mod tenants;
mod timers;
mod variables;
mod versions;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    future::ready,
    sync::Arc,
};

use futures_util::FutureExt;
use serde_json::{Value, json};

use super::{
    cache::Cache,
    publisher::Publisher,
    source::{Source, sources},
    updates::{Observation, Update, Watches},
};
use crate::{
    catalog::{
        Change, Environment, Function, Namespaces, Scope,
        fixtures::*,
        objects::{Id, Kind, Object, Version},
    },
    contract::{Namespace, Revision},
    kubernetes::ApiError,
};

fn names(names: &[&str]) -> BTreeSet<Namespace> {
    names.iter().map(|name| Namespace::new(name).unwrap()).collect()
}

/// The Function `f` with its Package, its Secret `db` and the Environment `python`.
fn tenant(namespace: &str) -> Vec<String> {
    vec![
        environment(&format!("{namespace}/python"), "version: 3, poolsize: 1, runtime: {image: own/image}"),
        literal_package(&format!("{namespace}/f"), "YQ=="),
        secret(&format!("{namespace}/db"), "password: one").replace("fission.io/v1", "v1"),
        function(&format!("{namespace}/f"), "secrets: [{name: db}]"),
    ]
}

fn read(id: &Id, document: &Value) -> (Version, Object) {
    (Version::read(id.kind, document).unwrap(), Object::parse(id, document).unwrap())
}

/// What a receiver of the batches knows, by `namespace/name`.
#[derive(Default)]
struct View {
    environments: BTreeMap<String, Arc<Environment>>,
    functions: BTreeMap<String, Arc<Function>>,
    unlisted: Option<BTreeSet<Namespace>>,
}

impl View {
    fn apply(&mut self, batch: &[Change]) {
        assert!(batch.is_sorted_by_key(Change::rank));
        for change in batch.iter().cloned() {
            match change {
                Change::Environment(it) => drop(self.environments.insert(it.key.to_string(), it)),
                Change::EnvironmentRemoved(key) => drop(self.environments.remove(&key.to_string()).unwrap()),
                Change::Function(it) => {
                    self.functions.insert(it.config.meta.to_string(), it);
                }
                Change::FunctionRemoved(key) => drop(self.functions.remove(&key.to_string()).unwrap()),
                Change::UnlistedNamespaces(namespaces) => self.unlisted = Some(namespaces),
                Change::Alias(_) | Change::AliasRemoved(_) | Change::Trigger(_) | Change::TriggerRemoved(_) => {}
                Change::Edit(_) | Change::TimeTrigger(_) | Change::TimeTriggerRemoved(_) => {}
            }
        }
    }

    fn working(&self) -> Vec<&str> {
        self.functions.iter().filter(|(_, function)| function.code.is_ok()).map(|(key, _)| key.as_str()).collect()
    }

    fn revision(&self, function: &str) -> Revision {
        self.functions[function].config.revision.clone()
    }

    fn fault(&self, function: &str) -> &str {
        self.functions[function].fault().unwrap()
    }
}

/// A cache and a publisher, with the test in the place of the watches.
struct Fixture {
    scope: Scope,
    cache: Cache,
    publisher: Publisher,
    stored: HashMap<Id, Value>,
    fetched: RefCell<Vec<String>>,
    can_fetch: bool,
    data_writes: u32,
    view: View,
}

impl Fixture {
    fn new(scope: Scope, documents: &[String]) -> Self {
        let mut fixture = Self {
            cache: Cache::new(&scope),
            scope,
            publisher: Publisher::new(),
            stored: HashMap::new(),
            fetched: RefCell::default(),
            can_fetch: true,
            data_writes: 0,
            view: View::default(),
        };
        documents.iter().for_each(|yaml| drop(fixture.store(yaml)));
        fixture
    }

    /// It serves all namespaces, and has sent its first batch.
    fn started(documents: &[String]) -> Self {
        let mut fixture = Self::new(Scope::default(), documents);
        fixture.list(|_| true);
        fixture
    }

    /// Stores a document unseen, with the metadata that an API server would add.
    fn store(&mut self, yaml: &str) -> Id {
        let mut document: Value = serde_saphyr::from_str(yaml).unwrap();
        let id = Id::read(Kind::named(document["kind"].as_str().unwrap()).unwrap(), &document).unwrap();
        for (field, value) in [("uid", json!("uid")), ("resourceVersion", json!("1")), ("generation", json!(1))] {
            document["metadata"].as_object_mut().unwrap().entry(field).or_insert(value);
        }
        self.stored.insert(id.clone(), document);
        self.count_write(&id);
        id
    }

    /// The watch of a Secret or ConfigMap tells of a change by its resource version alone.
    fn count_write(&mut self, id: &Id) {
        if matches!(id.kind, Kind::Secret | Kind::ConfigMap) {
            self.data_writes += 1;
            self.stored.get_mut(id).unwrap()["metadata"]["resourceVersion"] = json!(self.data_writes.to_string());
        }
    }

    fn put(&mut self, yaml: &str) -> Vec<Change> {
        let id = self.store(yaml);
        self.announce(&id)
    }

    /// Sets one field, by its dotted path, of an object such as `Function a/f`.
    fn set(&mut self, object: &str, path: &str, value: Value) -> Vec<Change> {
        let (id, document) = self.stored.iter_mut().find(|(id, _)| id.to_string() == object).unwrap();
        *path.split('.').fold(document, |parent, name| &mut parent[name]) = value;
        let id = id.clone();
        self.count_write(&id);
        self.announce(&id)
    }

    fn announce(&mut self, id: &Id) -> Vec<Change> {
        let observation = Observation::of(&Source::Objects(id.kind, None), &self.stored[id], &self.scope).unwrap();
        self.update(Update::Changed(observation))
    }

    fn list(&mut self, chosen: impl Fn(&Source) -> bool) -> Vec<Change> {
        for source in sources(&self.scope.namespaces).into_iter().filter(chosen) {
            let Source::Objects(kind, only) = &source else { continue };
            let observations = (self.stored.iter())
                .filter(|(id, _)| id.kind == *kind && only.as_ref().is_none_or(|only| *only == id.key.namespace))
                .filter_map(|(_, document)| Observation::of(&source, document, &self.scope))
                .collect();
            self.cache.apply(Update::Listed(source, observations));
        }
        self.publish()
    }

    fn update(&mut self, update: Update) -> Vec<Change> {
        self.cache.apply(update);
        self.publish()
    }

    fn publish(&mut self) -> Vec<Change> {
        let fetch = |id: Id| {
            self.fetched.borrow_mut().push(id.to_string());
            let (version, object) = read(&id, &self.stored[&id]);
            let found = (version, object, crate::catalog::snapshot::Written::of(id.kind, &self.stored[&id]));
            ready(if self.can_fetch { Ok(Some(found)) } else { Err(ApiError::Undecodable) }).boxed()
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let batch = runtime.block_on(self.publisher.next_batch(&mut self.cache, fetch));
        self.view.apply(&batch);
        batch
    }
}
