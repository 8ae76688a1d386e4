//! `GET /metrics` and `/healthz`, and what both services' collectors share.

use std::{convert::Infallible, fmt, sync::Arc};

use bytes::Bytes;
use http::{Response, StatusCode, Uri, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::RwLock;
use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric, text},
    metrics::{MetricType, counter::ConstCounter},
    registry::Registry,
};
use tokio::net::TcpListener;

use crate::{contract::Key, net::accept};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn serve(listener: TcpListener, registry: Arc<RwLock<Registry>>) -> Infallible {
    loop {
        let (socket, _) = accept(&listener).await;
        let registry = registry.clone();
        let service = service_fn(move |request| answer(registry.clone(), request.uri().clone()));
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service));
    }
}

async fn answer(registry: Arc<RwLock<Registry>>, uri: Uri) -> anyhow::Result<Response<Full<Bytes>>> {
    if uri.path() == "/healthz" {
        return Ok(Response::default());
    } else if uri.path() != "/metrics" {
        return Ok(Response::builder()
            .status(StatusCode::NOT_FOUND)
            .body("only /metrics and /healthz are served here\n".into())?);
    }
    // With thousands of functions this takes long enough to hold up requests.
    let page = tokio::task::spawn_blocking(move || {
        let mut page = String::new();
        text::encode(&mut page, &registry.read()).map(|()| page)
    });
    Ok(Response::builder().header(CONTENT_TYPE, OPEN_METRICS).body(page.await??.into())?)
}

pub(crate) fn function_labels(function: &Key) -> [(&'static str, &str); 2] {
    [("function_namespace", function.namespace.as_str()), ("function_name", function.name.as_str())]
}

/// Writes one family. As in Fission, a series appears with its first event.
pub(crate) fn counters(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    series: impl Iterator<Item = (impl EncodeLabelSet, u64)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
    for (labels, value) in series.filter(|(_, value)| *value > 0) {
        ConstCounter::new(value).encode(family.encode_family(&labels)?)?;
    }
    Ok(())
}
