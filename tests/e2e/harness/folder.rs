//! A `fission spec` folder that a test edits.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Function, Trigger};

pub struct SpecFolder {
    root: TempDir,
}

impl SpecFolder {
    pub fn new() -> Self {
        let folder = Self { root: tempfile::tempdir().unwrap() };
        fs::create_dir_all(folder.specs()).unwrap();
        let config = json!({"apiVersion": "fission.io/v1", "kind": "DeploymentConfig", "name": "test", "uid": "test"});
        folder.write_objects("fission-deployment-config", &[config]);
        folder
    }

    /// The folder above `specs/`, where source files go.
    pub fn project(&self) -> PathBuf {
        self.root.path().join("project")
    }

    pub fn specs(&self) -> PathBuf {
        self.project().join("specs")
    }

    /// Adds or replaces the function, and returns its internal route.
    pub fn apply(&self, function: &Function) -> String {
        let environment = function.environment_object();
        let name = environment["metadata"]["name"].as_str().unwrap();
        self.write_objects(&format!("env-{}-{name}", function.namespace), std::slice::from_ref(&environment));
        self.write_objects(&Self::stem(function), &[function.package_object(), function.function_object()]);
        function.path()
    }

    pub fn delete(&self, function: &Function) {
        fs::remove_file(self.specs().join(format!("{}.yaml", Self::stem(function)))).unwrap();
    }

    /// Replaces all triggers. Their names are in the order given.
    pub fn route(&self, triggers: &[Trigger]) {
        let objects = triggers.iter().enumerate().map(|(index, trigger)| trigger.object(&format!("route-{index:03}")));
        self.write_objects("routes", &objects.collect::<Vec<_>>());
    }

    pub fn write_objects(&self, stem: &str, objects: &[Value]) {
        let documents: Vec<_> = objects.iter().map(|object| format!("{object:#}\n")).collect();
        self.write(&format!("specs/{stem}.yaml"), &documents.join("---\n"));
    }

    /// Writes a file of the project in one step, so that it is never read half written.
    pub fn write(&self, path: &str, text: &str) {
        let draft = self.root.path().join("draft");
        fs::write(&draft, text).unwrap();
        fs::rename(draft, self.project().join(path)).unwrap();
    }

    fn stem(function: &Function) -> String {
        format!("function-{}-{}", function.namespace, function.name)
    }
}
