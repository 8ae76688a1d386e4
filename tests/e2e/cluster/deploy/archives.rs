//! Dependencies for the image, and archives that are too large for a literal.

use std::{
    fs::{self, File},
    io::Write,
    iter,
    sync::Arc,
};

use axum::{Router, http::HeaderMap, routing::post};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use zip::{ZipWriter, write::SimpleFileOptions};

use super::{
    Project, TEAM, TestCluster, add_developer, assert_prints, collection, metadata, schema, settled_versions, stored,
};
use crate::harness::{Call, Registry, reserved_port, run_ok, run_to_end};

/// Adds a wheel of the library `which` to the function's source. Its module says what it was made for.
fn add_wheel(project: &Project, tag: &str) {
    let mut wheel = ZipWriter::new(File::create(project.path(&format!("big/which-1-{tag}.whl"))).unwrap());
    for (name, text) in [
        ("which.py", format!("TAG = '{tag}'\ndef main(): pass\n")),
        ("which-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: which\nVersion: 1\n".into()),
        ("which-1.dist-info/WHEEL", format!("Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")),
        ("which-1.dist-info/entry_points.txt", "[console_scripts]\nwhich = which:main\n".into()),
        ("which-1.dist-info/RECORD", String::new()),
    ] {
        wheel.start_file(name, SimpleFileOptions::default()).unwrap();
        wheel.write_all(text.as_bytes()).unwrap();
    }
    wheel.finish().unwrap();
}

fn add_large_file(project: &Project) {
    let mut random = fastrand::Rng::with_seed(1);
    project.write("big/data", Vec::from_iter(iter::repeat_with(|| random.u8(..)).take(300 << 10)));
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane, helm, pip and docker-registry"]
async fn a_large_build_for_the_image_goes_to_a_registry_once() {
    let cluster = TestCluster::start().await;
    let release = cluster.install(json!({})).await;
    let registry = Registry::start().await;
    let project = Project::new(&add_developer(&cluster).await, &["big"]).await;
    cluster.api.apply(&registry.pull_secret(TEAM, "registry")).await;
    project.write("big/main.py", "import which\ndef main():\n    return which.TAG\n");
    project.write("big/requirements.txt", "--no-index\n--find-links .\nwhich\n");
    project.replace(
        "specs/env-python.yaml",
        "{name: python}",
        "{name: python, annotations: {tapline.io/target: arch=arm64}}",
    );
    add_large_file(&project);
    add_wheel(&project, "cp313-cp313-manylinux_2_17_aarch64");
    add_wheel(&project, "cp312-cp312-musllinux_1_2_aarch64");
    add_wheel(&project, "cp313-cp313-musllinux_1_2_x86_64");
    project
        .fail_to_deploy("", "Only wheels can be installed for the runtime's image (arch=arm64,libc=musl,python=3.13)")
        .await;
    add_wheel(&project, "cp313-cp313-musllinux_1_1_aarch64");

    // Each deployment has a new cache, and so builds again in another folder.
    let deploy = async |flags: &str| {
        let cache = tempfile::tempdir().unwrap();
        let flags = format!("--registry {}/shop --pull-secret registry {flags}", registry.address);
        let mut command = project.command(&flags);
        run_ok(command.env("DOCKER_CONFIG", registry.docker_config()).env("TAPLINE_CACHE_DIR", cache.path())).await
    };
    assert_prints(&deploy("").await, &[&format!("KiB to {}/shop/team/big\n", registry.address)]);
    assert_eq!(Call::new(release.service, "GET", "/big").await.ok(), "cp313-cp313-musllinux_1_1_aarch64");
    let package = stored(&cluster, "packages", "big").await;
    assert_eq!((&package["spec"]["deployment"]["type"], &package["spec"]["source"]), (&json!("oci"), &json!(null)));

    let versions = settled_versions(&cluster).await;
    let second = deploy("").await;
    assert!(second.mentions("built Package") && !second.mentions("upload"), "{second}");
    assert_eq!(metadata(&cluster, "resourceVersion").await, versions);

    registry.remove_all_images();
    assert_prints(&deploy("").await, &["KiB to", "4 unchanged"]);
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and kubectl"]
async fn fissions_storage_and_builder_are_used_where_they_run() {
    let cluster = TestCluster::start_with(&["--no-node"]).await;
    let project = Project::new(&add_developer(&cluster).await, &["big"]).await;
    add_large_file(&project);
    // The registry of this image cannot be reached, which does not matter without native code.
    let (_socket, closed) = reserved_port();
    let image = format!("{closed}/python");
    project.replace("specs/env-python.yaml", "ghcr.io/fission/python-env", &image);
    let refused = project.fail_to_deploy("", "name a registry for it with --registry").await;
    assert_prints(&refused, &[&format!("cannot tell what {image} can load")]);

    let uploads = Arc::new(Mutex::new(Vec::new()));
    let received = uploads.clone();
    let upload = async move |headers: HeaderMap, body: Bytes| {
        let size: usize = headers["x-file-size"].to_str().unwrap().parse().unwrap();
        let start = memchr::memmem::find(&body, b"\r\n\r\n").unwrap() + 4;
        received.lock().push(hex::encode(Sha256::digest(&body[start..start + size])));
        r#"{"id": "one"}"#
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let flags = format!("--target python=3.13,libc=musl --storage-url http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/v1/archive", post(upload).head(()))).into_future());

    project.deploy(&format!("{flags} --dry-run")).await;
    project.fail_to_deploy(&format!("{flags} --timeout 1ms"), "no Tapline executor serves the namespace team").await;
    assert_prints(&project.deploy(&format!("{flags} --no-wait")).await, &["4 unchanged"]);
    let [sum] = uploads.lock().clone().try_into().unwrap();
    let url = "http://storagesvc.fission/v1/archive?id=one";
    let archive = json!({"type": "url", "url": url, "checksum": {"type": "sha256", "sum": sum}});
    let package = stored(&cluster, "packages", "big").await;
    assert_eq!((&package["spec"]["deployment"], &package["status"]["buildstatus"]), (&archive, &json!("none")));

    // The test plays Fission's builder manager, whose build fails.
    fs::remove_file(project.path("big/data")).unwrap();
    let path = format!("{}/big", collection("packages"));
    let fail_build = async {
        let pending = cluster.api.until(&path, "a pending build", |it| it["status"]["buildstatus"] == "pending").await;
        assert!(pending["spec"]["source"]["literal"].is_string() && pending["spec"]["deployment"] == archive);
        let status = json!({"status": {"buildstatus": "failed", "buildlog": "gcc: not found"}});
        let has_subresource = schema(&cluster, "packages").await["subresources"]["status"].is_object();
        let path = if has_subresource { format!("{path}/status") } else { path.clone() };
        cluster.api.patch(&path, status).await;
    };
    let mut command = project.command("--cluster-build");
    let (failed, ()) = tokio::join!(run_to_end(&mut command), fail_build);
    assert!(failed.code == Some(1) && failed.stderr.contains("gcc: not found"), "{failed}");

    project.deploy(&format!("{flags} --no-wait")).await;
    let package = stored(&cluster, "packages", "big").await;
    assert_eq!((&package["spec"]["source"], &package["status"]["buildstatus"]), (&json!(null), &json!("none")));
}
