//! What one spec file declares.

use std::{path::Path, sync::Arc};

use serde_json::Value;

use super::{upload::UploadSpec, yaml};
use crate::catalog::{
    Problem, Severity,
    digest::Digest,
    objects::{Field, FieldError, Id, Kind, Object},
};

const MAX_DOCUMENTS: usize = 50_000;
const CLUSTER_KINDS: [&str; 4] = ["TimeTrigger", "KubernetesWatchTrigger", "MessageQueueTrigger", "CanaryConfig"];

pub(super) struct Declaration {
    pub id: Id,
    pub file: Arc<Path>,
    pub line: usize,
    pub body: Body,
    /// Of the whole document, and of its `spec` alone.
    pub digest: Digest,
    pub spec_digest: Digest,
}

pub(super) enum Body {
    Object(Object),
    Upload(UploadSpec),
}

impl Declaration {
    pub fn object(&self) -> Option<&Object> {
        match &self.body {
            Body::Object(object) => Some(object),
            Body::Upload(_) => None,
        }
    }

    pub fn problem(&self, severity: Severity, message: impl std::fmt::Display) -> Problem {
        Problem::new(severity, &*self.file, Some(self.line), format_args!("{}: {message}", self.id))
    }
}

#[derive(Default)]
pub(super) struct Contents {
    pub declarations: Vec<Arc<Declaration>>,
    pub problems: Vec<Problem>,
}

impl Contents {
    /// `shown` is the file's name in messages.
    pub fn read(path: &Path, shown: Arc<Path>) -> Self {
        let mut contents = Self::default();
        let broken = |error: yaml::Unreadable| Problem::new(Severity::Error, &*shown, error.line, error.reason);
        let text = match yaml::read_text(path) {
            Ok(text) => text,
            Err(error) => return Self { problems: vec![broken(error)], ..contents },
        };
        let pieces = yaml::split(&text);
        if pieces.len() > MAX_DOCUMENTS {
            let reason = format!("holds more than {MAX_DOCUMENTS} documents");
            return Self { problems: vec![Problem::new(Severity::Error, &*shown, None, reason)], ..contents };
        }
        for piece in pieces {
            let declared = piece.parse().map_err(broken).and_then(|document| {
                declare(&document, &shown, piece.line)
                    .map_err(|(severity, message)| Problem::new(severity, &*shown, Some(piece.line), message))
            });
            match declared {
                Ok(declaration) => contents.declarations.extend(declaration.map(Arc::new)),
                Err(problem) => contents.problems.push(problem),
            }
        }
        contents
    }

    pub fn is_broken(&self) -> bool {
        self.problems.iter().any(|problem| problem.severity == Severity::Error)
    }
}

fn declare(document: &Value, file: &Arc<Path>, line: usize) -> Result<Option<Declaration>, (Severity, String)> {
    let root = Field::root(document);
    let kind_name = root.get("kind").and_then(|kind| kind.text()).unwrap_or_default();
    if !root.is_set() || kind_name.eq_ignore_ascii_case("DeploymentConfig") {
        return Ok(None);
    }
    let kind = Kind::named(&kind_name).ok_or_else(|| skipped(&root, &kind_name))?;
    let id = Id::read(kind, document).map_err(|error| (Severity::Error, format!("{}: {error}", kind.name())))?;
    let invalid = |error: FieldError| (Severity::Error, format!("{id}: {error}"));
    let body = match kind {
        Kind::Upload => Body::Upload(UploadSpec::parse(&root).map_err(invalid)?),
        _ => Body::Object(Object::parse(&id, document).map_err(invalid)?),
    };
    let spec_digest = Digest::of(root.get("spec").map_err(invalid)?.value().to_string());
    Ok(Some(Declaration { id, file: file.clone(), line, body, digest: Digest::of(document.to_string()), spec_digest }))
}

/// Why a document of no kind that runs here is passed over.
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
    if api_version.starts_with("fission.io/") && !CLUSTER_KINDS.iter().any(|known| known.eq_ignore_ascii_case(kind)) {
        (Severity::Error, format!("{subject}: Fission has no such kind"))
    } else {
        (Severity::Warning, format!("{subject}: skipped: this kind needs a cluster"))
    }
}
