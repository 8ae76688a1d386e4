//! `tapline new`: adds a function to a project.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;

use super::{flags::Expected, init::report, pods::dns_label};
use crate::{
    catalog::{MAX_PATH_BYTES, METHODS},
    contract,
    scaffold::{self, NewFunction, Template},
};

/// Fission refuses a trigger for these paths.
const RESERVED_PATHS: [&str; 5] = ["/", "/router-healthz", "/readyz", "/_version", "/auth/login"];
const RESERVED_PREFIX: &str = "/fission-function/";

#[derive(Args)]
pub(super) struct New {
    /// The name of the function, and of the folder for its code
    #[arg(value_parser = dns_label)]
    name: String,
    /// What the function is written in
    #[arg(long, env = "TAPLINE_LANGUAGE", value_name = "LANGUAGE", ignore_case = true)]
    language: Template,
    /// The path at which it is served, such as /orders/{id} [default: /NAME]
    #[arg(long, env = "TAPLINE_ROUTE", value_name = "PATH")]
    route: Option<String>,
    /// The HTTP methods that it takes, such as GET,POST
    #[arg(long, env = "TAPLINE_METHOD", value_name = "METHODS", default_value = "GET")]
    #[arg(value_delimiter = ',', value_parser = method)]
    method: Vec<String>,
    /// The project, which is made if there is none
    #[arg(long, env = "TAPLINE_DIR", value_name = "DIR", default_value = ".")]
    dir: PathBuf,
}

impl New {
    pub fn execute(self) -> anyhow::Result<()> {
        let typed = self.route.as_deref().unwrap_or(&self.name);
        let route = format!("/{}", typed.strip_prefix('/').unwrap_or(typed));
        check_route(&route)
            .with_context(|| format!("cannot serve the path {route:?} (choose another with --route)"))?;
        let methods = METHODS.into_iter().map(str::to_owned).filter(|known| self.method.contains(known)).collect();
        let function = NewFunction { name: self.name, template: self.language, route, methods };
        let created = scaffold::add_function(&self.dir, &function)?;
        report(&created, &format!("Serve {} {}", function.methods.join(","), function.route), &self.dir, "tapline run")
    }
}

fn method(text: &str) -> Result<String, Expected> {
    let name = text.trim().to_ascii_uppercase();
    METHODS.contains(&name.as_str()).then_some(name).ok_or(Expected("an HTTP method, such as GET"))
}

fn check_route(route: &str) -> anyhow::Result<()> {
    ensure!(route.len() <= MAX_PATH_BYTES, "it is longer than {MAX_PATH_BYTES} bytes");
    ensure!(!route.contains(char::is_control), "it has a control character");
    ensure!(!route.split('/').any(|segment| segment == ".."), "it has a `..` segment");
    ensure!(!RESERVED_PATHS.contains(&route) && !route.starts_with(RESERVED_PREFIX), "Fission reserves it");
    contract::Template::parse(route)?;
    Ok(())
}
