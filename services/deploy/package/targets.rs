//! Finds the target of each Environment, from what the user states, its image and the cluster's nodes.

use std::collections::{BTreeSet, HashMap};

use anyhow::Context;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_json::Value;
use tracing::warn;

use super::{
    PackageSettings,
    target::{ANNOTATION, DEFAULT_ARCHITECTURE, Target},
};
use crate::{catalog::Language, deploy::fields::text, kubernetes::api, oci};

const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
const MAX_NODES_READ: u32 = 500;
const STOCK_REGISTRY: &str = "ghcr.io/fission/";
/// Fission's images at the tag `latest`. Another tag may have another interpreter, and is looked up.
const STOCK_IMAGES: [(&str, &str); 5] = [
    ("python-env", "python=3.13,libc=musl"),
    ("python-fastapi-env", "python=3.13,libc=musl"),
    ("node-env", "node=22.0.0,libc=musl"),
    ("node-env-22", "node=22.0.0,libc=musl"),
    ("node-env-debian", "node=22.0.0,libc=glibc"),
];

/// Asks the cluster and each image's registry at most once.
pub(super) struct Targets<'a> {
    client: &'a Client,
    settings: &'a PackageSettings,
    cluster_architecture: Option<String>,
    images: HashMap<String, Target>,
}

impl<'a> Targets<'a> {
    pub fn new(client: &'a Client, settings: &'a PackageSettings) -> Self {
        Self { client, settings, cluster_architecture: None, images: HashMap::new() }
    }

    pub async fn of(&mut self, environment: &Value, language: Option<Language>) -> anyhow::Result<Target> {
        let image = text(&environment["spec"]["runtime"]["image"]);
        let architecture = self.architecture(environment).await?;
        let mut target = self.stated(environment)?.or(of_stock_image(image).unwrap_or_default());
        // The config of Fission's Go images does not name the release that built their server.
        let is_stock_go = language == Some(Language::Go) && image.starts_with(STOCK_REGISTRY);
        if !target.is_enough_for(language) && !image.is_empty() && !is_stock_go {
            target = target.or(self.look_up(image, &architecture).await);
        }
        target.architecture.get_or_insert(architecture);
        Ok(target)
    }

    fn stated(&self, environment: &Value) -> anyhow::Result<Target> {
        let metadata = &environment["metadata"];
        let annotated = text(&metadata["annotations"][ANNOTATION]).parse();
        let subject = || format!("the annotation {ANNOTATION} of Environment {}", text(&metadata["name"]));
        Ok(self.settings.target.clone().or(annotated.with_context(subject)?))
    }

    async fn look_up(&mut self, image: &str, architecture: &str) -> Target {
        if let Some(known) = self.images.get(image) {
            return known.clone();
        }
        let target = match oci::read_config(image, architecture, &self.settings.insecure_registries).await {
            Ok(config) => Target::of_config(&config),
            Err(error) => {
                warn!("cannot tell what {image} can load, so its packages may have no native code: {error:#}");
                Target::default()
            }
        };
        self.images.insert(image.to_owned(), target.clone());
        target
    }

    /// The architecture of the nodes that run the Environment's pods.
    pub async fn architecture(&mut self, environment: &Value) -> anyhow::Result<String> {
        let selected = environment["spec"]["runtime"]["podspec"]["nodeSelector"][ARCHITECTURE_LABEL].as_str();
        let known = self.stated(environment)?.architecture.or(selected.map(str::to_owned));
        match known.or(self.cluster_architecture.clone()) {
            Some(architecture) => Ok(architecture),
            None => Ok(self.cluster_architecture.insert(cluster_architecture(self.client).await).clone()),
        }
    }
}

/// Few developers may list nodes, but everyone may read which platform the API server runs on.
async fn cluster_architecture(client: &Client) -> String {
    let nodes = Api::<Node>::all(client.clone());
    let listed = api::call(nodes.list_metadata(&ListParams::default().limit(MAX_NODES_READ))).await;
    let nodes = listed.map(|list| list.items).unwrap_or_default();
    let mut found: BTreeSet<_> = nodes.iter().filter_map(|it| it.labels().get(ARCHITECTURE_LABEL).cloned()).collect();
    if found.is_empty()
        && let Ok(version) = api::call(client.apiserver_version()).await
    {
        found.extend(version.platform.split_once('/').map(|(_, architecture)| architecture.to_owned()));
    }
    let chosen = found.first().map_or(DEFAULT_ARCHITECTURE, String::as_str).to_owned();
    if found.len() > 1 {
        warn!("the nodes differ in architecture, and {chosen} is built for; choose one with a nodeSelector");
    }
    chosen
}

fn of_stock_image(image: &str) -> Option<Target> {
    let name = image.strip_prefix(STOCK_REGISTRY)?.trim_end_matches(":latest");
    STOCK_IMAGES.iter().find(|(stock, _)| *stock == name)?.1.parse().ok()
}
