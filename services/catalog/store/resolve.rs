//! Follows the references of one Environment or Function.

use std::{collections::BTreeSet, sync::Arc};

use super::{Fault, Store, variables};
use crate::{
    catalog::{
        Code, DataSet, Environment, Function, Language, Severity,
        digest::Hasher,
        objects::{Content, Data, EnvironmentSpec, FunctionSpec, Id, Kind, Object, Payload, Version},
    },
    contract::{FunctionMeta, FunctionRoute, Key},
};

impl Fault {
    fn broken(message: impl Into<String>) -> Self {
        Self { severity: Some(Severity::Error), message: message.into() }
    }

    fn not_local(message: impl Into<String>) -> Self {
        Self { severity: Some(Severity::Warning), message: message.into() }
    }

    fn missing(id: &Id) -> Self {
        Self::broken(format!("{id} does not exist"))
    }
}

pub(super) struct Resolver<'a> {
    store: &'a Store,
    reads: Vec<Id>,
}

impl<'a> Resolver<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, reads: Vec::new() }
    }

    /// Every object that was looked for.
    pub fn into_reads(self) -> Vec<Id> {
        self.reads
    }

    fn find(&mut self, id: &Id) -> Option<&'a Object> {
        self.reads.push(id.clone());
        self.store.objects.get(id).map(|(_, object)| object)
    }

    fn find_data(&mut self, id: &Id) -> Option<&'a Data> {
        match self.find(id) {
            Some(Object::Data(data)) => Some(data),
            _ => None,
        }
    }

    pub fn environment(&mut self, key: &Key, spec: &EnvironmentSpec) -> Result<Environment, Fault> {
        let variables = variables::resolve(spec, |id| self.find_data(id).map(|data| &*data.set));
        let variables = variables.map_err(Fault::broken)?;
        let mut hasher = Hasher::default();
        hasher.add(key.to_string()).add([spec.version, spec.keep_archive.into()]).add(&spec.image);
        for (name, value) in &variables.0 {
            hasher.add(name).add(value);
        }
        let environment = Environment {
            key: key.clone(),
            revision: hasher.finish().revision(),
            version: spec.version,
            pool_size: spec.pool_size,
            image: spec.image.clone(),
            keep_archive: spec.keep_archive,
            variables,
            workload: None,
        };
        let custom = &self.store.custom_runtimes;
        if Language::of(&environment).is_some()
            || custom.contains(key.name.as_str())
            || custom.contains(&key.to_string())
        {
            return Ok(environment);
        }
        let clue = if spec.image.is_empty() { "its name".to_owned() } else { format!("the image {}", spec.image) };
        Err(Fault::not_local(format!(
            "cannot run locally: {clue} matches no built-in host (Python, Node.js, PHP, binary); \
             pass --runtime {}=COMMAND to use a server of your own",
            key.name
        )))
    }

    pub fn function(&mut self, key: &Key, version: &Version, spec: &FunctionSpec) -> (Function, Option<Fault>) {
        let Version { uid, resource_version, generation } = version.clone();
        let mut hasher = Hasher::default();
        hasher.add(uid.as_str()).add(generation.get().to_le_bytes());
        let code = self.code(key, spec, &mut hasher);
        let fault = code.as_ref().err().cloned();
        hasher.add(fault.as_ref().map_or("", |fault| &fault.message));
        let route = FunctionRoute {
            meta: FunctionMeta::new(key.namespace.clone(), key.name.clone(), uid, resource_version, generation),
            revision: hasher.finish().revision(),
            limits: spec.limits,
        };
        (Function { route: Arc::new(route), code: code.map_err(|fault| fault.message) }, fault)
    }

    /// Adds all that a pod would be loaded with to `hasher`.
    fn code(&mut self, key: &Key, spec: &FunctionSpec, hasher: &mut Hasher) -> Result<Code, Fault> {
        if spec.is_container {
            return Err(Fault::not_local("cannot run locally: a container function needs a cluster"));
        }
        let unset = |field| Fault::broken(format!("{field} is not set"));
        let environment = self.resolved(spec.environment.as_ref().ok_or_else(|| unset("spec.environment.name"))?)?;
        let package = spec.package.as_ref().ok_or_else(|| unset("spec.package.packageref.name"))?;
        let content = self.content(&in_own_namespace(key, Kind::Package, package)?)?;
        // A spec folder's generations start again in each process, so they alone do not vouch for the entry point.
        hasher.add(environment.revision.as_str()).add(content.digest).add(&spec.entry_point);
        Ok(Code {
            environment,
            archive: content.archive.clone(),
            entry_point: spec.entry_point.clone(),
            secrets: self.data_sets(key, Kind::Secret, &spec.secrets, hasher)?,
            config_maps: self.data_sets(key, Kind::ConfigMap, &spec.config_maps, hasher)?,
        })
    }

    fn resolved(&mut self, environment: &Key) -> Result<Arc<Environment>, Fault> {
        let id = Kind::Environment.id(environment);
        self.reads.push(id.clone());
        match self.store.faults.get(&id) {
            Some(fault) => Err(Fault { severity: None, message: format!("{id}: {}", fault.message) }),
            None => self.store.environments.get(environment).cloned().ok_or_else(|| Fault::missing(&id)),
        }
    }

    /// No built-in host needs a build, and whoever brings a runtime decides what it loads, so source will do.
    fn content(&mut self, id: &Id) -> Result<&'a Content, Fault> {
        let Some(Object::Package(package)) = self.find(id) else {
            return Err(Fault::missing(id));
        };
        match package.runnable() {
            None => Err(Fault::broken(format!("{id} has neither a deployment nor a source archive"))),
            Some(Payload::Content(content)) => Ok(content),
            Some(Payload::Upload(upload)) => match self.find(upload) {
                Some(Object::Upload(Ok(content))) => Ok(content),
                Some(Object::Upload(Err(reason))) => Err(Fault::broken(format!("{upload}: {reason}"))),
                _ => Err(Fault::broken(format!("{id} names {upload}, which does not exist"))),
            },
        }
    }

    fn data_sets(
        &mut self,
        function: &Key,
        kind: Kind,
        keys: &BTreeSet<Key>,
        hasher: &mut Hasher,
    ) -> Result<Vec<Arc<DataSet>>, Fault> {
        let mut sets = Vec::new();
        for key in keys {
            let id = in_own_namespace(function, kind, key)?;
            let data = self.find_data(&id).ok_or_else(|| Fault::missing(&id))?;
            hasher.add(id.to_string()).add(data.digest);
            sets.push(data.set.clone());
        }
        Ok(sets)
    }
}

/// Keeps one tenant from reading another's code or secrets.
fn in_own_namespace(function: &Key, kind: Kind, key: &Key) -> Result<Id, Fault> {
    let id = kind.id(key);
    if key.namespace == function.namespace {
        Ok(id)
    } else {
        Err(Fault::broken(format!("{id} is outside the function's namespace, {}", function.namespace)))
    }
}
