//! Decides where an archive is stored: in its Package, in a registry, or in storagesvc.

use std::{fmt, sync::Arc};

use anyhow::{Context, bail};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use kube::Client;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::task::block_in_place;

use super::{PackageSettings, content::Content, storage::Storage};
use crate::{
    deploy::{
        fields::{set, text},
        step::Step,
    },
    oci::{self, PackedImage},
};

/// Fission's CLI makes a literal of what is smaller, and its webhook refuses one that is larger.
const LITERAL_LIMIT: usize = 256 << 10;
/// Stands in the plan for the URL that storagesvc has yet to give.
const URL_TO_COME: &str = "http://storagesvc/v1/archive";

/// An archive that is not yet where its Package says.
pub(in crate::deploy) struct Upload(Transfer);

enum Transfer {
    Registry { image: PackedImage, repository: String, insecure: Vec<String> },
    Storage { storage: Arc<Storage>, bytes: Vec<u8>, field: &'static str, package: String },
}

impl Upload {
    /// Also completes the Package, if the place of its archive was not known before.
    pub async fn store(self, package: &mut Value) -> anyhow::Result<()> {
        match self.0 {
            Transfer::Registry { image, repository, insecure } => {
                oci::push(&image, &repository, &insecure).await?;
            }
            Transfer::Storage { storage, bytes, field, .. } => {
                set(package, &["spec", field, "url"], storage.upload(&bytes).await?);
            }
        }
        Ok(())
    }
}

impl fmt::Display for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Transfer::Registry { image, repository, .. } => write!(f, "{} KiB to {repository}", image.size() >> 10),
            Transfer::Storage { bytes, package, .. } => {
                write!(f, "{} KiB to storagesvc, for {package}", bytes.len() >> 10)
            }
        }
    }
}

pub(super) struct Destinations<'a> {
    client: &'a Client,
    settings: &'a PackageSettings,
    /// Found when it is first needed.
    storage: Option<Arc<Storage>>,
}

impl<'a> Destinations<'a> {
    pub fn new(client: &'a Client, settings: &'a PackageSettings) -> Self {
        Self { client, settings, storage: None }
    }

    /// Sets the Package's `deployment` or `source` to this content. A stored archive with the same files is kept.
    pub async fn place(
        &mut self,
        step: &mut Step,
        field: &'static str,
        content: Content,
        environment: &Value,
        architecture: &str,
    ) -> anyhow::Result<Option<Upload>> {
        let stored = step.stored()["spec"][field].clone();
        let bytes = block_in_place(|| content.to_bytes())?;
        // An image is always unpacked into a folder, and Fission's builders take none.
        let may_be_image = field == "deployment" && environment["spec"]["keeparchive"] != true;
        let package = step.manifest.id.to_string();
        let (archive, transfer) = if bytes.is_empty() {
            bail!("its archive is one empty file, which Fission takes for no archive");
        } else if BASE64_STANDARD.decode(text(&stored["literal"])).is_ok_and(|zip| content.is_zipped_in(&zip)) {
            (stored, None)
        } else if bytes.len() < LITERAL_LIMIT {
            (json!({"type": "literal", "literal": BASE64_STANDARD.encode(bytes)}), None)
        } else if let Some(registry) = self.settings.registry.as_ref().filter(|_| may_be_image) {
            let id = &step.manifest.id;
            let repository = format!("{}/{}/{}", registry.trim_end_matches('/'), id.namespace, id.name);
            self.in_registry(content, repository, architecture, &stored).await?
        } else {
            let sum = hex::encode(Sha256::digest(&bytes));
            if stored["checksum"]["sum"] == sum && !text(&stored["url"]).is_empty() {
                (stored, None)
            } else {
                let storage = self.storage(bytes.len(), may_be_image).await?;
                let archive = json!({"type": "url", "url": URL_TO_COME, "checksum": {"type": "sha256", "sum": sum}});
                (archive, Some(Transfer::Storage { storage, bytes, field, package }))
            }
        };
        set(&mut step.manifest.object, &["spec", field], archive);
        Ok(transfer.map(Upload))
    }

    async fn in_registry(
        &self,
        mut content: Content,
        repository: String,
        architecture: &str,
        stored: &Value,
    ) -> anyhow::Result<(Value, Option<Transfer>)> {
        let image =
            block_in_place(|| content.make_folder().and_then(|()| PackedImage::pack(&content.files, architecture)))?;
        let name = image.name_in(&repository).context("--registry is unusable")?;
        let insecure = self.settings.insecure_registries.clone();
        // A registry's retention policy may have removed the image since it was pushed.
        let is_stored = stored["oci"]["image"] == name
            && stored["oci"]["digest"] == image.digest()
            && !oci::is_missing(&name, &insecure).await;
        let mut archive = json!({"type": "oci", "oci": {"image": name, "digest": image.digest()}});
        if !self.settings.pull_secrets.is_empty() {
            let secrets = self.settings.pull_secrets.iter().map(|name| json!({"name": name}));
            archive["oci"]["imagePullSecrets"] = secrets.collect();
        }
        Ok((archive, (!is_stored).then_some(Transfer::Registry { image, repository, insecure })))
    }

    async fn storage(&mut self, bytes: usize, may_be_image: bool) -> anyhow::Result<Arc<Storage>> {
        if let Some(storage) = &self.storage {
            return Ok(storage.clone());
        }
        let found = Storage::find(self.client, self.settings).await.with_context(|| {
            let size = format!("its archive has {} KiB, and a Package holds less than 256 KiB", bytes >> 10);
            if may_be_image {
                format!("{size}; name a registry for it with --registry, since storagesvc cannot be used")
            } else {
                format!("{size}; a source or a kept archive (keeparchive) can only go to storagesvc")
            }
        })?;
        Ok(self.storage.insert(found.into()).clone())
    }
}
