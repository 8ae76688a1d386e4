//! Finds the Secrets and ConfigMaps of a Function, which become its files and its variables.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    path::Path,
    sync::{Arc, LazyLock},
};

use super::{
    ResolveError, Store,
    resolve::{FunctionData, Resolver, in_own_namespace},
    variables::{self, Found, LocalVariables, VariableError},
};
use crate::{
    catalog::{
        Environment, FunctionVariables, Mount,
        digest::Hasher,
        objects::{DataReference, FunctionSpec, Id, Kind, Object},
        variables::VariableValue,
    },
    contract::Key,
};

/// Takes the place of a UID for a spec folder, whose UIDs follow from names. Its workers end with this process.
static LOCAL_SALT: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));

impl Store {
    /// What functions run without, although their specs ask for it.
    pub fn function_warnings(&self) -> impl Iterator<Item = (Id, String)> {
        self.functions.iter().filter_map(|(key, function)| Some((Kind::Function.id(key), function.warning()?)))
    }
}

impl Resolver<'_> {
    /// Adds all that it finds to `hasher`. `environment` is `None` for a container function.
    pub(super) fn data(
        &mut self,
        function: &Key,
        spec: &FunctionSpec,
        environment: Option<&Environment>,
        hasher: &mut Hasher,
    ) -> Result<FunctionData, ResolveError> {
        self.check_references(function, spec, environment)?;
        // All are looked for even if one fails, so that all the missing data is fetched at once.
        let secrets = self.mounts(function, Kind::Secret, &spec.secrets, hasher);
        let config_maps = self.mounts(function, Kind::ConfigMap, &spec.config_maps, hasher);
        let variables = (!spec.variables.is_empty()).then(|| self.variables(spec, environment, hasher));
        Ok(FunctionData { secrets: secrets?, config_maps: config_maps?, variables: variables.transpose()? })
    }

    fn check_references(
        &mut self,
        function: &Key,
        spec: &FunctionSpec,
        environment: Option<&Environment>,
    ) -> Result<(), ResolveError> {
        let mounted = |kind: Kind, references: &BTreeSet<DataReference>| {
            references.iter().find(|it| it.mount_path.is_some()).map(|it| kind.id(&it.key))
        };
        let mounted = mounted(Kind::Secret, &spec.secrets).or_else(|| mounted(Kind::ConfigMap, &spec.config_maps));
        if let Some((id, environment)) = mounted.as_ref().zip(environment)
            && self.environment_spec(&environment.key).is_some_and(|it| it.is_infinite)
        {
            return Err(ResolveError::broken(format!(
                "{id} cannot have a mountPath, since Environment {} has allowedFunctionsPerContainer: infinite",
                environment.key
            )));
        }
        // A kubelet looks names up in the pod's namespace, where they would be someone else's objects.
        let of_replicas = spec.scaling.as_ref().and_then(|scaling| Some(&scaling.workload.as_ref()?.namespace));
        let pods = of_replicas.or_else(|| Some(&environment?.workload.as_ref()?.namespace));
        let by_kubelet =
            spec.variables.references().first().copied().or(mounted.as_ref().filter(|_| spec.is_container));
        match by_kubelet.zip(pods.filter(|pods| **pods != function.namespace)) {
            Some((id, pods)) => Err(ResolveError::broken(format!(
                "{id} cannot be used in env, envFrom or a container's mountPath, since the function's pods run in \
                 another namespace, {pods}"
            ))),
            None => Ok(()),
        }
    }

    fn mounts(
        &mut self,
        function: &Key,
        kind: Kind,
        references: &BTreeSet<DataReference>,
        hasher: &mut Hasher,
    ) -> Result<Vec<Mount>, ResolveError> {
        let look_up = |reference: &DataReference| {
            let id = in_own_namespace(function, kind, &reference.key)?;
            let data = self.find_data(&id).ok_or_else(|| self.unavailable(&id))?;
            hasher.add(id.to_string()).add(data.digest);
            if let Some(path) = &reference.mount_path {
                hasher.add(path).add(self.salt(&id));
            }
            Ok(Mount { set: data.set.clone(), path: reference.mount_path.clone() })
        };
        let mounts: Vec<Result<_, ResolveError>> = references.iter().map(look_up).collect();
        let mounts: Vec<_> = mounts.into_iter().collect::<Result<_, _>>()?;
        if mounts.iter().any(|mount| mount.path.is_some()) {
            check_nesting(kind, references, &mounts)?;
        }
        Ok(mounts)
    }

    fn variables(
        &mut self,
        spec: &FunctionSpec,
        environment: Option<&Environment>,
        hasher: &mut Hasher,
    ) -> Result<Arc<FunctionVariables>, ResolveError> {
        let store = self.store;
        let local = environment.filter(|_| !store.is_cluster).and_then(|it| self.environment_spec(&it.key));
        let local = local.map(|it| LocalVariables { environment: &it.variables, project: &store.project_variables });
        let mut ids = spec.variables.references();
        ids.extend(local.iter().flat_map(|local| local.environment.references()));
        let mut found = Found::new();
        let mut fault = None;
        for id in ids {
            match self.find(id) {
                Some(Object::Data(data)) => {
                    hasher.add(id.to_string()).add(data.digest).add(self.salt(id));
                    found.insert(id, data);
                }
                // Even an optional object is waited for, if it exists.
                Some(_) => fault = Some(self.unavailable(id)),
                None => {}
            }
        }
        fault.map_or(Ok(()), Err)?;
        let variables = variables::of_function(&spec.variables, local, &found).map_err(|error| match &error {
            VariableError::MissingEnvFrom(id) | VariableError::MissingSource(_, id)
                if store.is_cluster && id.kind == Kind::Secret =>
            {
                ResolveError::broken(format!("{error} (or is a token or a Helm release, which Tapline never reads)"))
            }
            _ => ResolveError::broken(&error),
        })?;
        hasher.add(serde_json::json!([variables.env, variables.env_from, variables.imported_keys]).to_string());
        for (name, value) in &variables.assignments {
            hasher.add(LOCAL_SALT.to_le_bytes()).add(name);
            match value {
                VariableValue::Text(text) => hasher.add("text").add(text),
                VariableValue::Exact(bytes) => hasher.add("exact").add(bytes),
            };
        }
        Ok(Arc::new(variables))
    }

    /// Revisions are shown in pods' annotations and by the Admin API, so a reader could test guesses of a value against
    /// one. They therefore include the object's UID, which is random, and is read with the same rights as its data.
    fn salt(&self, id: &Id) -> String {
        let stored = self.store.objects.get(id).filter(|_| self.store.is_cluster);
        stored.map_or_else(|| LOCAL_SALT.to_string(), |(version, _)| version.uid.to_string())
    }
}

/// Refuses a folder that is inside another, at the place of one of that one's files.
fn check_nesting(kind: Kind, references: &BTreeSet<DataReference>, mounts: &[Mount]) -> Result<(), ResolveError> {
    let folders: Vec<_> = references.iter().map(DataReference::folder).collect();
    for (outer, mount) in folders.iter().zip(mounts) {
        for inner in &folders {
            let below = Path::new(inner).strip_prefix(outer).ok().and_then(|below| below.iter().next()?.to_str());
            if let Some(key) = below.filter(|key| mount.set.entries.contains_key(*key)) {
                let id = kind.id(&mount.set.key);
                return Err(ResolveError::broken(format!("the folder {inner:?} clashes with the key {key} of {id}")));
            }
        }
    }
    Ok(())
}
