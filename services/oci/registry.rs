//! Talks to a registry: finds an image and reads its blobs, or pushes one.

use std::{collections::BTreeMap, env, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::TryStreamExt;
use http::HeaderValue;
use oci_client::{
    Client, Reference,
    client::{ClientConfig, ClientProtocol},
    config::{Architecture, Os},
    errors::{OciDistributionError, OciErrorCode},
    manifest::{ImageIndexEntry, OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest, OciManifest},
    secrets::RegistryAuth,
};
use serde_json::Value;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use tokio_util::io::ReaderStream;

use super::{
    access::{Access, Login, is_loopback},
    pack::{PackedImage, digest_of},
    parse_reference,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const PUSH_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const CONFIG_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONFIG_BYTES: i64 = 4 << 20;
const MAX_LOGINS: usize = 16;
const MAX_MESSAGE_CHARS: usize = 300;
const UPLOAD_CHUNK_BYTES: usize = 256 << 10;

/// An image whose manifest has been read.
pub(crate) struct RemoteImage {
    client: Client,
    reference: Reference,
    manifest: OciImageManifest,
}

impl RemoteImage {
    /// From an index it takes the image for Linux on `architecture`, or else on this machine's.
    pub async fn find(reference: &Reference, access: &Access, architecture: Option<&str>) -> anyhow::Result<Self> {
        for login in access.logins.iter().take(MAX_LOGINS).map(Some).chain([None]) {
            // A client keeps the first login that it is given, so each needs its own.
            let client = client(reference, access, Some(READ_TIMEOUT)).await?;
            let auth = auth(login);
            let manifest = match client.pull_manifest(reference, &auth).await.map_err(Failure::from) {
                Err(Failure::Denied) => continue,
                found => found?.0,
            };
            let manifest = match manifest {
                OciManifest::Image(manifest) => manifest,
                OciManifest::ImageIndex(index) => {
                    let chosen = reference.clone_with_digest(choose(&index.manifests, architecture)?);
                    client.pull_image_manifest(&chosen, &auth).await.map_err(Failure::from)?.0
                }
            };
            return Ok(Self { client, reference: reference.clone(), manifest });
        }
        Err(denied(access))
    }

    /// The lowest comes first.
    pub fn layers(&self) -> &[OciDescriptor] {
        &self.manifest.layers
    }

    /// Fails unless the blob has the descriptor's digest, and reads no more than the descriptor's size.
    pub async fn read_blob(&self, blob: &OciDescriptor, mut out: impl AsyncWrite + Unpin) -> anyhow::Result<()> {
        // Given only the digest, the client does not follow a descriptor's `urls` to other servers.
        let found = self.client.pull_blob_stream(&self.reference, blob.digest.as_str()).await;
        let mut stream = found.map_err(Failure::from)?.stream;
        let mut received = 0;
        while let Some(chunk) = stream.try_next().await.map_err(|error| Failure::broken(error.into()))? {
            received += chunk.len() as i64;
            ensure!(received <= blob.size, "a blob is larger than the {} bytes that its manifest says", blob.size);
            out.write_all(&chunk).await?;
        }
        Ok(out.flush().await?)
    }
}

/// The digest of the index's entry for the architecture, or else of one that names no platform.
fn choose(entries: &[ImageIndexEntry], architecture: Option<&str>) -> anyhow::Result<String> {
    let wanted = architecture.map_or_else(Architecture::default, Architecture::from);
    let fits = |entry: &&ImageIndexEntry| {
        entry.platform.as_ref().is_some_and(|platform| platform.os == Os::Linux && platform.architecture == wanted)
    };
    let chosen = entries.iter().find(fits).or_else(|| entries.iter().find(|entry| entry.platform.is_none()));
    chosen.map(|entry| entry.digest.clone()).with_context(|| format!("its index has no image for linux/{wanted}"))
}

/// What an image says about the programs in it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ImageConfig {
    pub architecture: String,
    pub os: String,
    pub variables: BTreeMap<String, String>,
    /// The command that made each layer.
    pub history: Vec<String>,
}

/// Reads an image's configuration with Docker's stored credentials. `architecture` chooses from an index.
pub(crate) async fn read_config(image: &str, architecture: &str, insecure: &[String]) -> anyhow::Result<ImageConfig> {
    let reference = parse_reference(image)?;
    let read = async {
        let access = docker_access(&reference, insecure).await?;
        let found = RemoteImage::find(&reference, &access, Some(architecture)).await?;
        let blob = &found.manifest.config;
        ensure!(blob.size <= MAX_CONFIG_BYTES, "its configuration is larger than {MAX_CONFIG_BYTES} bytes");
        let mut json = Vec::new();
        found.read_blob(blob, &mut json).await?;
        let config: Value = serde_json::from_slice(&json).context("its configuration is not valid")?;
        let text = |field: &str| config[field].as_str().unwrap_or_default().to_owned();
        let pairs = config["config"]["Env"].as_array().into_iter().flatten();
        let pairs = pairs.filter_map(|pair| pair.as_str()?.split_once('='));
        let variables = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let steps = config["history"].as_array().into_iter().flatten();
        let history = steps.filter_map(|step| Some(step["created_by"].as_str()?.to_owned())).collect();
        Ok(ImageConfig { architecture: text("architecture"), os: text("os"), variables, history })
    };
    let config = timeout(CONFIG_TIMEOUT, read).await.unwrap_or_else(|_| Err(anyhow!("the registry does not answer")));
    config.with_context(|| format!("cannot read the image {image}"))
}

/// Whether the registry says that it does not have the image. If it cannot be asked, that is logged.
pub(crate) async fn is_missing(image: &str, insecure: &[String]) -> bool {
    let find = async {
        let reference = parse_reference(image)?;
        RemoteImage::find(&reference, &docker_access(&reference, insecure).await?, None).await
    };
    match find.await {
        Ok(_) => false,
        Err(error) if matches!(error.downcast_ref(), Some(Failure::NotFound)) => true,
        Err(error) => {
            tracing::warn!("cannot tell whether the registry still has {image}: {error:#}");
            false
        }
    }
}

/// Pushes the image with Docker's stored credentials. Returns false if the repository already had it.
pub(crate) async fn push(image: &PackedImage, repository: &str, insecure: &[String]) -> anyhow::Result<bool> {
    let reference = parse_reference(&image.name_in(repository)?)?;
    let send = async {
        let access = docker_access(&reference, insecure).await?;
        let auth = auth(access.logins.first());
        let reader = client(&reference, &access, Some(READ_TIMEOUT)).await?;
        match reader.fetch_manifest_digest(&reference, &auth).await.map_err(Failure::from) {
            Ok(digest) if digest == image.digest() => return Ok(false),
            Err(error @ Failure::Broken(_)) => return Err(error.into()),
            // Some registries deny that a repository can be read until the first push has made it.
            _ => {}
        }
        // The read timeout would also count the time that an upload takes.
        let writer = client(&reference, &access, None).await?;
        writer.store_auth_if_needed(reference.resolve_registry(), &auth).await;
        match timeout(PUSH_TIMEOUT, upload(&writer, &reference, image)).await.map(|sent| sent.map_err(Failure::from)) {
            Ok(Ok(())) => Ok(true),
            Ok(Err(Failure::Denied)) => Err(denied(&access)),
            Ok(Err(error)) => Err(error.into()),
            Err(_) => bail!("it took more than {}", humantime::format_duration(PUSH_TIMEOUT)),
        }
    };
    send.await.with_context(|| format!("cannot push {reference}"))
}

async fn upload(client: &Client, reference: &Reference, image: &PackedImage) -> oci_client::errors::Result<()> {
    let layer = ReaderStream::with_capacity(tokio::fs::File::open(&image.layer).await?, UPLOAD_CHUNK_BYTES);
    client.push_blob_stream(reference, layer.err_into(), &image.layer_digest, Some(image.size())).await?;
    client.push_blob(reference, image.config.clone(), &digest_of(&image.config)).await?;
    let media_type = HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
    client.push_manifest_raw(reference, image.manifest.clone(), media_type).await.map(drop)
}

async fn docker_access(reference: &Reference, insecure: &[String]) -> anyhow::Result<Access> {
    let mut access = Access::default();
    access.allow_insecure(reference, insecure);
    access.add_docker_login(reference).await?;
    Ok(access)
}

async fn client(reference: &Reference, access: &Access, read_timeout: Option<Duration>) -> anyhow::Result<Client> {
    crate::crypto::install();
    let is_local = is_loopback(reference.registry());
    let proxy = ["HTTP_PROXY", "http_proxy"].into_iter().flat_map(env::var).find(|proxy| !proxy.is_empty());
    let config = ClientConfig {
        protocol: if is_local || access.is_insecure { ClientProtocol::Http } else { ClientProtocol::Https },
        // Registries disagree about the sizes of chunks, and all of them take a blob in one piece.
        use_monolithic_push: true,
        connect_timeout: Some(CONNECT_TIMEOUT),
        read_timeout,
        user_agent: concat!("tapline/", env!("CARGO_PKG_VERSION")),
        // A proxy cannot reach our loopback, and the client makes exceptions only for a proxy that it is given.
        http_proxy: proxy.filter(|_| is_local),
        no_proxy: Some("localhost,127.0.0.0/8".into()),
        ..ClientConfig::default()
    };
    // Building it blocks while it reads the system's certificates.
    tokio::task::spawn_blocking(|| Client::try_from(config)).await?.context("cannot set up a client for the registry")
}

fn auth(login: Option<&Login>) -> RegistryAuth {
    login.map_or(RegistryAuth::Anonymous, |login| RegistryAuth::Basic(login.username.clone(), login.password.clone()))
}

fn denied(access: &Access) -> anyhow::Error {
    let what = if access.logins.is_empty() { "access without a login" } else { "access with the login given" };
    let problems: String = access.problems.iter().map(|problem| format!("; {problem}")).collect();
    anyhow!("the registry denied {what}{problems}")
}

/// An error of the client, without its URL. After a redirect to a storage service, that URL holds a signature.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the registry denied access")]
    Denied,
    #[error("the registry does not have it")]
    NotFound,
    #[error("the registry answered {0}")]
    Answered(String),
    #[error("{0}")]
    Broken(String),
}

impl Failure {
    fn broken(error: anyhow::Error) -> Self {
        Self::Broken(shortened(&error.root_cause().to_string()))
    }
}

impl From<OciDistributionError> for Failure {
    fn from(error: OciDistributionError) -> Self {
        match error {
            OciDistributionError::UnauthorizedError { .. }
            | OciDistributionError::AuthenticationFailure(_)
            | OciDistributionError::ServerError { code: 401 | 403, .. } => Self::Denied,
            OciDistributionError::ServerError { code: 404, .. } => Self::NotFound,
            OciDistributionError::ServerError { code, message, .. } => {
                Self::Answered(shortened(&format!("{code} {message}")))
            }
            OciDistributionError::RegistryError { envelope, .. } => match envelope.errors.first().map(|it| &it.code) {
                Some(OciErrorCode::Denied | OciErrorCode::Unauthorized) => Self::Denied,
                Some(OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown) => Self::NotFound,
                _ => Self::Answered(shortened(&envelope.to_string())),
            },
            OciDistributionError::RequestError(error) => {
                let step = if error.is_connect() { "cannot connect to the registry" } else { "a request failed" };
                let cause = Self::broken(error.without_url().into()).to_string();
                // This is how rustls reports a server that answers in plain HTTP.
                let hint =
                    cause.contains("InvalidContentType").then_some("; for plain HTTP, see --insecure-registries");
                Self::Broken(format!("{step}: {cause}{}", hint.unwrap_or_default()))
            }
            error => Self::Broken(shortened(&error.to_string())),
        }
    }
}

fn shortened(text: &str) -> String {
    text.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_MESSAGE_CHARS).collect()
}
