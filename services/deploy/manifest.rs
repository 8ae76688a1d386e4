//! The objects that a project declares, as they are to be written to a cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tracing::warn;

use super::{
    fields::{self, set, text},
    kind::{Id, Kind},
};
use crate::catalog::SpecDocument;

const NAME_ANNOTATION: &str = "fission-name";
const UID_ANNOTATION: &str = "fission-uid";
/// Kubernetes' own convention for an object that tools read, but never apply.
const LOCAL_ANNOTATION: &str = "config.kubernetes.io/local-config";
const ALIAS_LABEL: &str = "fission.io/function-name";
/// The namespace that `tapline run` and `tapline check` give to an object without one.
const LOCAL_NAMESPACE: &str = "default";

/// The project's `DeploymentConfig`.
pub(super) struct Owner {
    pub name: String,
    /// Never empty.
    uid: String,
}

impl Owner {
    pub fn owns(&self, object: &Value) -> bool {
        object["metadata"]["annotations"][UID_ANNOTATION] == self.uid.as_str()
    }

    /// Says whose an object is, for a message.
    pub fn describe(object: &Value) -> String {
        let annotations = &object["metadata"]["annotations"];
        match text(&annotations[UID_ANNOTATION]) {
            "" => "belongs to no project".to_owned(),
            uid => format!("belongs to the project {:?} with the uid {uid:?}", text(&annotations[NAME_ANNOTATION])),
        }
    }
}

pub(super) struct Manifest {
    pub id: Id,
    /// The object's namespace in `tapline check`'s report.
    pub local_namespace: String,
    /// As `file:line`.
    pub place: String,
    pub object: Value,
}

pub(super) struct Manifests {
    pub owner: Owner,
    pub objects: BTreeMap<Id, Manifest>,
    /// The objects that are declared for local runs only.
    pub local: BTreeSet<Id>,
}

impl Manifests {
    /// `namespace` is for the objects that name none.
    pub fn read(documents: &[SpecDocument], namespace: &str) -> anyhow::Result<Self> {
        let documents: Vec<_> =
            documents.iter().map(|it| (it.place.as_str(), fields::normalize(&it.typed, &it.verbatim))).collect();
        let owner = find_owner(&documents)?;
        let mut objects = BTreeMap::<Id, Manifest>::new();
        let mut local = BTreeSet::new();
        for (place, document) in documents {
            let kind_name = text(&document["kind"]);
            let Some(kind) = Kind::named(kind_name) else {
                let is_for_tools = |name: &&str| name.eq_ignore_ascii_case(kind_name);
                if !["", "DeploymentConfig", "ArchiveUploadSpec"].iter().any(is_for_tools) {
                    warn!("{place}: the kind {kind_name:?} is not deployed; apply it with kubectl");
                }
                continue;
            };
            let manifest = Manifest::new(kind, place, &document, namespace, &owner)?;
            if document["metadata"]["annotations"][LOCAL_ANNOTATION] == "true" {
                local.insert(manifest.id);
                continue;
            }
            if let Some(first) = objects.get(&manifest.id) {
                bail!("{place}: {} is declared twice; the other is at {}", first.id, first.place);
            }
            objects.insert(manifest.id.clone(), manifest);
        }
        Ok(Self { owner, objects, local })
    }
}

fn find_owner(documents: &[(&str, Value)]) -> anyhow::Result<Owner> {
    let mut configs = documents.iter().filter(|(_, it)| text(&it["kind"]).eq_ignore_ascii_case("DeploymentConfig"));
    let (place, config) = configs.next().context(
        "the specs have no DeploymentConfig, whose uid marks the project's objects in a cluster; \
         `tapline init` adds one",
    )?;
    let uid = text(&config["uid"]);
    ensure!(!uid.trim().is_empty(), "{place}: the DeploymentConfig needs a uid that no other project has");
    if let Some((other, _)) = configs.find(|(_, other)| other["uid"] != uid) {
        bail!("{other}: this DeploymentConfig has another uid than the one at {place}; deploy one project at a time");
    }
    Ok(Owner { name: text(&config["name"]).to_owned(), uid: uid.to_owned() })
}

impl Manifest {
    fn new(kind: Kind, place: &str, document: &Value, namespace: &str, owner: &Owner) -> anyhow::Result<Self> {
        let metadata = &document["metadata"];
        let written = Some(text(&metadata["namespace"])).filter(|written| !written.is_empty());
        let id = Id::new(kind, written.unwrap_or(namespace), text(&metadata["name"]));
        // Both become parts of a URL.
        let is_name = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
        };
        ensure!(
            is_name(&id.namespace) && is_name(&id.name),
            "{place}: {}: metadata.name and metadata.namespace may have only letters, digits, '-' and '.'",
            kind.name()
        );
        let mut object = json!({
            "apiVersion": kind.api_version(),
            "kind": kind.name(),
            "metadata": {"namespace": id.namespace, "name": id.name},
        });
        for map in ["labels", "annotations"].into_iter().filter(|map| metadata[map].is_object()) {
            object["metadata"][map] = metadata[map].clone();
        }
        for list in ["finalizers", "ownerReferences"].into_iter().filter(|list| metadata[list][0] != Value::Null) {
            warn!("{place}: {id}: metadata.{list} is not deployed");
        }
        set(&mut object, &["metadata", "annotations", NAME_ANNOTATION], owner.name.as_str());
        set(&mut object, &["metadata", "annotations", UID_ANNOTATION], owner.uid.as_str());
        let parts = if kind.is_core() { &["type", "data", "binaryData", "immutable"][..] } else { &["spec"] };
        for part in parts.iter().filter(|part| !document[part].is_null()) {
            object[part] = document[part].clone();
        }
        if kind == Kind::Secret {
            for (key, value) in document["stringData"].as_object().into_iter().flatten() {
                set(&mut object, &["data", key], BASE64_STANDARD.encode(text(value)));
            }
        } else if kind == Kind::FunctionAlias {
            set(&mut object, &["metadata", "labels", ALIAS_LABEL], text(&document["spec"]["functionName"]));
        }
        if let Some(spec) = object.get_mut("spec") {
            fields::add_empty_fields(kind, spec);
            set_namespaces(kind, spec, written.is_none().then_some(namespace));
        }
        let local_namespace = written.unwrap_or(LOCAL_NAMESPACE).to_owned();
        Ok(Self { id, local_namespace, place: place.to_owned(), object })
    }

    pub fn spec(&self) -> &Value {
        &self.object["spec"]
    }

    /// The object that a reference in this one names, if it names any.
    pub fn follow(&self, kind: Kind, reference: &Value) -> Option<Id> {
        let namespace = Some(text(&reference["namespace"])).filter(|namespace| !namespace.is_empty());
        let name = Some(text(&reference["name"])).filter(|name| !name.is_empty())?;
        Some(Id::new(kind, namespace.unwrap_or(&self.id.namespace), name))
    }

    pub fn environment(&self) -> Option<Id> {
        self.follow(Kind::Environment, &self.spec()["environment"]).filter(|_| !self.is_container())
    }

    /// A Function's Package.
    pub fn package(&self) -> Option<Id> {
        self.follow(Kind::Package, &self.spec()["package"]["packageref"]).filter(|_| !self.is_container())
    }

    /// All the objects that a Function is loaded with.
    pub fn dependencies(&self) -> Vec<Id> {
        let listed = |kind, field: &str| {
            let references = self.spec()[field].as_array().into_iter().flatten();
            references.filter_map(move |reference| self.follow(kind, reference))
        };
        let data = listed(Kind::Secret, "secrets").chain(listed(Kind::ConfigMap, "configmaps"));
        let of_variables = self.variable_sources().into_iter().map(|(id, _)| id);
        self.environment().into_iter().chain(self.package()).chain(data).chain(of_variables).collect()
    }

    /// Those of a Function's dependencies without which it cannot load.
    pub fn required_dependencies(&self) -> Vec<Id> {
        let mut required = self.dependencies();
        // An object is listed once for each reference, so it stays if another one to it is not optional.
        for (id, _) in self.variable_sources().into_iter().filter(|(_, is_optional)| *is_optional) {
            if let Some(index) = required.iter().position(|other| *other == id) {
                required.remove(index);
            }
        }
        required
    }

    /// The Secrets and ConfigMaps in a Function's `env` and `envFrom`, each with whether it is optional.
    fn variable_sources(&self) -> Vec<(Id, bool)> {
        let mut sources = Vec::new();
        for (list, pointer, kind) in [
            ("env", "/valueFrom/secretKeyRef", Kind::Secret),
            ("env", "/valueFrom/configMapKeyRef", Kind::ConfigMap),
            ("envFrom", "/secretRef", Kind::Secret),
            ("envFrom", "/configMapRef", Kind::ConfigMap),
        ] {
            let items = self.spec()[list].as_array().into_iter().flatten();
            let references = items.filter_map(|item| item.pointer(pointer));
            sources.extend(references.filter_map(|it| Some((self.follow(kind, it)?, it["optional"] == true))));
        }
        sources
    }

    fn is_container(&self) -> bool {
        self.spec()["InvokeStrategy"]["ExecutionStrategy"]["ExecutorType"] == "container"
    }

    /// For the start of a message.
    pub fn subject(&self) -> String {
        format!("{}: {}", self.place, self.id)
    }
}

/// Gives each reference a `namespace`, which the CRDs require. `given` is the namespace that an object without one
/// is deployed to. Its references follow it there, unless they name a namespace that was not its own locally either.
fn set_namespaces(kind: Kind, spec: &mut Value, given: Option<&str>) {
    let pointers: &[&str] = match kind {
        Kind::Function => &["/environment", "/package/packageref", "/secrets", "/configmaps"],
        Kind::Package => &["/environment"],
        _ => &[],
    };
    for pointer in pointers {
        let references = match spec.pointer_mut(pointer) {
            Some(Value::Array(items)) => items.as_mut_slice(),
            Some(reference) => std::slice::from_mut(reference),
            None => continue,
        };
        for reference in references {
            let written = text(&reference["namespace"]);
            let namespace = given.filter(|_| ["", LOCAL_NAMESPACE].contains(&written)).unwrap_or(written).to_owned();
            set(reference, &["namespace"], namespace);
        }
    }
}
