//! The service account of Fission's builder pods.
//!
//! Fission's chart grants it its rights in each namespace, but leaves it to Fission's executor to create it.

use std::sync::Arc;

use k8s_openapi::{api::core::v1::ServiceAccount, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::api::PostParams;

use super::{
    Shared,
    api::{self, Pauses},
};
use crate::contract::{Key, Namespace};

const NAME: &str = "fission-builder";

/// Creates it for a new Environment, and tries again for as long as that exists.
///
/// It has none of Tapline's labels, since Fission still needs it after `tapline cleanup`.
pub(super) async fn create(shared: Arc<Shared>, environment: Key, namespace: Namespace) {
    let accounts = shared.api::<ServiceAccount>(&namespace);
    let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
    let account = ServiceAccount { metadata, ..ServiceAccount::default() };
    let mut pauses = Pauses::default();
    while shared.state.lock().environments.contains_key(&environment) {
        match shared.in_turn(api::call(accounts.create(&PostParams::default(), &account))).await {
            Err(error) if !error.already_exists() => {
                if pauses.is_first() {
                    tracing::warn!("cannot create ServiceAccount {namespace}/{NAME}, which builds need: {error}");
                }
                pauses.wait().await;
            }
            _ => return,
        }
    }
}
