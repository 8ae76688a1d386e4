//! Makes a FunctionVersion of a Function, with a copy of its Package.

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::objects::{FUNCTION_LABEL, Objects, VERSION, items, name_of, owner_reference, text};
use crate::{
    catalog::{SOURCE_PACKAGE, split_version_name, version_name},
    contract::Namespace,
    kubernetes::api::{FORBIDDEN, NOT_FOUND},
    versions::rules::{Publication, Publisher, snapshot_of},
};

pub(super) const DESCRIPTION: &str = "fission.io/description";
const UID_LABEL: &str = "fission.io/function-uid";
/// Someone else may take a sequence between reading the newest version and creating the next.
const MAX_ATTEMPTS: usize = 5;

#[derive(Debug, thiserror::Error)]
#[error("Package {0} has no finished build")]
pub(super) struct NotBuilt(String);

impl Objects {
    pub async fn publish(&self, name: &str, publisher: Publisher, description: &str) -> anyhow::Result<Publication> {
        let function = self.get("Function", name).await?;
        let function = function.with_context(|| format!("there is no function {}/{name}", self.namespace))?;
        let spec = &function["spec"];
        let package = self.built_package(spec).await?;
        let digest = match &package {
            Some(package) => package_digest(package)?,
            None => format!("sha256:{}", hex::encode(Sha256::digest(spec["podspec"].to_string()))),
        };
        for _ in 0..MAX_ATTEMPTS {
            let (sequence, newest) = self.newest_version(name).await?;
            if let Some(newest) = &newest
                && newest["spec"]["functionUID"] == function["metadata"]["uid"]
                && newest["spec"]["packageDigest"] == digest.as_str()
                && !publisher.sees_change(&newest["spec"]["snapshot"], spec)
            {
                // Whoever created it may have stopped before the copy.
                self.copy_package(newest, package.as_ref()).await?;
                return Ok(Publication { version: name_of(newest).to_owned(), is_new: false });
            }
            let mut version = new_version(&function, sequence.saturating_add(1), package.as_ref(), &digest);
            self.check_copy_name(&version).await?;
            self.record_environment(&mut version).await?;
            if !description.is_empty() {
                version["metadata"]["annotations"][DESCRIPTION] = description.into();
            }
            let version = match self.create(VERSION, version).await {
                Err(error) if error.already_exists() => continue,
                created => created.context("cannot create the FunctionVersion")?,
            };
            if let Err(error) = self.copy_package(&version, package.as_ref()).await {
                // The version would have no code, or another's. If this fails too, the next attempt makes the copy.
                drop(self.delete(VERSION, &version).await);
                return Err(error);
            }
            return Ok(Publication { version: name_of(&version).to_owned(), is_new: true });
        }
        bail!("someone else keeps publishing versions of {name}")
    }

    /// `None` for a container function.
    async fn built_package(&self, spec: &Value) -> anyhow::Result<Option<Value>> {
        if text(&spec["InvokeStrategy"]["ExecutionStrategy"]["ExecutorType"]).eq_ignore_ascii_case("container") {
            return Ok(None);
        }
        let reference = &spec["package"]["packageref"];
        let name = text(&reference["name"]);
        let is_own = ["", self.namespace.as_str()].contains(&text(&reference["namespace"]));
        ensure!(is_own, "Package {name} is in another namespace");
        let package = self.get("Package", name).await?.with_context(|| format!("Package {name} does not exist"))?;
        let is_built = match text(&package["status"]["buildstatus"]) {
            "" | "none" | "succeeded" => true,
            // It is the default of older CRDs, and without a source nothing ever changes it.
            "pending" => !is_set(&package["spec"]["source"]),
            _ => false,
        };
        ensure!(is_built && is_set(&package["spec"]["deployment"]), NotBuilt(name.to_owned()));
        Ok(Some(package))
    }

    /// Returns it with its sequence, which is 0 if there is none.
    async fn newest_version(&self, function: &str) -> anyhow::Result<(u32, Option<Value>)> {
        let listed = match self.versions_of(function).await {
            Err(error) if error.code() == Some(NOT_FOUND) => bail!("the cluster has no CRD for {VERSION}"),
            listed => listed?,
        };
        let sequence_of = |version: &Value| split_version_name(name_of(version)).map_or(0, |(_, sequence)| sequence);
        let mut newest = listed.into_iter().max_by_key(sequence_of);
        let mut sequence = newest.as_ref().map_or(0, sequence_of);
        // One that was written by hand may lack the label.
        while sequence < u32::MAX
            && let Some(next) = self.get(VERSION, &version_name(function, sequence + 1)).await?
        {
            sequence += 1;
            newest = Some(next);
        }
        Ok((sequence, newest))
    }

    /// It only lets an alias report that the Environment has changed since, so one that cannot be read is left out.
    async fn record_environment(&self, version: &mut Value) -> anyhow::Result<()> {
        let reference = &version["spec"]["snapshot"]["environment"];
        let namespace = Namespace::new(text(&reference["namespace"])).unwrap_or_else(|_| self.namespace.clone());
        let objects = Self { client: self.client.clone(), namespace };
        let environment = match objects.get("Environment", text(&reference["name"])).await {
            Err(error) if error.code() == Some(FORBIDDEN) => None,
            found => found?,
        };
        if let Some(environment) = environment {
            version["spec"]["envObservedGeneration"] = environment["metadata"]["generation"].clone();
            version["spec"]["envRuntimeImage"] = text(&environment["spec"]["runtime"]["image"]).into();
        }
        Ok(())
    }

    /// Fails if another Package has the name of the copy, since the version would run its code.
    async fn check_copy_name(&self, version: &Value) -> anyhow::Result<()> {
        let name = text(&version["spec"]["snapshot"]["package"]["packageref"]["name"]);
        if version["metadata"]["annotations"][SOURCE_PACKAGE].is_string() && self.get("Package", name).await?.is_some()
        {
            let is_published = self.get(VERSION, name_of(version)).await?.is_some();
            ensure!(is_published, "Package {name} exists, and is not the copy for {}", name_of(version));
        }
        Ok(())
    }

    /// Does nothing if the version has its copy, or needs none.
    async fn copy_package(&self, version: &Value, package: Option<&Value>) -> anyhow::Result<()> {
        let Some(package) = package.filter(|_| version["metadata"]["annotations"][SOURCE_PACKAGE].is_string()) else {
            return Ok(());
        };
        let name = text(&version["spec"]["snapshot"]["package"]["packageref"]["name"]);
        let uid = text(&version["metadata"]["uid"]);
        if self.get("Package", name).await?.is_none() {
            // It has no source, so that no builder ever replaces its code.
            let spec =
                json!({"environment": package["spec"]["environment"], "deployment": package["spec"]["deployment"]});
            let metadata = json!({"name": name, "ownerReferences": [owner_reference(VERSION, name_of(version), uid)]});
            match self
                .create("Package", json!({"metadata": metadata, "spec": spec, "status": {"buildstatus": "none"}}))
                .await
            {
                Err(error) if error.already_exists() => {}
                created => return created.map(drop).with_context(|| format!("cannot create Package {name}")),
            }
        }
        let existing = self.get("Package", name).await?.unwrap_or_default();
        let is_copy = items(&existing["metadata"]["ownerReferences"]).iter().any(|owner| owner["uid"] == uid);
        ensure!(is_copy, "Package {name} exists, and is not the copy for {}", name_of(version));
        Ok(())
    }
}

fn is_set(archive: &Value) -> bool {
    [&archive["literal"], &archive["url"], &archive["oci"]["image"]].into_iter().any(|field| !text(field).is_empty())
}

/// Fails for an archive whose content could change behind the same address.
fn package_digest(package: &Value) -> anyhow::Result<String> {
    let archive = &package["spec"]["deployment"];
    let in_image = text(&archive["oci"]["image"]).split_once('@').map(|(_, digest)| digest);
    match (in_image.unwrap_or(text(&archive["oci"]["digest"])), text(&archive["checksum"]["sum"])) {
        ("", "") if text(&archive["literal"]).is_empty() => {
            bail!(
                "Package {} needs a checksum or an oci.digest, or a version could not keep its code",
                name_of(package)
            )
        }
        ("", "") => {
            let literal = BASE64_STANDARD.decode(text(&archive["literal"])).ok();
            let literal =
                literal.with_context(|| format!("the literal of Package {} is not base64", name_of(package)))?;
            Ok(format!("sha256:{}", hex::encode(Sha256::digest(literal))))
        }
        ("", sum) => Ok(format!("sha256:{sum}")),
        (digest, _) => Ok(digest.to_owned()),
    }
}

fn new_version(function: &Value, sequence: u32, package: Option<&Value>, digest: &str) -> Value {
    let function_name = name_of(function);
    let uid = text(&function["metadata"]["uid"]);
    let name = version_name(function_name, sequence);
    let mut snapshot = snapshot_of(&function["spec"]);
    let mut annotations = json!({});
    // Unlike Fission, this copies the Package of an image too, since the original may move on to another.
    if let Some(package) = package {
        snapshot["package"]["packageref"]["name"] = format!("{name}-pkg").into();
        annotations[SOURCE_PACKAGE] = name_of(package).into();
    }
    json!({
        "metadata": {
            "name": name,
            "labels": {FUNCTION_LABEL: function_name, UID_LABEL: uid},
            "annotations": annotations,
            "ownerReferences": [owner_reference("Function", function_name, uid)],
        },
        "spec": {
            "functionName": function_name,
            "functionUID": uid,
            "functionGeneration": function["metadata"]["generation"],
            "sequence": sequence,
            "snapshot": snapshot,
            "packageDigest": digest,
            "publishedAt": format!("{:.0}", Timestamp::now()),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_archive_that_cannot_change_has_a_digest() {
        let digest = |archive| package_digest(&json!({"spec": {"deployment": archive}})).ok();
        let of_a = "sha256:ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb";
        assert_eq!(digest(json!({"literal": "YQ==", "checksum": {}})).as_deref(), Some(of_a));
        assert_eq!(digest(json!({"url": "http://a", "checksum": {"sum": "12"}})).as_deref(), Some("sha256:12"));
        assert_eq!(digest(json!({"oci": {"image": "a:1", "digest": "sha256:34"}})).as_deref(), Some("sha256:34"));
        assert_eq!(digest(json!({"oci": {"image": "a@sha256:56"}})).as_deref(), Some("sha256:56"));
        assert_eq!((digest(json!({"url": "http://a"})), digest(json!({"oci": {"image": "a:1"}}))), (None, None));
    }
}
