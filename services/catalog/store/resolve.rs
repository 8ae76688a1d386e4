//! Follows the references of one Environment or Function, and computes its revision from all that it finds.

use std::sync::Arc;

use super::{ResolveError, Store, variables};
use crate::{
    catalog::{
        Archive, Build, BuilderSettings, Code, Environment, Function, FunctionVariables, Image, Language, Mount,
        NoCode, OciPackage, Severity, Variables, Workload,
        digest::Hasher,
        objects::{
            Content, Data, EnvironmentSpec, FAILED_BUILD, FunctionSpec, Id, Kind, Object, Package, VariablesSpec,
            Version,
        },
    },
    contract::{FunctionConfig, FunctionMeta, Key},
    oci::logins_in_pull_secret,
};

impl ResolveError {
    pub(super) fn broken(message: impl ToString) -> Self {
        Self { severity: Some(Severity::Error), message: message.to_string() }
    }

    fn not_local(message: impl ToString) -> Self {
        Self { severity: Some(Severity::Warning), message: message.to_string() }
    }

    fn missing(id: &Id) -> Self {
        Self::broken(format!("{id} does not exist"))
    }
}

/// What a Function takes from Secrets and ConfigMaps.
pub(super) struct FunctionData {
    pub secrets: Vec<Mount>,
    pub config_maps: Vec<Mount>,
    pub variables: Option<Arc<FunctionVariables>>,
}

enum References {
    Code(Code),
    /// A container function on a cluster has only Secrets and ConfigMaps.
    Container(FunctionData),
}

pub(super) struct Resolver<'a> {
    pub store: &'a Store,
    /// The function's archive, once found. If it is set beforehand, the Package is not consulted.
    pub content: Option<&'a Content>,
    /// Set for a version whose Package no longer has the code that was published.
    pub has_lost_code: bool,
    /// The function's Package, once found.
    pub package: Option<&'a Package>,
    /// Something that the function needs has yet to be read from the cluster.
    pub is_incomplete: bool,
    /// Every object that was looked for, whether it was found or not.
    pub reads: Vec<Id>,
}

impl<'a> Resolver<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, content: None, has_lost_code: false, package: None, is_incomplete: false, reads: Vec::new() }
    }

    pub fn find(&mut self, id: &Id) -> Option<&'a Object> {
        self.reads.push(id.clone());
        self.store.objects.get(id).map(|(_, object)| object)
    }

    pub fn find_data(&mut self, id: &Id) -> Option<&'a Data> {
        match self.find(id) {
            Some(Object::Data(data)) => Some(data),
            _ => None,
        }
    }

    pub fn environment_spec(&mut self, key: &Key) -> Option<&'a EnvironmentSpec> {
        match self.find(&Kind::Environment.id(key)) {
            Some(Object::Environment(spec)) => Some(spec),
            _ => None,
        }
    }

    pub fn environment(&mut self, key: &Key, spec: &EnvironmentSpec) -> Result<Environment, ResolveError> {
        let mut resolve = |container: &VariablesSpec| {
            if spec.workload.is_some() {
                return Ok(Variables::default());
            }
            let found = container.references().into_iter().filter_map(|id| Some((id, self.find_data(id)?)));
            variables::of_container(container, &found.collect())
        };
        let mut variables = resolve(&spec.variables).map_err(ResolveError::broken)?;
        // A builder's Secret, such as a registry's token, is often only in the cluster. That must not stop functions.
        let build_variables = resolve(&spec.build_variables).unwrap_or_default();
        variables.0.extend(self.store.project_variables.0.clone());
        let mut hasher = Hasher::default();
        hasher.add(key.to_string()).add([spec.version, spec.keep_archive.into()]).add(&spec.image);
        for (name, value) in &variables.0 {
            hasher.add(name).add(value);
        }
        if let Some(host) = spec.host {
            hasher.add(format!("{host:?}"));
        }
        if let Some(workload) = &spec.workload {
            add_workload(&mut hasher, workload);
        }
        let environment = Environment {
            key: key.clone(),
            revision: hasher.finish().revision(),
            version: spec.version,
            pool_size: spec.pool_size,
            image: spec.image.clone(),
            keep_archive: spec.keep_archive,
            variables,
            host: spec.host,
            builder: BuilderSettings { command: spec.build_command.clone(), variables: build_variables },
            workload: spec.workload.clone(),
        };
        let custom = &self.store.custom_runtimes;
        if spec.workload.is_some()
            || Language::of(&environment).is_some()
            || custom.contains(key.name.as_str())
            || custom.contains(&key.to_string())
        {
            return Ok(environment);
        }
        let basis = if spec.image.is_empty() { "its name".to_owned() } else { format!("the image {}", spec.image) };
        Err(ResolveError::not_local(format!(
            "cannot run locally: {basis} matches no built-in host (Python, FastAPI, Node.js, Go, PHP, binary); \
             name one in the annotation tapline.io/host, or pass --runtime {}=COMMAND to use a server of your own",
            key.name
        )))
    }

    pub fn function(&mut self, key: &Key, version: &Version, spec: &FunctionSpec) -> (Function, Option<ResolveError>) {
        let Version { uid, resource_version, generation } = version.clone();
        let mut hasher = Hasher::default();
        hasher.add(uid.as_str()).add(generation.get().to_le_bytes());
        let code = self.references(key, spec, &mut hasher);
        let fault = code.as_ref().err().cloned();
        hasher.add(fault.as_ref().map_or("", |fault| &fault.message));
        let mut scaling = spec.scaling.clone();
        if let Some(replicas) = scaling.as_mut().and_then(|scaling| Arc::make_mut(scaling).workload.as_mut()) {
            // Hash the references again without the generation, which also rises when only the scale is edited.
            let mut content = Hasher::default();
            let references = self.references(key, spec, &mut content);
            replicas.content = content.add(uid.as_str()).add(replicas.content.as_str()).finish().revision();
            replicas.image = match (references, replicas.image.take()) {
                (Ok(References::Container(FunctionData { secrets, config_maps, variables })), Some(image)) => {
                    Some(Image { secrets, config_maps, variables, ..image })
                }
                _ => None,
            };
        }
        let config = FunctionConfig {
            meta: FunctionMeta::new(key.namespace.clone(), key.name.clone(), uid, resource_version, generation),
            revision: hasher.finish().revision(),
            limits: spec.limits,
            sticky: spec.sticky.clone(),
        };
        let code = match code {
            Ok(References::Code(code)) => Ok(code),
            Ok(References::Container(_)) => Err(NoCode::Container),
            Err(fault) => Err(NoCode::Broken(fault.message)),
        };
        let pod_policy = spec.pod_policy.clone();
        let versioning = spec.versioning.clone();
        let async_settings = spec.async_settings.clone();
        (Function { config: Arc::new(config), code, scaling, pod_policy, versioning, async_settings }, fault)
    }

    fn references(&mut self, key: &Key, spec: &FunctionSpec, hasher: &mut Hasher) -> Result<References, ResolveError> {
        if spec.is_container && self.store.is_cluster {
            self.data(key, spec, None, hasher).map(References::Container)
        } else {
            self.code(key, spec, hasher).map(References::Code)
        }
    }

    /// Finds everything that a pod would be loaded with, and adds it to `hasher`.
    fn code(&mut self, key: &Key, spec: &FunctionSpec, hasher: &mut Hasher) -> Result<Code, ResolveError> {
        let id = Kind::Function.id(key);
        if let Some((_, Object::Undecodable(cause))) = self.store.objects.get(&id) {
            return Err(ResolveError::broken(format!("{id}: {cause}")));
        }
        if spec.is_container {
            return Err(ResolveError::not_local("cannot run locally: a container function needs a cluster"));
        }
        let unset = |field| ResolveError::broken(format!("{field} is not set"));
        let environment =
            self.find_environment(key, spec.environment.as_ref().ok_or_else(|| unset("spec.environment.name"))?)?;
        let package = spec.package.as_ref().ok_or_else(|| unset("spec.package.packageref.name"))?;
        let content = match self.content {
            Some(content) => content,
            None if self.has_lost_code => {
                return Err(ResolveError::broken(format!("Package {package} no longer has this version's code")));
            }
            None => self.content(&in_own_namespace(key, Kind::Package, package)?)?,
        };
        self.content = Some(content);
        // The generation does not cover the entry point, because a spec folder's generations restart with the process.
        hasher.add(environment.revision.as_str()).add(content.digest).add(&spec.entry_point);
        let build = match self.package {
            Some(Package::Source(_, command)) => Some(Arc::new(build(package, command, content, &environment))),
            _ => None,
        };
        if let Some(build) = &build {
            hasher.add(build.digest.as_str());
        }
        // Pull Secrets are looked for even if this fails, so that all the missing data is fetched at once.
        let data = self.data(key, spec, Some(&environment), hasher);
        let archive = match &content.archive {
            Archive::Oci(package) => Archive::Oci(Arc::new(self.with_logins(package, key, &environment.key))),
            archive => archive.clone(),
        };
        let FunctionData { secrets, config_maps, variables } = data?;
        Ok(Code { environment, archive, entry_point: spec.entry_point.clone(), secrets, config_maps, variables, build })
    }

    /// Adds the logins of the package's pull Secrets, and then of the Environment's.
    ///
    /// They are not hashed, so a new password replaces no pod. A Secret that cannot be used is no fault either, as for
    /// a kubelet: the image may be public, and the pods that have it go on serving.
    fn with_logins(&mut self, package: &OciPackage, function: &Key, environment: &Key) -> OciPackage {
        let mut names = package.pull_secrets.clone();
        // A shared Environment's Secret would let every tenant pull all that its owner can.
        if environment.namespace == function.namespace
            && let Some(spec) = self.environment_spec(environment)
            && !names.contains(&spec.pull_secret)
        {
            names.push(spec.pull_secret.clone());
        }
        let mut package = package.clone();
        // An empty name is no valid key.
        for key in names.iter().flat_map(|name| Key::new(function.namespace.as_str(), name)) {
            let id = Kind::Secret.id(&key);
            match self.find_data(&id).map(|data| logins_in_pull_secret(&data.set.entries, &package.image)) {
                Some(Ok(logins)) => package.access.logins.extend(logins),
                Some(Err(problem)) => package.access.problems.push(format!("{id} {problem}")),
                None => package.access.problems.push(self.unavailable(&id).message),
            }
        }
        package
    }

    fn find_environment(&mut self, function: &Key, environment: &Key) -> Result<Arc<Environment>, ResolveError> {
        let id = Kind::Environment.id(environment);
        if self.store.is_cluster && environment.namespace != function.namespace {
            if !self.store.shared.contains(&environment.namespace) {
                return Err(ResolveError::broken(format!(
                    "{id} is in another namespace, which is not among --shared-namespaces"
                )));
            }
            if self.store.unlisted.contains(&environment.namespace) {
                return Err(self.not_read(&id));
            }
        }
        self.reads.push(id.clone());
        match self.store.faults.get(&id) {
            Some(fault) => Err(ResolveError { severity: None, message: format!("{id}: {}", fault.message) }),
            None => self.store.environments.get(environment).cloned().ok_or_else(|| ResolveError::missing(&id)),
        }
    }

    fn not_read(&mut self, id: &Id) -> ResolveError {
        self.is_incomplete = true;
        ResolveError::broken(format!("{id} has not been read"))
    }

    /// Explains why an object that is needed cannot be used.
    pub fn unavailable(&mut self, id: &Id) -> ResolveError {
        match self.store.objects.get(id) {
            Some((_, Object::Unfetched)) => self.not_read(id),
            Some((_, Object::Undecodable(cause))) => ResolveError::broken(format!("{id}: {cause}")),
            _ => ResolveError::missing(id),
        }
    }

    /// Finds a Package's archive, which on a cluster is that of the last build that succeeded.
    fn content(&mut self, id: &Id) -> Result<&'a Content, ResolveError> {
        let Some(Object::Package(package)) = self.find(id) else { return Err(self.unavailable(id)) };
        self.package = Some(package);
        self.content_of(id, package)
    }

    fn content_of(&mut self, id: &Id, package: &'a Package) -> Result<&'a Content, ResolveError> {
        match package {
            Package::Source(source, _) => self.content_of(id, source),
            Package::Ready(content) | Package::Building(Some(content)) | Package::Failed(Some(content)) => Ok(content),
            Package::Building(None) => Err(ResolveError::broken(format!("{id} has not been built yet"))),
            Package::Failed(None) => Err(ResolveError::broken(format!("{id} {FAILED_BUILD}"))),
            Package::Unusable(reason) => Err(ResolveError::broken(format!("{id} {reason}"))),
            Package::Upload(upload) => match self.find(upload) {
                Some(Object::Upload(content)) => Ok(content),
                Some(_) => Err(self.unavailable(upload)),
                None => Err(ResolveError::broken(format!("{id} names {upload}, which does not exist"))),
            },
        }
    }
}

fn build(package: &Key, command: &str, source: &Content, environment: &Environment) -> Build {
    let command = if command.trim().is_empty() { &environment.builder.command } else { command };
    let mut hasher = Hasher::default();
    hasher.add(package.to_string()).add(source.digest).add(command).add(format!("{:?}", Language::of(environment)));
    for (name, value) in &environment.builder.variables.0 {
        hasher.add(name).add(value);
    }
    Build { package: package.clone(), command: command.to_owned(), digest: hasher.finish().revision() }
}

/// Hashes the settings that change a pod. Their JSON has a fixed field order, so it is the same in every process.
fn add_workload(hasher: &mut Hasher, workload: &Workload) {
    let Workload { uid, namespace, container, pod_spec, resources, image_pull_secret, allows_external_network, .. } =
        workload;
    let shape = serde_json::json!([container, pod_spec, resources, image_pull_secret, allows_external_network]);
    hasher.add(uid.as_str()).add(namespace.as_str()).add(shape.to_string());
}

/// Keeps one tenant from reading another's code or secrets.
pub(super) fn in_own_namespace(function: &Key, kind: Kind, key: &Key) -> Result<Id, ResolveError> {
    let id = kind.id(key);
    if key.namespace == function.namespace {
        Ok(id)
    } else {
        Err(ResolveError::broken(format!("{id} is outside the function's namespace, {}", function.namespace)))
    }
}
