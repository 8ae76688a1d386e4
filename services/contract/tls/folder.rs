//! A folder of `tls.crt`, `tls.key` and `ca.crt`, which may be replaced while it is in use.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use parking_lot::Mutex;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tracing::{info, warn};

const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) struct Credentials {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
    pub roots: RootCertStore,
}

#[derive(PartialEq)]
struct Files {
    chain: Vec<u8>,
    key: Vec<u8>,
    roots: Vec<u8>,
}

impl Files {
    fn read(folder: &Path) -> anyhow::Result<Self> {
        let read = |name: &str| {
            let mut bytes = Vec::new();
            File::open(folder.join(name))
                .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
                .with_context(|| format!("cannot read {name}"))?;
            ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is larger than {MAX_FILE_BYTES} bytes");
            Ok(bytes)
        };
        Ok(Self { chain: read("tls.crt")?, key: read("tls.key")?, roots: read("ca.crt")? })
    }

    fn parse(&self) -> anyhow::Result<Credentials> {
        let certificates = |name: &str, pem: &[u8]| {
            let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
            all.ok().filter(|all| !all.is_empty()).ok_or_else(|| anyhow!("{name} is not a list of PEM certificates"))
        };
        let mut roots = RootCertStore::empty();
        for root in certificates("ca.crt", &self.roots)? {
            roots.add(root).context("ca.crt has an unusable certificate")?;
        }
        // The parser's own error can quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(&self.key).map_err(|_| anyhow!("tls.key is not a PEM private key"))?;
        Ok(Credentials { chain: certificates("tls.crt", &self.chain)?, key, roots })
    }
}

pub(super) struct Folder<Config> {
    path: PathBuf,
    build: fn(Credentials) -> anyhow::Result<Config>,
    last_good: Mutex<LastGood<Config>>,
}

struct LastGood<Config> {
    files: Files,
    config: Arc<Config>,
    /// What is wrong with the files that came after, so that it is logged once.
    complaint: Option<String>,
}

impl<Config: Send + Sync + 'static> Folder<Config> {
    pub fn open(path: &Path, build: fn(Credentials) -> anyhow::Result<Config>) -> anyhow::Result<Arc<Self>> {
        let load = || {
            let files = Files::read(path)?;
            anyhow::Ok(LastGood { config: Arc::new(build(files.parse()?)?), files, complaint: None })
        };
        let last_good = load().with_context(|| format!("the certificates in {} are unusable", path.display()))?;
        Ok(Arc::new(Self { path: path.to_owned(), build, last_good: Mutex::new(last_good) }))
    }

    /// Compares contents, which costs less than a handshake and misses no way of replacing a file.
    pub async fn current(self: &Arc<Self>) -> io::Result<Arc<Config>> {
        let folder = self.clone();
        Ok(tokio::task::spawn_blocking(move || folder.refresh()).await?)
    }

    fn refresh(&self) -> Arc<Config> {
        let mut last_good = self.last_good.lock();
        let complaint = self.reload(&mut last_good).err().map(|error| format!("{error:#}"));
        if let Some(complaint) = complaint.as_ref().filter(|_| complaint != last_good.complaint) {
            warn!(folder = %self.path.display(), "keeping the earlier certificates: {complaint}");
        }
        last_good.complaint = complaint;
        last_good.config.clone()
    }

    fn reload(&self, last_good: &mut LastGood<Config>) -> anyhow::Result<()> {
        let files = Files::read(&self.path)?;
        if files != last_good.files {
            last_good.config = Arc::new((self.build)(files.parse()?)?);
            last_good.files = files;
            info!(folder = %self.path.display(), "using new certificates");
        }
        Ok(())
    }
}
