//! What a project already declares, for the commands that add to it.

use std::path::{Path, PathBuf};

use super::{documents::Declaration, files::SpecFiles, locate::Layout, watch_set::ChangedPaths};
use crate::{
    catalog::{
        Language,
        objects::{DEFAULT_NAMESPACE, Kind, Object},
    },
    contract::TriggerPath,
};

pub(crate) struct Inventory {
    /// These two are absolute, and need not exist.
    pub project: PathBuf,
    pub specs: PathBuf,
    /// The file that holds the DeploymentConfig.
    pub deployment_config: Option<PathBuf>,
    files: SpecFiles,
}

impl Inventory {
    /// A folder that does not exist, or has no specs, is a project that declares nothing.
    pub fn read(dir: &Path) -> anyhow::Result<Self> {
        let layout = Layout::find_or_plan(dir)?;
        let mut files = SpecFiles::default();
        files.rescan(&layout, &ChangedPaths::Everything);
        let deployment_config = files.files.iter().find(|(_, file)| file.has_deployment_config);
        let deployment_config = deployment_config.map(|(path, _)| layout.as_typed(path));
        Ok(Self { project: layout.project, specs: layout.specs, deployment_config, files })
    }

    /// Describes a Function, Package, HTTPTrigger or ArchiveUploadSpec of this name.
    pub fn function_part_named(&self, name: &str) -> Option<String> {
        let kinds = [Kind::Function, Kind::Package, Kind::Trigger, Kind::Upload];
        kinds.into_iter().find_map(|kind| self.named(kind, name)).map(describe)
    }

    /// Describes a trigger, of any namespace, that has this path on every host and one of these methods.
    pub fn trigger_for(&self, route: &str, methods: &[String]) -> Option<String> {
        let has_route = |declaration: &&Declaration| {
            let Object::Trigger(trigger) = &declaration.object else { return false };
            trigger.host.is_empty()
                && matches!(&trigger.path, TriggerPath::Whole(path) if path == route)
                && trigger.methods.iter().any(|own| methods.iter().any(|method| method == own.as_str()))
        };
        self.declarations().find(has_route).map(describe)
    }

    /// The name of an Environment that can run a folder of code in this language, which version 1 cannot.
    pub fn environment_for(&self, language: Language) -> Option<String> {
        let fitting = self.in_default_namespace(Kind::Environment).filter_map(|declaration| {
            let Object::Environment(spec) = &declaration.object else { return None };
            let name = declaration.id.key.name.as_str();
            let fits = spec.version > 1 && spec.host.or_else(|| Language::guess(&spec.image, name)) == Some(language);
            fits.then_some((spec.build_command.is_empty(), name))
        });
        // One with a builder comes first, since Fission needs it to build the function.
        fitting.min().map(|(_, name)| name.to_owned())
    }

    pub fn unused_environment_name(&self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        let mut number = 1;
        while self.named(Kind::Environment, &name).is_some() {
            number += 1;
            name = format!("{wanted}-{number}");
        }
        name
    }

    fn named(&self, kind: Kind, name: &str) -> Option<&Declaration> {
        self.in_default_namespace(kind).find(|declaration| declaration.id.key.name.as_str() == name)
    }

    fn in_default_namespace(&self, kind: Kind) -> impl Iterator<Item = &Declaration> {
        self.declarations().filter(move |it| it.id.kind == kind && it.id.key.namespace.as_str() == DEFAULT_NAMESPACE)
    }

    fn declarations(&self) -> impl Iterator<Item = &Declaration> {
        self.files.files.values().flat_map(|file| &file.declarations).map(|declaration| &**declaration)
    }
}

fn describe(declaration: &Declaration) -> String {
    format!("{} at {}:{}", declaration.id, declaration.file.display(), declaration.line)
}
