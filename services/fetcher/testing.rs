//! Values and a server for the tests of whatever fetches and loads.

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http::{Request, StatusCode};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Folders, Loader, PublicKey, Sidecar, SidecarSettings};
use crate::{
    catalog::{Archive, Code, DataSet, Environment, Mount, Variables},
    contract::{FetcherEndpoint, FunctionMeta, Generation, Key, Name, Namespace, ResourceVersion, Revision, Uid},
    net::{self, ServerLimits},
};

pub(crate) fn environment(name: &str) -> Environment {
    Environment {
        key: Key::new("default", name).unwrap(),
        revision: Revision::new("1").unwrap(),
        version: 3,
        pool_size: 0,
        image: String::new(),
        keep_archive: false,
        workload: None,
        variables: Variables::default(),
        host: None,
        builder: Default::default(),
    }
}

pub(crate) fn literal(environment: Environment, content: impl Into<Bytes>) -> Code {
    Code {
        environment: Arc::new(environment),
        archive: Archive::Literal(content.into()),
        entry_point: String::new(),
        secrets: Vec::new(),
        config_maps: Vec::new(),
        variables: None,
        build: None,
    }
}

pub(crate) fn data_set(name: &str, key: &str, value: &'static str) -> Mount {
    let set = DataSet { key: Key::new("default", name).unwrap(), entries: [(key.to_owned(), value.into())].into() };
    Mount { set: Arc::new(set), path: None }
}

pub(crate) fn meta(name: &str) -> FunctionMeta {
    FunctionMeta::new(
        Namespace::new("default").unwrap(),
        Name::new(name).unwrap(),
        Uid::new("u").unwrap(),
        ResourceVersion::new("7").unwrap(),
        Generation::new(2).unwrap(),
    )
}

/// Gives every request the same answer, and remembers it.
pub(crate) struct Server {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Request<Bytes>>>>,
}

impl Server {
    pub async fn answering(status: u16, body: impl Into<Bytes>) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").await.unwrap(), status, body.into())
    }

    pub fn on(listener: TcpListener, status: u16, answer: Bytes) -> Self {
        let server = Self { address: listener.local_addr().unwrap(), requests: Arc::default() };
        let requests = server.requests.clone();
        let record = move |request: axum::extract::Request| async move {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            requests.lock().push(Request::from_parts(head, body));
            (StatusCode::from_u16(status).unwrap(), axum::body::Body::from(answer))
        };
        tokio::spawn(net::serve(listener, axum::Router::new().fallback(record), ServerLimits::DEFAULT));
        server
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn requests(&self) -> Vec<Request<Bytes>> {
        self.requests.lock().clone()
    }
}

pub(crate) fn loader() -> Loader {
    Loader::new(&[7; 32], Some(b"master".to_vec())).unwrap()
}

/// A sidecar that obeys [`loader`].
pub(crate) struct Pod {
    pub fetcher: FetcherEndpoint,
    pub root: TempDir,
    settings: SidecarSettings,
    serving: AbortOnDropHandle<()>,
}

impl Pod {
    pub async fn start(uid: &str, runtime: SocketAddr) -> Self {
        let root = tempfile::tempdir().unwrap();
        let settings = SidecarSettings {
            pod_uid: Uid::new(uid).unwrap(),
            loader_key: PublicKey::parse(&loader().public_key()).unwrap(),
            runtime,
            folders: Folders::below(root.path()),
            state: root.path().join("state"),
        };
        let (fetcher, serving) = Self::serve(&settings).await;
        Self { fetcher, root, settings, serving }
    }

    pub async fn restart(&mut self) {
        (self.fetcher, self.serving) = Self::serve(&self.settings).await;
    }

    async fn serve(settings: &SidecarSettings) -> (FetcherEndpoint, AbortOnDropHandle<()>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let fetcher = FetcherEndpoint { address: listener.local_addr().unwrap(), pod_uid: settings.pod_uid.clone() };
        let serving = Sidecar::new(settings.clone()).unwrap().serve(listener, std::future::pending());
        (fetcher, AbortOnDropHandle::new(tokio::spawn(serving)))
    }
}
