//! Turns the documents of one spec file into declarations of objects, and problems.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Display,
    path::Path,
    sync::Arc,
};

use serde_json::Value;

use super::{
    locate::Layout,
    watch_set::Stat,
    yaml::{self, RawDocument, Unreadable},
};
use crate::catalog::{
    Problem, Severity,
    digest::Digest,
    objects::{Field, FieldError, Id, Kind, Object, Package, Parsed, check_route_config, other_features, unsupported},
    snapshot::Written,
};

const MAX_DOCUMENTS: usize = 50_000;
const CLUSTER_KINDS: [&str; 3] = ["KubernetesWatchTrigger", "MessageQueueTrigger", "CanaryConfig"];

pub(super) type Declarations = BTreeMap<Id, Arc<Declaration>>;

/// One object, as one document declares it.
pub(super) struct Declaration {
    pub id: Id,
    pub file: Arc<Path>,
    pub line: usize,
    pub object: Object,
    /// The upload that a Package names as its `source`.
    pub source: Option<Id>,
    /// The digest of the whole document. `spec_digest` covers only its `spec`.
    pub digest: Digest,
    pub spec_digest: Digest,
    pub written: Written,
}

impl Declaration {
    fn parse(id: &Id, document: &Value, file: &Arc<Path>, line: usize) -> Parsed<Self> {
        let object = Object::parse(id, document)?;
        let digest = Digest::of(document.to_string());
        let spec_digest = Digest::of(Field::root(document).get("spec")?.value().to_string());
        let source = Package::source_upload(document).filter(|_| id.kind == Kind::Package);
        let written = Written::of(id.kind, document);
        Ok(Self { id: id.clone(), file: file.clone(), line, object, source, digest, spec_digest, written })
    }

    /// A Function's Environment, or the upload that a Package runs from.
    pub fn dependency(&self) -> Option<Id> {
        match &self.object {
            Object::Function(function) if !function.is_container => {
                function.environment.as_ref().map(|key| Kind::Environment.id(key))
            }
            Object::Package(package) => package.upload().cloned(),
            _ => None,
        }
    }

    pub fn problem(&self, severity: Severity, message: impl Display) -> Problem {
        Problem::new(severity, &*self.file, Some(self.line), format_args!("{}: {message}", self.id))
    }
}

#[derive(Default)]
pub(super) struct SpecFile {
    pub stat: Stat,
    pub declarations: Vec<Arc<Declaration>>,
    pub problems: Vec<Problem>,
    /// Whether the file has an error. An invalid trigger does not count, since no other object depends on it.
    pub is_broken: bool,
    pub has_deployment_config: bool,
    invalid_triggers: HashSet<Id>,
}

impl SpecFile {
    /// A file with an error keeps all of its earlier declarations, and only gains the new ones that can be read.
    /// An invalid trigger keeps only its own earlier version, and the rest of its file is updated.
    pub fn read(layout: &Layout, path: &Path, stat: Stat, before: Option<Self>) -> Self {
        let mut file = Self { stat, ..Self::default() };
        let shown: Arc<Path> = layout.as_typed(path).into();
        if let Err(error) = file.add_documents(path, &shown) {
            file.add_problem(Problem::new(Severity::Error, &*shown, error.line, error.reason));
        }
        let mut kept = before.unwrap_or_default().declarations;
        kept.retain(|declaration| file.is_broken || file.invalid_triggers.contains(&declaration.id));
        let kept_ids: HashSet<_> = kept.iter().map(|declaration| declaration.id.clone()).collect();
        file.declarations.retain(|declaration| !kept_ids.contains(&declaration.id));
        file.declarations.splice(..0, kept);
        file
    }

    /// Holds documents that were not read from YAML. `shown` is the file that messages about them name.
    pub fn of_documents(documents: &[Value], shown: &Arc<Path>) -> Self {
        let mut file = Self::default();
        for document in documents {
            let Some(kind) = document["kind"].as_str().and_then(Kind::named) else { continue };
            match Id::read(kind, document).and_then(|id| Declaration::parse(&id, document, shown, 1)) {
                Ok(declaration) => file.declarations.push(Arc::new(declaration)),
                Err(error) => file.add_problem(Problem::new(Severity::Error, &**shown, None, error)),
            }
        }
        file
    }

    /// `shown` is the file's name in messages.
    fn add_documents(&mut self, path: &Path, shown: &Arc<Path>) -> Result<(), Unreadable> {
        let text = yaml::read_text(path)?;
        let documents = yaml::split(&text);
        if documents.len() > MAX_DOCUMENTS {
            return Err(Unreadable::whole(format!("holds more than {MAX_DOCUMENTS} documents")));
        }
        for raw in documents {
            match raw.parse() {
                Ok(document) => self.add(&document, &raw, shown),
                Err(error) => self.add_problem(Problem::new(Severity::Error, &**shown, error.line, error.reason)),
            }
        }
        Ok(())
    }

    fn add(&mut self, document: &Value, raw: &RawDocument, file: &Arc<Path>) {
        let root = Field::root(document);
        let kind_name = root.get("kind").and_then(|kind| kind.text()).unwrap_or_default();
        let is_deployment_config = kind_name.eq_ignore_ascii_case("DeploymentConfig");
        self.has_deployment_config |= is_deployment_config;
        if !root.is_set() || is_deployment_config {
            return;
        }
        let Some(kind) = Kind::named(&kind_name) else {
            let (severity, message) = skipped(&root, &kind_name);
            return self.add_problem(Problem::new(severity, &**file, Some(raw.line), message));
        };
        let invalid = |subject: &dyn Display, error: FieldError| {
            let line = raw.line_of(&error.field);
            Problem::new(Severity::Error, &**file, Some(line), format_args!("{subject}: {error}"))
        };
        let id = match Id::read(kind, document) {
            Ok(id) => id,
            Err(error) => return self.add_problem(invalid(&kind.name(), error)),
        };
        let ignored = unsupported(kind, document);
        if !ignored.is_empty() {
            let message = format!("{id}: {}", ignored.join("; "));
            self.add_problem(Problem::new(Severity::Warning, &**file, Some(raw.line), message));
        }
        match Declaration::parse(&id, document, file, raw.line) {
            Ok(declaration) => {
                // The trigger is served all the same, as it is in a cluster.
                if let Object::Trigger(trigger) = &declaration.object {
                    self.problems.extend(check_route_config(document, trigger).err().map(|error| invalid(&id, error)));
                }
                self.declarations.push(Arc::new(declaration));
            }
            Err(error) if matches!(kind, Kind::Trigger | Kind::TimeTrigger) => {
                self.invalid_triggers.insert(id.clone());
                self.problems.push(invalid(&id, error));
            }
            Err(error) => self.add_problem(invalid(&id, error)),
        }
    }

    fn add_problem(&mut self, problem: Problem) {
        self.is_broken |= problem.severity == Severity::Error;
        self.problems.push(problem);
    }
}

/// Explains why a document is skipped whose kind is missing or cannot run locally.
fn skipped(root: &Field, kind: &str) -> (Severity, String) {
    let has = |name| root.get(name).is_ok_and(|field| field.is_set());
    if kind.is_empty() {
        return if ["apiVersion", "metadata", "spec"].into_iter().any(has) {
            (Severity::Error, "the document has no kind".to_owned())
        } else {
            (Severity::Warning, "skipped: the document is no Kubernetes object".to_owned())
        };
    }
    let key = root.get("metadata").and_then(|metadata| metadata.key("default"));
    let subject = key.map_or_else(|_| kind.to_owned(), |key| format!("{kind} {key}"));
    let api_version = root.get("apiVersion").and_then(|field| field.text()).unwrap_or_default();
    let is_among = |kinds: &[&str]| kinds.iter().any(|known| known.eq_ignore_ascii_case(kind));
    let features = other_features(kind, root.value());
    if api_version.starts_with("fission.io/") && !features.is_empty() {
        (Severity::Warning, format!("{subject}: skipped: {}", features.join("; ")))
    } else if api_version.starts_with("fission.io/") && is_among(&["FissionTenant"]) {
        let name = root.get("metadata.name").and_then(|name| name.text()).unwrap_or_default();
        (Severity::Warning, format!("{kind} {name}: skipped: every namespace of a spec folder is served"))
    } else if api_version.starts_with("fission.io/") && !is_among(&CLUSTER_KINDS) {
        (Severity::Error, format!("{subject}: Fission has no such kind"))
    } else {
        (Severity::Warning, format!("{subject}: skipped: this kind needs a cluster"))
    }
}
