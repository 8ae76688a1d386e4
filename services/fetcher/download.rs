//! Downloads archives and the layers of images, and caches those that have a checksum.

use std::{
    collections::VecDeque,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use http::HeaderMap;
use parking_lot::Mutex;
use reqwest::{Client, Url, redirect};
use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempPath};
use tokio::{io::AsyncWriteExt, sync::OnceCell, time::timeout};

use crate::{
    net,
    oci::{Access, Reference, RemoteImage},
};

const MAX_DOWNLOAD_BYTES: u64 = 1 << 30;
const MAX_LAYERS: usize = 256;
/// The least recently used archive or layer beyond these is deleted.
const MAX_CACHED_ARCHIVES: usize = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Ends a download from a server that sends just often enough to avoid the read timeout.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub(super) struct Downloads {
    folder: PathBuf,
    /// The most recently used comes first.
    cache: Mutex<VecDeque<Arc<CacheEntry>>>,
}

struct CacheEntry {
    url: String,
    sha256: String,
    file: OnceCell<Arc<TempPath>>,
}

impl Downloads {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, cache: Mutex::default() }
    }

    /// Without a checksum the content may have changed, so it is downloaded each time.
    pub async fn get(&self, url: &str, sha256: Option<&str>, signature: &HeaderMap) -> anyhow::Result<Arc<TempPath>> {
        let fresh = || async { download(url, sha256, signature, &self.folder, MAX_DOWNLOAD_BYTES).await.map(Arc::new) };
        match sha256 {
            Some(sha256) => self.entry(url, sha256).file.get_or_try_init(fresh).await.cloned(),
            None => fresh().await,
        }
    }

    /// Returns the image's layers, the lowest first. The manifest is read each time, since a tag may have moved.
    pub async fn get_layers(&self, image: &Reference, access: &Access) -> anyhow::Result<Vec<Arc<TempPath>>> {
        let pull = async {
            let found = RemoteImage::find(image, access, None).await?;
            ensure!(found.layers().len() <= MAX_LAYERS, "it has more than {MAX_LAYERS} layers");
            let bytes = found.layers().iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size.unsigned_abs()));
            ensure!(bytes <= MAX_DOWNLOAD_BYTES, "its layers are larger than {MAX_DOWNLOAD_BYTES} bytes");
            let mut files = Vec::new();
            for layer in found.layers() {
                let fresh = || async {
                    let (file, path) = NamedTempFile::with_prefix_in("download-", &self.folder)?.into_parts();
                    found.read_blob(layer, tokio::fs::File::from_std(file)).await.map(|()| Arc::new(path))
                };
                files.push(self.entry(image.registry(), &layer.digest).file.get_or_try_init(fresh).await?.clone());
            }
            Ok(files)
        };
        let pulled = timeout(TOTAL_TIMEOUT, pull).await.unwrap_or_else(|_| Err(anyhow!("it takes too long")));
        pulled.with_context(|| format!("cannot pull {image}"))
    }

    fn entry(&self, url: &str, sha256: &str) -> Arc<CacheEntry> {
        let mut cache = self.cache.lock();
        let known = cache.iter().position(|entry| entry.url == url && entry.sha256 == sha256);
        let entry = known
            .and_then(|index| cache.remove(index))
            .unwrap_or_else(|| Arc::new(CacheEntry { url: url.into(), sha256: sha256.into(), file: OnceCell::new() }));
        cache.push_front(entry.clone());
        cache.truncate(MAX_CACHED_ARCHIVES);
        entry
    }
}

async fn download(
    url: &str,
    sha256: Option<&str>,
    signature: &HeaderMap,
    folder: &Path,
    max_bytes: u64,
) -> anyhow::Result<TempPath> {
    let url = Url::parse(url).context("the archive's URL is not valid")?;
    ensure!(matches!(url.scheme(), "http" | "https"), "the archive's URL must begin with http:// or https://");
    // Credentials and query strings are often secrets.
    let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
    let (file, actual) =
        save(url, signature, folder, max_bytes).await.with_context(|| format!("cannot download {shown}"))?;
    if let Some(expected) = sha256 {
        ensure!(actual == expected, "{shown} has the SHA-256 checksum {actual}, but the package says {expected}");
    }
    Ok(file)
}

/// Returns the file with its checksum.
async fn save(url: Url, signature: &HeaderMap, folder: &Path, max_bytes: u64) -> anyhow::Result<(TempPath, String)> {
    let is_local = is_loopback(&url);
    let is_signed = !signature.is_empty();
    let folder = folder.to_owned();
    let prepare =
        move || anyhow::Ok((client(is_local, is_signed)?, NamedTempFile::with_prefix_in("download-", folder)?));
    let (client, file) = tokio::task::spawn_blocking(prepare).await??;
    let (file, path) = file.into_parts();
    let mut file = tokio::fs::File::from_std(file);

    let mut response = client.get(url).headers(signature.clone()).send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    let announced = response.content_length().unwrap_or(0);
    let mut received = 0;
    let mut digest = Sha256::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        received += chunk.len() as u64;
        ensure!(received.max(announced) <= max_bytes, "it is larger than {max_bytes} bytes");
        digest.update(&chunk);
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    Ok((path, hex::encode(digest.finalize())))
}

/// Blocks while it reads the system's certificates.
fn client(is_local: bool, is_signed: bool) -> reqwest::Result<Client> {
    let builder = || {
        let builder = net::internet_client()
            .user_agent(concat!("tapline/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .timeout(TOTAL_TIMEOUT);
        // A signature must reach only the server that it was made for, so neither a redirect's target nor a proxy.
        let builder = if is_signed { builder } else { builder.redirect(redirect::Policy::default()) };
        if is_local || is_signed { builder.no_proxy() } else { builder }
    };
    // A system without certificates trusts no server, but can still use plain HTTP.
    builder().build().or_else(|_| builder().tls_certs_only([]).build())
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fetcher::testing::Server;

    fn sha256(content: &str) -> String {
        hex::encode(Sha256::digest(content))
    }

    #[tokio::test]
    async fn a_checksummed_archive_is_downloaded_once_and_any_other_each_time() {
        let server = Server::answering(200, "code").await;
        let folder = tempfile::tempdir().unwrap();
        let downloads = Downloads::new(folder.path().into());
        let url = server.url("/a");
        let sum = sha256("code");
        let unsigned = HeaderMap::new();
        for file in futures_util::future::join_all((0..5).map(|_| downloads.get(&url, Some(&sum), &unsigned))).await {
            assert_eq!(std::fs::read_to_string(&*file.unwrap()).unwrap(), "code");
        }
        assert_eq!(server.requests().len(), 1);
        downloads.get(&url, None, &unsigned).await.unwrap();
        downloads.get(&url, None, &unsigned).await.unwrap();
        assert_eq!(server.requests().len(), 3);
    }

    #[tokio::test]
    async fn only_so_many_archives_are_kept() {
        let server = Server::answering(200, "code").await;
        let folder = tempfile::tempdir().unwrap();
        let downloads = Downloads::new(folder.path().into());
        for number in 0..=MAX_CACHED_ARCHIVES {
            downloads.get(&server.url(&format!("/{number}")), Some(&sha256("code")), &HeaderMap::new()).await.unwrap();
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), MAX_CACHED_ARCHIVES);
    }

    #[tokio::test]
    async fn failures_say_why_leave_nothing_and_show_no_secret() {
        let folder = tempfile::tempdir().unwrap();
        let good = Server::answering(200, "0123456789").await;
        let missing = Server::answering(404, "").await;
        let unlistening = tokio::net::TcpSocket::new_v4().unwrap();
        unlistening.bind(([127, 0, 0, 1], 0).into()).unwrap();
        for (address, sum, max_bytes, reason) in [
            (good.address, Some(sha256("other")), 10, "but the package says"),
            (good.address, None, 9, "larger than 9 bytes"),
            (missing.address, None, 10, "404 Not Found"),
            (unlistening.local_addr().unwrap(), None, 10, "cannot download"),
        ] {
            let url = format!("http://me:hunter2@{address}/a.zip?token=hunter2");
            let error = format!(
                "{:#}",
                download(&url, sum.as_deref(), &HeaderMap::new(), folder.path(), max_bytes).await.unwrap_err()
            );
            assert!(error.contains(reason) && error.contains(&format!("http://{address}/a.zip")), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
            assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        }
    }

    #[tokio::test]
    async fn an_unsigned_download_follows_a_redirect_and_sends_no_referer() {
        let target = Server::answering(200, "code").await;
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/a?token=hunter2", listener.local_addr().unwrap());
        let app = axum::Router::new().fallback(axum::response::Redirect::temporary(&target.url("/b")));
        tokio::spawn(net::serve(listener, app, net::ServerLimits::DEFAULT));
        let folder = tempfile::tempdir().unwrap();
        download(&url, Some(&sha256("code")), &HeaderMap::new(), folder.path(), 4).await.unwrap();
        assert!(!target.requests()[0].headers().contains_key("referer"));
    }

    #[test]
    fn loopback_is_known_in_every_spelling() {
        for (host, expected) in [("localhost", true), ("127.0.0.9", true), ("[::1]", true), ("example.com", false)] {
            assert_eq!(is_loopback(&Url::parse(&format!("http://{host}:80/")).unwrap()), expected, "{host}");
        }
    }
}
