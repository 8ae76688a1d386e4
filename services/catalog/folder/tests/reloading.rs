use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::sync::mpsc;

use super::*;
use crate::catalog::{Archive, Function};

const TIMEOUT: Duration = Duration::from_secs(20);

/// The functions that a watched folder has sent, by `namespace/name`.
struct Watched {
    batches: mpsc::Receiver<Vec<Change>>,
    functions: HashMap<String, Arc<Function>>,
}

impl Watched {
    async fn start(project: &Project) -> Self {
        let mut watched = Self { batches: project.open().watch().unwrap(), functions: HashMap::new() };
        watched.receive().await;
        watched
    }

    async fn receive(&mut self) {
        for change in tokio::time::timeout(TIMEOUT, self.batches.recv()).await.expect("no reload came").unwrap() {
            match change {
                Change::Function(function) => {
                    let meta = &function.config.meta;
                    self.functions.insert(format!("{}/{}", meta.namespace(), meta.name()), function)
                }
                Change::FunctionRemoved(key) => self.functions.remove(&key.to_string()),
                _ => None,
            };
        }
    }

    async fn until(&mut self, name: &str, holds: impl Fn(&Function) -> bool) -> Arc<Function> {
        loop {
            match self.functions.get(name) {
                Some(function) if holds(function) => return function.clone(),
                _ => self.receive().await,
            }
        }
    }

    /// Makes the edit, and waits for `default/f` to run other code.
    async fn revised_by(&mut self, edit: impl FnOnce()) -> Arc<Function> {
        let before = self.functions["default/f"].config.revision.clone();
        edit();
        self.until("default/f", |function| function.code.is_ok() && function.config.revision != before).await
    }
}

/// Reloads by hand, for the tests that must see that something does not change.
fn reload(folder: &mut SpecFolder) -> Vec<Change> {
    folder.reload(&ChangedPaths::Everything);
    folder.store.take_changes()
}

#[track_caller]
fn only_function(changes: &[Change]) -> Arc<Function> {
    let mut functions = changes.iter().filter_map(|change| match change {
        Change::Function(function) => Some(function.clone()),
        _ => None,
    });
    functions.next().filter(|_| functions.next().is_none()).unwrap_or_else(|| panic!("{changes:?}"))
}

fn concurrency(function: &Function) -> u32 {
    function.config.limits.kind.pool_limits().concurrency.get()
}

/// Saves as editors do that never leave half a file.
fn replace(project: &Project, name: &str, content: &str) {
    project.write("unsaved", content);
    fs::rename(project.path("unsaved"), project.path(name)).unwrap();
}

#[tokio::test]
async fn an_empty_folder_sends_an_empty_first_batch() {
    let project = Project::new();
    fs::remove_file(project.path("specs/env.yaml")).unwrap();
    assert_eq!(project.open().watch().unwrap().recv().await, Some(Vec::new()));
}

#[tokio::test]
async fn saving_or_deleting_a_spec_reloads_it() {
    let project = Project::new();
    project.write("specs/f.yaml", inline_function("f", "concurrency: 1"));
    let mut watched = Watched::start(&project).await;

    let written = watched.revised_by(|| project.write("specs/f.yaml", inline_function("f", "concurrency: 2"))).await;
    assert_eq!((concurrency(&written), written.config.meta.generation().get()), (2, 2));
    let moved = watched.revised_by(|| replace(&project, "specs/f.yaml", &inline_function("f", "concurrency: 3"))).await;
    assert_eq!((concurrency(&moved), moved.config.meta.generation().get()), (3, 3));
    assert_eq!(moved.config.meta.uid(), written.config.meta.uid());

    fs::remove_file(project.path("specs/f.yaml")).unwrap();
    watched.receive().await;
    assert!(watched.functions.is_empty());
}

#[tokio::test]
async fn saving_or_adding_a_source_file_revises_its_function() {
    let project = Project::new();
    project.write("src/a.py", "one");
    project.write("src/lib/b.py", "one");
    project.write("specs/f.yaml", uploaded_function("f", "include: ['src/*']"));
    let mut watched = Watched::start(&project).await;
    let first = watched.functions["default/f"].clone();

    watched.revised_by(|| replace(&project, "src/a.py", "two")).await;
    watched.revised_by(|| replace(&project, "src/lib/b.py", "two")).await;
    let last = watched.revised_by(|| project.write("src/new/deep/c.py", "")).await;
    assert!(matches!(&last.code.as_ref().unwrap().archive, Archive::Tree(files) if files.len() == 3));
    assert_eq!(last.config.meta, first.config.meta);
}

#[tokio::test]
async fn a_write_through_a_link_is_seen() {
    let project = Project::new();
    project.write("common/a.py", "one");
    std::os::unix::fs::symlink("common/a.py", project.path("a.py")).unwrap();
    project.write("specs/f.yaml", uploaded_function("f", "include: [a.py]"));
    let mut watched = Watched::start(&project).await;
    let revised = watched.revised_by(|| project.write("common/a.py", "two")).await;
    assert_eq!(revised.code.as_ref().unwrap().archive, Archive::File(project.path("a.py")));
}

#[tokio::test]
async fn a_namespace_can_be_added_at_run_time() {
    let project = Project::new();
    let mut watched = Watched::start(&project).await;
    project.write("specs/shop/all.yaml", joined(&[environment("shop/python", ""), inline_function("shop/f", "")]));
    let function = watched.until("shop/f", |_| true).await;
    assert_eq!(function.code.as_ref().unwrap().environment.key.to_string(), "shop/python");
}

#[tokio::test]
async fn a_zip_is_picked_up_each_time_that_a_script_builds_it() {
    let project = Project::new();
    project.write("specs/f.yaml", uploaded_function("f", "include: [build/dist/app.zip]"));
    let mut watched = Watched::start(&project).await;
    for content in ["one", "two"] {
        let missing = watched.until("default/f", |function| function.code.is_err()).await;
        assert!(missing.fault().unwrap().ends_with("build/dist/app.zip does not exist"));
        let built = watched.revised_by(|| project.write("build/dist/app.zip", content)).await;
        assert_eq!(built.code.as_ref().unwrap().archive, Archive::File(project.path("build/dist/app.zip")));
        fs::remove_dir_all(project.path("build")).unwrap();
    }
}

#[tokio::test]
async fn a_spec_folder_that_is_written_afresh_is_still_watched() {
    let project = Project::new();
    let mut watched = Watched::start(&project).await;
    fs::remove_dir_all(project.path("specs")).unwrap();
    for limit in 1..=2 {
        project.write("specs/f.yaml", inline_function("f", &format!("concurrency: {limit}")));
        assert!(watched.until("default/f", |function| concurrency(function) == limit).await.code.is_ok());
    }
}

#[test]
fn a_broken_file_keeps_serving_its_last_good_version() {
    for (spec, problem) in [("concurrency: ]", "invalid YAML"), ("concurrency: x", "Function default/f: spec.conc")] {
        let project = Project::new();
        project.write("specs/f.yaml", inline_function("f", "concurrency: 1"));
        let mut folder = project.open();
        reload(&mut folder);

        replace(&project, "specs/f.yaml", &joined(&[literal_package("renamed", "Yg=="), function("f", spec)]));
        assert_eq!(reload(&mut folder), []);
        let problems = project.lines(&folder.problems());
        let expected = format!("Error specs/f.yaml:9: {problem}");
        assert!(matches!(&problems[..], [only] if only.starts_with(&expected)), "{problems:?}");

        replace(&project, "specs/f.yaml", &inline_function("f", "concurrency: 2"));
        assert_eq!(concurrency(&only_function(&reload(&mut folder))), 2);
        assert_eq!(folder.problems(), []);
    }
}

#[test]
fn a_bad_template_harms_only_its_trigger() {
    let project = Project::new();
    let file = |path, spec| joined(&[trigger("f", path), inline_function("f", spec)]);
    project.write("specs/f.yaml", file("/{id}", "concurrency: 1"));
    let mut folder = project.open();
    reload(&mut folder);

    replace(&project, "specs/f.yaml", &file("/{id", "concurrency: 2"));
    let changes = reload(&mut folder);
    assert_eq!((changes.len(), concurrency(&only_function(&changes))), (1, 2));
    assert_eq!(
        project.lines(&folder.problems()),
        ["Error specs/f.yaml:4: HTTPTrigger default/f: spec.relativeurl is no valid path: its braces are unbalanced"]
    );
    let fresh = project.check();
    assert_eq!((fresh.functions.len(), fresh.triggers), (1, 0));
}

#[test]
fn a_label_changes_only_the_resource_version() {
    let project = Project::new();
    project.write("specs/f.yaml", inline_function("f", ""));
    let mut folder = project.open();
    let before = only_function(&reload(&mut folder));

    replace(&project, "specs/f.yaml", &inline_function("f", "").replace("metadata: {", "metadata: {labels: {a: b}, "));
    let after = only_function(&reload(&mut folder));
    let old = &before.config.meta;
    let new = &after.config.meta;
    assert_ne!(new.resource_version(), old.resource_version());
    assert_eq!((new.uid(), new.generation()), (old.uid(), old.generation()));
    assert_eq!((&after.config.revision, &after.code), (&before.config.revision, &before.code));
}

#[test]
fn comments_key_order_and_file_names_change_nothing() {
    let project = Project::new();
    project.write("specs/f.yaml", inline_function("f", "concurrency: 1, retainPods: 1"));
    let mut folder = project.open();
    reload(&mut folder);
    fs::remove_file(project.path("specs/f.yaml")).unwrap();
    project.write("specs/g.yaml", format!("# moved\n{}", inline_function("f", "retainPods: 1, concurrency: 1")));
    assert_eq!(reload(&mut folder), []);
}

#[test]
fn a_function_that_comes_back_changed_has_a_later_generation() {
    let project = Project::new();
    project.write("specs/f.yaml", inline_function("f", ""));
    let mut folder = project.open();
    reload(&mut folder);
    replace(&project, "specs/f.yaml", "");
    assert_eq!(reload(&mut folder), [Change::FunctionRemoved(crate::testing::key("f"))]);
    replace(&project, "specs/f.yaml", &inline_function("f", "concurrency: 2"));
    assert_eq!(only_function(&reload(&mut folder)).config.meta.generation().get(), 2);
}
