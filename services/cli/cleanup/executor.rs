//! Looks for an executor that would undo the cleanup.

use anyhow::Context;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, Namespace},
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::{
    catalog::{Tenancy, tenant_namespaces},
    contract,
    kubernetes::Installation,
};

/// The Deployment of the installation's executor, if it has replicas and serves `namespace`, or any if that is `None`.
pub(super) async fn find(
    client: &Client,
    installation: &Installation,
    namespace: Option<&str>,
) -> anyhow::Result<Option<String>> {
    let own_namespace = installation.namespace.as_str();
    let deployments = Api::<Deployment>::namespaced(client.clone(), own_namespace).list(&ListParams::default()).await;
    for deployment in deployments.with_context(|| format!("cannot list the Deployments of {own_namespace}"))? {
        let spec = deployment.spec.as_ref().filter(|spec| spec.replicas != Some(0));
        let containers = spec.and_then(|spec| spec.template.spec.as_ref()).into_iter().flat_map(|pod| &pod.containers);
        let executors: Vec<_> = containers.filter(|it| is_executor(it, &installation.instance)).collect();
        for executor in executors {
            if serves(client, installation, executor, namespace).await? {
                return Ok(Some(format!("Deployment {own_namespace}/{}", deployment.name_any())));
            }
        }
    }
    Ok(None)
}

fn arguments(container: &Container) -> impl Iterator<Item = &str> {
    container.command.iter().chain(&container.args).flatten().map(String::as_str)
}

fn is_executor(container: &Container, instance: &str) -> bool {
    let program = container.command.iter().flatten().next().or(container.image.as_ref());
    program.is_some_and(|program| program.contains("tapline"))
        && arguments(container).any(|word| word == "executor")
        && setting(container, "instance").unwrap_or("tapline") == instance
}

/// A flag's value, or else its variable's.
fn setting<'a>(container: &'a Container, name: &str) -> Option<&'a str> {
    let flag = format!("--{name}");
    let variable = format!("TAPLINE_{}", name.to_uppercase().replace('-', "_"));
    arguments(container)
        .find_map(|word| word.strip_prefix(&flag)?.strip_prefix('='))
        .or_else(|| arguments(container).skip_while(|word| *word != flag).nth(1))
        .or_else(|| container.env.iter().flatten().find(|it| it.name == variable)?.value.as_deref())
}

async fn serves(
    client: &Client,
    installation: &Installation,
    executor: &Container,
    namespace: Option<&str>,
) -> anyhow::Result<bool> {
    let Some(namespace) = namespace else { return Ok(true) };
    let listed = setting(executor, "namespaces");
    if listed.is_some_and(|listed| listed.split(',').any(|each| each.trim() == namespace)) {
        return Ok(true);
    }
    if let Some(mode @ ("dynamic" | "cluster")) = setting(executor, "tenancy") {
        let fission = contract::Namespace::new(setting(executor, "fission-namespace").unwrap_or("fission"))?;
        let tenancy = Tenancy { is_cluster_mode: mode == "cluster", ..Tenancy::default() };
        let tenancy = tenancy.with_system_namespaces([installation.namespace.clone(), fission]);
        return Ok(tenant_namespaces(client, &tenancy).await?.iter().any(|each| each.as_str() == namespace));
    }
    if listed.is_some() {
        return Ok(false);
    }
    let Some(selector) = setting(executor, "namespace-selector") else { return Ok(true) };
    let selection = ListParams::default().labels(selector).fields(&format!("metadata.name={namespace}"));
    let matching = Api::<Namespace>::all(client.clone()).list_metadata(&selection).await;
    Ok(!matching.context("cannot list namespaces")?.items.is_empty())
}
