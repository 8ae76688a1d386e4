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

/// The contents of `tls.crt`, `tls.key` and `ca.crt`.
type Files = [Vec<u8>; 3];

fn read_files(folder: &Path) -> anyhow::Result<Files> {
    let read = |name: &str| {
        let mut bytes = Vec::new();
        File::open(folder.join(name))
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is larger than {MAX_FILE_BYTES} bytes");
        Ok(bytes)
    };
    Ok([read("tls.crt")?, read("tls.key")?, read("ca.crt")?])
}

fn parse([chain, key, ca]: &Files) -> anyhow::Result<Credentials> {
    let certificates = |name: &str, pem: &[u8]| {
        let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        all.ok().filter(|all| !all.is_empty()).ok_or_else(|| anyhow!("{name} is not a list of PEM certificates"))
    };
    let mut roots = RootCertStore::empty();
    for root in certificates("ca.crt", ca)? {
        roots.add(root).context("ca.crt has an unusable certificate")?;
    }
    // The parser's error is dropped, because it can quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| anyhow!("tls.key is not a PEM private key"))?;
    Ok(Credentials { chain: certificates("tls.crt", chain)?, key, roots })
}

pub(super) struct Folder<Config> {
    path: PathBuf,
    build: fn(Credentials) -> anyhow::Result<Config>,
    last_good: Mutex<LastGood<Config>>,
}

struct LastGood<Config> {
    files: Files,
    config: Arc<Config>,
    /// What is wrong with the newer files, if anything. It is kept so that it is logged only once.
    problem: Option<String>,
}

impl<Config: Send + Sync + 'static> Folder<Config> {
    pub fn open(path: &Path, build: fn(Credentials) -> anyhow::Result<Config>) -> anyhow::Result<Arc<Self>> {
        let load = || {
            let files = read_files(path)?;
            anyhow::Ok(LastGood { config: Arc::new(build(parse(&files)?)?), files, problem: None })
        };
        let last_good = load().with_context(|| format!("the certificates in {} are unusable", path.display()))?;
        Ok(Arc::new(Self { path: path.to_owned(), build, last_good: Mutex::new(last_good) }))
    }

    /// Rereads the files on every call. That costs less than a handshake, and notices every way of replacing a file.
    pub async fn current(self: &Arc<Self>) -> io::Result<Arc<Config>> {
        let folder = self.clone();
        Ok(tokio::task::spawn_blocking(move || folder.refresh()).await?)
    }

    fn refresh(&self) -> Arc<Config> {
        let mut last_good = self.last_good.lock();
        let problem = self.reload(&mut last_good).err().map(|error| format!("{error:#}"));
        if let Some(problem) = problem.as_ref().filter(|_| problem != last_good.problem) {
            warn!(folder = %self.path.display(), "keeping the earlier certificates: {problem}");
        }
        last_good.problem = problem;
        last_good.config.clone()
    }

    fn reload(&self, last_good: &mut LastGood<Config>) -> anyhow::Result<()> {
        let files = read_files(&self.path)?;
        if files != last_good.files {
            last_good.config = Arc::new((self.build)(parse(&files)?)?);
            last_good.files = files;
            info!(folder = %self.path.display(), "using new certificates");
        }
        Ok(())
    }
}
