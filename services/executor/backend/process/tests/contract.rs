use std::path::Path;

use super::*;
use crate::executor::backend::contract::{self, Subject};

/// How many workers' folders hold a package.
fn packages(folder: &Path) -> usize {
    let homes = fs::read_dir(folder).unwrap().flatten();
    homes.filter(|home| home.path().join("userfunc/deployarchive").exists()).count()
}

#[tokio::test]
async fn processes_keep_the_contract() {
    let backend = ProcessBackend::new(Default::default()).unwrap();
    assert!(backend.inherit().await.unwrap().pods.is_empty());
    let specialized = || -> BoxFuture<'_, usize> { Box::pin(async { packages(&backend.0.scratch.path) }) };
    contract::check(Subject { backend: &backend, environment: environment("python"), specialized: &specialized }).await;
    backend.shutdown().await;
}
