//! Values and a server for the tests of whatever fetches and loads.

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::{
    catalog::{Archive, Code, DataSet, Environment, Variables},
    contract::{FunctionMeta, Generation, Key, Name, Namespace, ResourceVersion, Revision, Uid},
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
    }
}

pub(crate) fn literal(environment: Environment, content: impl Into<Bytes>) -> Code {
    Code {
        environment: Arc::new(environment),
        archive: Archive::Literal(content.into()),
        entry_point: String::new(),
        secrets: Vec::new(),
        config_maps: Vec::new(),
    }
}

pub(crate) fn data_set(name: &str, key: &str, value: &'static str) -> Arc<DataSet> {
    Arc::new(DataSet { key: Key::new("default", name).unwrap(), entries: [(key.to_owned(), value.into())].into() })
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
        let service = service_fn(move |request: Request<Incoming>| {
            let (requests, answer) = (requests.clone(), answer.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.unwrap().to_bytes();
                requests.lock().push(Request::from_parts(head, body));
                Response::builder().status(status).body(Full::new(answer))
            }
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
            }
        });
        server
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn requests(&self) -> Vec<Request<Bytes>> {
        self.requests.lock().clone()
    }
}
