//! OCI packages in a spec folder, pulled from a real registry.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::harness::{Function, Registry, Service, SpecFolder, tapline};

const LIST_FILES: &str = "#!/bin/sh\ncd \"$(dirname \"$0\")\" && echo *\n";

/// Adds a shell function that runs the package's file `run`, and returns its path.
fn apply(specs: &SpecFolder, name: &str, oci: Value) -> String {
    let function = Function::new(name).environment("binary").with("package.functionName", "run");
    let mut package = function.package_object();
    package["spec"]["deployment"] = json!({"type": "oci", "oci": oci});
    specs.write_objects("environment", &[function.environment_object()]);
    specs.write_objects(name, &[package, function.function_object()]);
    function.path()
}

async fn run(specs: &SpecFolder, docker_config: &Path) -> Service {
    let mut command = tapline();
    command.arg("run").arg(specs.project()).args(["--log", "trace"]).env("DOCKER_CONFIG", docker_config);
    // A proxy is not used for loopback. This one would refuse the request.
    Service::start(command.env("HTTP_PROXY", "http://127.0.0.1:1")).await
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn an_image_is_found_by_its_tag_digest_or_index_with_dockers_login() {
    let registry = Registry::start().await;
    let repository = format!("{}/team/code", registry.address);
    let base = [("app/run", LIST_FILES), ("app/old", ""), ("etc/other", "")];
    let first = registry.push_image("team/code", "1", &[&base]).await;
    let second = registry.push_image("team/code", "1", &[&base, &[("app/.wh.old", ""), ("app/new", "")]]).await;
    let on = |image: &Value, architecture: &str| {
        let mut entry = image.clone();
        entry["platform"] = json!({"os": "linux", "architecture": architecture});
        entry
    };
    for (tag, manifests) in [
        ("index", vec![on(&first, "mips"), on(&second, "amd64"), on(&second, "arm64")]),
        ("foreign", vec![on(&first, "mips")]),
    ] {
        let media_type = "application/vnd.oci.image.index.v1+json";
        let index = json!({"schemaVersion": 2, "mediaType": media_type, "manifests": manifests});
        registry.push_manifest("team/code", tag, &index).await;
    }
    let mut manifest =
        stored_manifest(&registry, &registry.push_image("team/code", "bad", &[&[("app/run", "")]]).await);
    let stored = registry.blob_file(manifest["layers"][0]["digest"].as_str().unwrap());
    fs::write(&stored, vec![0; fs::read(&stored).unwrap().len()]).unwrap();
    for (tag, size) in [("understated", 1), ("huge", 2_u64 << 30)] {
        manifest["layers"][0]["size"] = size.into();
        registry.push_manifest("team/code", tag, &manifest).await;
    }

    let specs = SpecFolder::new();
    let add = |name, tag: &str, digest: &Value| {
        apply(&specs, name, json!({"image": format!("{repository}:{tag}"), "digest": digest, "subPath": "app"}))
    };
    let cases = [
        (add("tag", "1", &Value::Null), 200, "new run\n"),
        (add("digest", "1", &first["digest"]), 200, "old run\n"),
        (add("index", "index", &Value::Null), 200, "new run\n"),
        (add("foreign", "foreign", &Value::Null), 500, "has no image for linux/"),
        (add("absent", "2", &Value::Null), 500, "does not have it"),
        (add("unknown", "1", &format!("sha256:{}", "0".repeat(64)).into()), 500, "does not have it"),
        (add("corrupt", "bad", &Value::Null), 500, "Invalid digest"),
        (add("understated", "understated", &Value::Null), 500, "larger than the 1 bytes"),
        (add("huge", "huge", &Value::Null), 500, "its layers are larger than"),
    ];
    let service = run(&specs, &registry.docker_config()).await;
    for (path, status, text) in cases {
        let reply = service.get(&path).await;
        assert!(reply.status == status && reply.text().contains(text), "{path}: {} {}", reply.status, reply.text());
    }
    let base_layer = stored_manifest(&registry, &first)["layers"][0]["digest"].as_str().unwrap().to_owned();
    assert_eq!(registry.log().matches(&format!("\"GET /v2/team/code/blobs/{base_layer}")).count(), 1);
}

fn stored_manifest(registry: &Registry, descriptor: &Value) -> Value {
    serde_json::from_slice(&fs::read(registry.blob_file(descriptor["digest"].as_str().unwrap())).unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn pull_secrets_are_tried_in_turn_and_never_logged() {
    let registry = Registry::start().await;
    registry.push_image("code", "1", &[&[("run", LIST_FILES)]]).await;
    let specs = SpecFolder::new();
    let names = json!([{"name": "absent"}, {"name": "wrong"}, {"name": "right"}]);
    let path = apply(&specs, "f", json!({"image": format!("{}/code:1", registry.address), "imagePullSecrets": names}));
    specs.write_objects("wrong", &[registry.pull_secret_with("default", "wrong", "not-the-password")]);
    let service = run(&specs, &specs.project()).await;
    let refusal = service.get(&path).await.text();
    for expected in ["the registry denied access", "Secret default/absent does not exist", "docker login"] {
        assert!(refusal.contains(expected), "{refusal}");
    }

    let secret = registry.pull_secret("default", "right");
    specs.write_objects("right", std::slice::from_ref(&secret));
    service.until_status(&path, 200).await;
    let config: Value =
        serde_json::from_slice(&fs::read(registry.docker_config().join("config.json")).unwrap()).unwrap();
    let encoded = [&config["auths"][registry.address.to_string()]["auth"], &secret["data"][".dockerconfigjson"]];
    let log = service.process.log() + &refusal;
    for secret in encoded.map(|text| text.as_str().unwrap()).into_iter().chain([Registry::PASSWORD, "not-the-password"])
    {
        assert!(!log.contains(secret), "{secret} was shown");
    }
}
