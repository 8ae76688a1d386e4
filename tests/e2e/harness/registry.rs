//! A real registry on loopback, Debian's `docker-registry`, which asks for a password.

use std::{fs, net::SocketAddr, path::PathBuf, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::{Call, Process};

const USER: &str = "tester";
/// The bcrypt hash of [`Registry::PASSWORD`], at the lowest cost.
const PASSWORD_HASH: &str = "$2b$04$5sOCF9dV/1d8RhRy0VMqmOFCFqVxbWYryvSSScJ/zTWgOaplFFXkC";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Registry {
    pub address: SocketAddr,
    process: Process,
    folder: TempDir,
}

impl Registry {
    pub const PASSWORD: &str = "open-sesame";

    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("htpasswd"), format!("{USER}:{PASSWORD_HASH}\n")).unwrap();
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": path("storage")}},
            "http": {"addr": "127.0.0.1:0", "relativeurls": true},
            "auth": {"htpasswd": {"realm": "test", "path": path("htpasswd")}},
        });
        fs::write(path("registry.json"), config.to_string()).unwrap();
        let mut process = Process::spawn(Command::new("docker-registry").arg("serve").arg(path("registry.json")));
        let address = process.until_logged(r"listening on ([\d.:]+)").await.parse().unwrap();
        let registry = Self { address, process, folder };
        fs::write(registry.docker_config().join("config.json"), registry.logins(Self::PASSWORD)).unwrap();
        registry
    }

    /// A folder for `DOCKER_CONFIG`, as `docker login` leaves it.
    pub fn docker_config(&self) -> PathBuf {
        self.folder.path().to_owned()
    }

    pub fn pull_secret(&self, namespace: &str, name: &str) -> Value {
        self.pull_secret_with(namespace, name, Self::PASSWORD)
    }

    pub fn pull_secret_with(&self, namespace: &str, name: &str, password: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": namespace, "name": name},
            "type": "kubernetes.io/dockerconfigjson",
            "data": {".dockerconfigjson": BASE64_STANDARD.encode(self.logins(password))},
        })
    }

    /// It has a line for each request.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Pushes an image without Tapline's help. A layer lists its files as names and texts. Returns its descriptor.
    pub async fn push_image(&self, repository: &str, tag: &str, layers: &[&[(&str, &str)]]) -> Value {
        let mut descriptors = Vec::new();
        for files in layers {
            let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
            for (name, text) in *files {
                let mut header = tar::Header::new_gnu();
                header.set_mode(0o755);
                header.set_size(text.len() as u64);
                tar.append_data(&mut header, name, text.as_bytes()).unwrap();
            }
            let layer = tar.into_inner().unwrap().finish().unwrap();
            descriptors.push(self.push_blob(repository, "application/vnd.oci.image.layer.v1.tar+gzip", layer).await);
        }
        let config = json!({"architecture": "amd64", "os": "linux"}).to_string().into_bytes();
        let config = self.push_blob(repository, "application/vnd.oci.image.config.v1+json", config).await;
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": descriptors});
        self.push_manifest(repository, tag, &manifest).await
    }

    /// Pushes an image's manifest or an index, and returns its descriptor.
    pub async fn push_manifest(&self, repository: &str, tag: &str, manifest: &Value) -> Value {
        let media_type = manifest["mediaType"].as_str().unwrap();
        let body = manifest.to_string();
        let call = self.call("PUT", &format!("/v2/{repository}/manifests/{tag}")).header("content-type", media_type);
        let reply = call.body(body.clone()).await;
        assert_eq!(reply.status, 201, "{}", reply.text());
        descriptor(media_type, body.as_bytes())
    }

    pub fn remove_all_images(&self) {
        fs::remove_dir_all(self.folder.path().join("storage/docker/registry/v2/repositories")).unwrap();
    }

    /// The file in which the registry keeps the blob of this digest.
    pub fn blob_file(&self, digest: &str) -> PathBuf {
        let hex = digest.trim_start_matches("sha256:");
        self.folder.path().join(format!("storage/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    async fn push_blob(&self, repository: &str, media_type: &str, blob: Vec<u8>) -> Value {
        let descriptor = descriptor(media_type, &blob);
        let opened = self.call("POST", &format!("/v2/{repository}/blobs/uploads/")).await;
        let target =
            format!("{}&digest={}", opened.header("location").unwrap(), descriptor["digest"].as_str().unwrap());
        assert_eq!(self.call("PUT", &target).body(blob).await.status, 201);
        descriptor
    }

    fn call(&self, method: &str, target: &str) -> Call {
        Call::new(self.address, method, target).header("authorization", &format!("Basic {}", auth(Self::PASSWORD)))
    }

    fn logins(&self, password: &str) -> String {
        json!({"auths": {self.address.to_string(): {"auth": auth(password)}}}).to_string()
    }
}

fn auth(password: &str) -> String {
    BASE64_STANDARD.encode(format!("{USER}:{password}"))
}

fn descriptor(media_type: &str, content: &[u8]) -> Value {
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(content)));
    json!({"mediaType": media_type, "digest": digest, "size": content.len()})
}
