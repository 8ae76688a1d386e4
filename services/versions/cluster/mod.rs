//! Keeps versions in a cluster as Fission does, so that its CLI and its builder manager can work on the same objects.
//!
//! Everything is read afresh from the API server before it is written. Only publishing is left to a builder manager
//! that runs. The rest cannot contradict one: a status is written once for each change, and no version is deleted that
//! Fission would keep.

mod alias_status;
mod aliases;
mod objects;
mod publish;
mod retention;

use std::{collections::BTreeSet, num::NonZeroU32, time::Duration};

use futures_util::FutureExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::ListParams};
use tracing::{debug, info};

pub(crate) use self::objects::Objects;
use self::publish::NotBuilt;
use super::{
    controller::{Done, VersionStore},
    rules::{Publication, Publisher},
};
use crate::{
    catalog::{AliasStatus, Function},
    contract::{Key, Namespace},
    kubernetes::{
        ApiError,
        api::{self, FORBIDDEN},
    },
};

pub(crate) struct ClusterStore {
    pub client: Client,
    /// Where Fission's own components run, if they do.
    pub fission_namespace: Namespace,
}

impl ClusterStore {
    fn objects(&self, key: &Key) -> Objects {
        Objects { client: self.client.clone(), namespace: key.namespace.clone() }
    }

    async fn has_builder_manager(&self) -> Result<bool, ApiError> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), self.fission_namespace.as_str());
        let params =
            ListParams::default().labels("svc=buildermgr").fields("status.phase!=Failed,status.phase!=Succeeded");
        match api::call(pods.list_metadata(&params)).await {
            // If there is one after all, the two give a version the same name, and only one can create it.
            Err(error) if error.code() == Some(FORBIDDEN) => Ok(false),
            listed => Ok(!listed?.items.is_empty()),
        }
    }
}

impl VersionStore for ClusterStore {
    /// A deployment writes a Package and then its Function, which is to make one version.
    fn publish_delay(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn record_alias(&self, key: Key, status: Option<AliasStatus>) -> Done<'_> {
        async move {
            let Some(status) = status else { return Ok(()) };
            Ok(self.objects(&key).write_alias_status(&status).await?)
        }
        .boxed()
    }

    fn publish_changed<'a>(&'a self, function: &'a Function, _: &'a [Key]) -> Done<'a> {
        async move {
            let key = function.config.meta.key();
            if self.has_builder_manager().await? {
                debug!(function = %key, "leaving the next version to Fission's builder manager");
                return Ok(());
            }
            match self.objects(key).publish(key.name.as_str(), Publisher::Automatic, "").await {
                Ok(Publication { version, is_new: true }) => info!(function = %key, "published {version}"),
                // The end of the build is another change.
                Err(error) if !error.is::<NotBuilt>() => return Err(error),
                _ => {}
            }
            Ok(())
        }
        .boxed()
    }

    fn delete_expired(&self, function: Key, retain: NonZeroU32, in_use: BTreeSet<Key>) -> Done<'_> {
        async move { Ok(self.objects(&function).delete_expired(&function, retain, in_use).await?) }.boxed()
    }
}
