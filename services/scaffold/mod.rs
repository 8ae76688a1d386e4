//! Makes a project, and adds functions to it. What it writes is an ordinary `fission spec` folder.

mod draft;
mod templates;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use self::draft::Draft;
pub(crate) use self::templates::Template;
use crate::catalog::{DEPLOYMENT_CONFIG, Inventory, SPECS, label_from};

/// A function to add. The name is a DNS label, and the route a valid path.
pub(crate) struct NewFunction {
    pub name: String,
    pub template: Template,
    pub route: String,
    pub methods: Vec<String>,
}

/// Makes `dir` a project. Returns the files that it wrote.
pub(crate) fn init(dir: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let project = Inventory::read(dir)?;
    if let Some(file) = &project.deployment_config {
        bail!("this is a project already: it has {}", file.display());
    }
    let mut draft = Draft::default();
    add_deployment_config(&mut draft, &project)?;
    draft.write()
}

/// Adds the function to the project in `dir`, with whatever else the project lacks. Returns the files that it wrote.
pub(crate) fn add_function(dir: &Path, function: &NewFunction) -> anyhow::Result<Vec<PathBuf>> {
    let NewFunction { name, template, route, methods } = function;
    let project = Inventory::read(dir)?;
    ensure!(project.project.join(name) != project.specs, "{name} is the name of the spec folder; choose another");
    if let Some(declared) = project.function_part_named(name) {
        bail!("{declared} has that name already");
    }
    if let Some(declared) = project.trigger_for(route, methods) {
        bail!("{declared} has that route already; choose another with --route or --method");
    }

    let mut draft = Draft::default();
    if project.deployment_config.is_none() {
        refuse_inside_project(&project)?;
        add_deployment_config(&mut draft, &project)?;
    }
    for (file, text) in template.code(name) {
        draft.add(project.project.join(name).join(file), text);
    }
    let environment = project.environment_for(template.language()).unwrap_or_else(|| {
        let environment = project.unused_environment_name(template.name());
        draft.add(project.specs.join(format!("env-{environment}.yaml")), template.environment(&environment));
        environment
    });
    // This comes last, so that a running `tapline run` finds all that it refers to.
    draft.add(project.specs.join(format!("{name}.yaml")), templates::function_specs(function, &environment));
    draft.write()
}

/// Someone who is in a function's folder does not want a second project there.
fn refuse_inside_project(project: &Inventory) -> anyhow::Result<()> {
    let is_project = |folder: &&Path| folder.join(SPECS).join(DEPLOYMENT_CONFIG).is_file();
    if let Some(outer) = project.project.ancestors().skip(1).find(is_project).filter(|_| !project.specs.exists()) {
        bail!(
            "this folder is inside the project {}: go there, or run `tapline init` to begin another",
            outer.display()
        );
    }
    Ok(())
}

fn add_deployment_config(draft: &mut Draft, project: &Inventory) -> anyhow::Result<()> {
    let name = label_from(&project.project.file_name().unwrap_or_default().to_string_lossy());
    let random = ring::rand::generate(&ring::rand::SystemRandom::new()).ok();
    let uid = uuid::Builder::from_random_bytes(random.context("the system gives no random numbers")?.expose());
    let text = templates::deployment_config(name.as_deref().unwrap_or("project"), uid.into_uuid());
    draft.add(project.specs.join(DEPLOYMENT_CONFIG), text);
    Ok(())
}
