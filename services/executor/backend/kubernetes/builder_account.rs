//! Creates the ServiceAccount of Fission's builder pods. Fission's chart grants it rights in each namespace, but leaves
//! creating it to the executor.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{ObjectMeta, PostParams};

use super::context::Context;
use crate::{
    contract::{Key, Namespace},
    kubernetes::api,
};

const NAME: &str = "fission-builder";

/// Creates the account for a new Environment, and retries for as long as the Environment exists.
pub(super) async fn create(ctx: Arc<Context>, environment: Key, namespace: Namespace) {
    let accounts = ctx.api::<ServiceAccount>(&namespace);
    // The account has none of Tapline's labels, since Fission still needs it after `tapline cleanup`.
    let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
    let account = ServiceAccount { metadata, ..ServiceAccount::default() };
    let params = PostParams::default();
    let warning = format!("cannot create ServiceAccount {namespace}/{NAME}, which builds need");
    let create = || ctx.throttled(api::call(accounts.create(&params, &account)));
    let is_needed = || ctx.state.lock().environments.contains_key(&environment);
    api::retry(&warning, create, |error| !error.already_exists() && is_needed()).await.ok();
}
