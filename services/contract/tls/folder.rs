//! A folder of `tls.crt`, `tls.key` and, for mutual TLS, `ca.crt`, which may be replaced while it is in use.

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
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Credentials {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
    /// Empty if the folder was opened without a CA.
    pub roots: RootCertStore,
}

#[derive(PartialEq)]
pub(crate) struct Files {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
    pub ca: Option<Vec<u8>>,
}

fn read_files(folder: &Path, needs_ca: bool) -> anyhow::Result<Files> {
    let read = |name: &str| {
        let mut bytes = Vec::new();
        File::open(folder.join(name))
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is larger than {MAX_FILE_BYTES} bytes");
        Ok(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes).to_vec())
    };
    Ok(Files { chain: read("tls.crt")?, key: read("tls.key")?, ca: needs_ca.then(|| read("ca.crt")).transpose()? })
}

pub(super) fn parse(Files { chain, key, ca }: &Files) -> anyhow::Result<Credentials> {
    let certificates = |name: &str, pem: &[u8]| {
        let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        all.ok().filter(|all| !all.is_empty()).ok_or_else(|| anyhow!("{name} is not a list of PEM certificates"))
    };
    let mut roots = RootCertStore::empty();
    if let Some(ca) = ca {
        for root in certificates("ca.crt", ca)? {
            roots.add(root).context("ca.crt has an unusable certificate")?;
        }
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

pub(super) struct Current<Config> {
    pub config: Arc<Config>,
    /// Whether it was made from earlier files, because the present ones are unusable.
    pub is_stale: bool,
}

impl<Config: Send + Sync + 'static> Folder<Config> {
    pub fn open(path: &Path, build: fn(Credentials) -> anyhow::Result<Config>) -> anyhow::Result<Arc<Self>> {
        Self::load(path, true, build)
    }

    pub fn open_without_ca(path: &Path, build: fn(Credentials) -> anyhow::Result<Config>) -> anyhow::Result<Arc<Self>> {
        Self::load(path, false, build)
    }

    fn load(
        path: &Path,
        needs_ca: bool,
        build: fn(Credentials) -> anyhow::Result<Config>,
    ) -> anyhow::Result<Arc<Self>> {
        let load = || {
            let files = read_files(path, needs_ca)?;
            anyhow::Ok(LastGood { config: Arc::new(build(parse(&files)?)?), files, problem: None })
        };
        let last_good = load().with_context(|| format!("the certificates in {} are unusable", path.display()))?;
        Ok(Arc::new(Self { path: path.to_owned(), build, last_good: Mutex::new(last_good) }))
    }

    /// Rereads the files on every call. That costs less than a handshake, and notices every way of replacing a file.
    pub async fn current(self: &Arc<Self>) -> io::Result<Arc<Config>> {
        let folder = self.clone();
        Ok(tokio::task::spawn_blocking(move || folder.refresh().config).await?)
    }

    /// Blocks while it rereads the files.
    pub fn refresh(&self) -> Current<Config> {
        let mut last_good = self.last_good.lock();
        let problem = self.reload(&mut last_good).err().map(|error| format!("{error:#}"));
        if let Some(problem) = problem.as_ref().filter(|_| problem != last_good.problem) {
            warn!(folder = %self.path.display(), "keeping the earlier certificates: {problem}");
        }
        last_good.problem = problem;
        Current { config: last_good.config.clone(), is_stale: last_good.problem.is_some() }
    }

    fn reload(&self, last_good: &mut LastGood<Config>) -> anyhow::Result<()> {
        let files = read_files(&self.path, last_good.files.ca.is_some())?;
        if files != last_good.files {
            last_good.config = Arc::new((self.build)(parse(&files)?)?);
            last_good.files = files;
            info!(folder = %self.path.display(), "using new certificates");
        }
        Ok(())
    }
}
