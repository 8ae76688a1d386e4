//! What the next executor finds.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::*;

async fn edit(fixture: &Fixture, pod: &StartedPod, metadata: Value) {
    let patch = Patch::Merge(json!({"metadata": metadata}));
    fixture.pods.patch(pod.name.as_str(), &PatchParams::default(), &patch).await.unwrap();
}

fn routers(names: &[&str]) -> BTreeSet<RouterId> {
    names.iter().map(|name| RouterId::new(name).unwrap()).collect()
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn the_next_executor_adopts_only_what_it_can_trust() {
    let fixture = Fixture::new().await;
    let python = environment("python", 1);
    let first = fixture.executor().await;
    first.set(&python);
    first.set(&Environment { image: "pause".into(), ..environment("leftover", 1) });
    let starts = ["kept", "half", "forged", "later", "crashed", "retired"].map(|name| first.start(name, &python));
    let pods: Vec<_> = futures_util::future::try_join_all(starts).await.unwrap();
    let [kept, half, forged, later, crashed, retired] = &pods[..] else { unreachable!() };
    let generic = fixture.until_ready(GENERIC, 2).await;

    // A router stays in the store while a pod that it may be using can't be deleted.
    first.backend.store_routers(routers(&["lost", "live"])).await.unwrap();
    first.api.inject("DELETE", Fault::Refuse(500), usize::MAX);
    first.backend.retire(&retired.name, AT_ONCE);
    let written = first.backend.store_routers(routers(&["live", "new"])).await.unwrap();
    assert_eq!(written, routers(&["live", "lost", "new"]));
    assert_eq!(storage::read_routers(&first.backend.0).await.unwrap(), routers(&["live", "lost", "new"]));
    first.api.clear();
    fixture.until_ready("functionName=retired", 0).await;
    first.backend.store_routers(routers(&["live"])).await.unwrap();
    first.backend.shutdown().await;

    let claim = fixture.pods.get(kept.name.as_str()).await.unwrap().annotations().clone();
    edit(&fixture, half, json!({"annotations": {labels::LOADED: null}})).await;
    edit(&fixture, forged, json!({"annotations": claim})).await;
    edit(&fixture, later, json!({"labels": {labels::FORMAT: "2"}, "annotations": {labels::LOADED: null}})).await;
    let restarted = json!({"status": {"containerStatuses": [
        {"name": "python", "restartCount": 1, "ready": true, "image": "python-env", "imageID": ""},
    ]}});
    fixture.pods.patch_status(crashed.name.as_str(), &PatchParams::default(), &Patch::Merge(restarted)).await.unwrap();

    // The API server is down at first, and one namespace is forbidden.
    let api = FaultyApi::default();
    api.inject("GET /api/v1/namespaces/closed/", Fault::Refuse(403), usize::MAX);
    api.inject("GET /api/v1/namespaces/default/pods", Fault::Refuse(500), 2);
    api.inject("GET /api/v1/namespaces/default/configmaps", Fault::Refuse(500), 2);
    let namespaces = Some(["default", "closed"].map(|name| Namespace::new(name).unwrap()).into());
    let second = fixture.executor_with(Config { namespaces, ..config() }, api).await;
    let inheritance = std::mem::take(&mut *second.inheritance.lock());
    assert_eq!(inheritance.routers, routers(&["live"]));
    let [adopted] = &inheritance.pods[..] else { panic!("{} pods were adopted", inheritance.pods.len()) };
    assert_eq!((&adopted.pod.name, &adopted.pod.endpoint), (&kept.name, &kept.endpoint));
    assert_eq!((&adopted.function, adopted.revision.as_str()), (&testing::key("kept"), "kept-1"));
    assert_eq!(adopted.function_timeout, Duration::from_secs(60));
    let staying = async || {
        let pods = fixture.list(CLAIMED).await.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        pods.map(|pod| pod.name_any()).collect::<BTreeSet<_>>()
    };
    let expected = BTreeSet::from([kept.name.to_string(), later.name.to_string()]);
    until("the others are deleted", async || staying().await == expected).await;

    // Nothing changed, and nothing is known of the other environment.
    second.set(&python);
    second.backend.set_unlisted_namespaces(&[Namespace::new("default").unwrap()].into());
    until("the pool is finish_write", async || second.api.count("PATCH /apis/apps") > 0).await;
    second.backend.shutdown().await;
    assert_eq!(second.api.count("DELETE /apis/apps"), 0);
    assert_eq!(fixture.until_ready(GENERIC, 2).await, generic);
    assert!(fixture.pools().await.iter().all(|pool| pool.metadata.generation == Some(1)));

    let mut upgraded = config();
    upgraded.settings.fetcher_image = "tapline:2".into();
    let third = fixture.executor_with(upgraded, FaultyApi::default()).await;
    third.set(&python);
    third.backend.set_unlisted_namespaces(&BTreeSet::new());
    until("the pool has rolled", async || fixture.names(GENERIC).await.is_disjoint(&generic)).await;
    fixture.until_ready(GENERIC, 1).await;
    assert_eq!((fixture.pools().await.len(), staying().await), (1, expected));
    let adopted = third.inheritance.lock().pods.pop().unwrap().pod;
    assert_eq!(call(&adopted).await.unwrap(), "kept");
    fixture.pods.delete(adopted.name.as_str(), &Default::default()).await.unwrap();
    assert_eq!(timeout(TEST_TIMEOUT, adopted.gone).await.unwrap(), "the pod was deleted");
}
