//! Builds the client for the API server. It is kube's usual stack, but speaks HTTP/2, so that watches share
//! connections.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Context;
use http::{Request, uri::Scheme};
use http_body_util::BodyExt;
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
    config::KubeConfigOptions,
};
use tower::{BoxError, ServiceBuilder, retry::RetryLayer, service_fn};

use super::{
    connections::{Connections, Sent},
    pages::with_small_pages,
};

/// A client for the cluster that `KUBECONFIG` names, or else the one that this process runs in. It shares no
/// connection with any other client.
pub(crate) async fn connect() -> anyhow::Result<Client> {
    client_for(Config::infer().await.map_err(kube::Error::InferConfig)?)
}

/// The settings of a kubeconfig's context, or without one of its current context.
pub(crate) async fn config_of(context: Option<String>) -> anyhow::Result<Config> {
    if context.is_none() {
        return Config::infer().await.context("cannot find a cluster (set KUBECONFIG)");
    }
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    Config::from_kubeconfig(&options).await.context("cannot use --context")
}

fn client_for(config: Config) -> anyhow::Result<Client> {
    // HTTP/2 is agreed on in the TLS handshake with the API server. Any other way there is left to kube.
    let is_direct_tls = config.cluster_url.scheme() == Some(&Scheme::HTTPS) && config.proxy_url.is_none();
    let client = if is_direct_tls { http2_client(config)? } else { Client::try_from(config)? };
    Ok(with_small_pages(client))
}

fn http2_client(config: Config) -> anyhow::Result<Client> {
    let connections = Arc::new(Connections::new(&config)?);
    let http1 = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector()?);
    let send = service_fn(move |request: Request<Body>| {
        let connections = connections.clone();
        let http1 = http1.clone();
        async move {
            let response = match connections.send(request).await? {
                Sent::Response(response) => response,
                Sent::NeedsHttp1(request) => http1.request(request).await?.map(BodyExt::boxed_unsync),
            };
            Ok::<_, BoxError>(response)
        }
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.default_retry.then(|| RetryLayer::new(RetryPolicy::server_retry())))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service(send);
    Ok(Client::new(service, config.default_namespace))
}
