//! `tapline router`.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use clap::Args;
use tokio_util::sync::CancellationToken;

use super::{
    access::Access,
    flags::{Expected, Metrics, Traces, address, boolean, duration, fission_variable},
    limits::Limits,
};
use crate::{
    contract::{ExecutorUrl, tls::PublicAcceptor},
    net,
    router::{self, Fallback, Listeners, Options},
};

#[derive(Args)]
pub(super) struct Router {
    /// The executor's gRPC address
    #[arg(long, env = "TAPLINE_EXECUTOR", value_name = "URL", default_value = "http://127.0.0.1:50051")]
    executor: ExecutorUrl,
    /// How long to go on taking connections after SIGTERM, while load balancers catch up
    #[arg(long, env = "TAPLINE_SHUTDOWN_DELAY", value_name = "DURATION", default_value = "0s", value_parser = duration)]
    shutdown_delay: Duration,
    #[command(flatten)]
    certificates: super::tls::Certificates,
    #[command(flatten)]
    routing: Routing,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    traces: Traces,
}

#[derive(Args)]
pub(super) struct Routing {
    /// Where to take requests
    #[arg(long, env = "TAPLINE_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8888", value_parser = address)]
    listen: SocketAddr,
    /// Serve HTTPS on --listen, with the tls.crt and tls.key in this folder, which are reloaded when they change
    #[arg(long, env = "TAPLINE_PUBLIC_TLS", value_name = "DIR")]
    public_tls: Option<PathBuf>,
    /// The longest that an unused lease is kept; 0 takes one for each request [default: the function's idletimeout]
    #[arg(long, env = "TAPLINE_LEASE_KEEP", value_name = "DURATION", value_parser = duration)]
    lease_keep: Option<Duration>,
    /// The longest wait for a slot, and never under 300ms; a wait for a pod that is starting is not cut short
    #[arg(long, env = "TAPLINE_QUEUE_TIMEOUT", value_name = "DURATION", default_value = "60s", value_parser = duration)]
    queue_timeout: Duration,
    /// How long requests in flight may take to finish at shutdown
    #[arg(long, env = "TAPLINE_DRAIN_TIMEOUT", value_name = "DURATION", default_value = "60s", value_parser = duration)]
    drain_timeout: Duration,
    /// The most connections from callers; one function's requests may take half [default: 3/8 of the open-file limit, up to 24576]
    #[arg(long, env = "TAPLINE_MAX_CONNECTIONS", value_name = "COUNT", value_parser = clap::value_parser!(u32).range(2..=10_000_000))]
    max_connections: Option<u32>,
    /// The most memory for large heads and for uploads that wait; one function's requests may take half
    #[arg(long, env = "TAPLINE_MAX_BUFFERED_MIB", value_name = "MIB", default_value = "64", value_parser = clap::value_parser!(u16).range(1..))]
    max_buffered_mib: u16,
    /// How long a caller may stay idle, take over a request's head, or read nothing
    // The default is above the 60 s after which load balancers close their idle connections.
    #[arg(long, env = "TAPLINE_CLIENT_TIMEOUT", value_name = "DURATION", default_value = "75s", value_parser = positive_duration)]
    client_timeout: Duration,
    /// Match paths without decoding them [default: USE_ENCODED_PATH, or false]
    #[arg(long, env = "TAPLINE_USE_ENCODED_PATH", value_name = "BOOL", value_parser = boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    use_encoded_path: Option<bool>,
    /// How long a function with spec.streaming may send nothing [default: ROUTER_STREAM_IDLE_TIMEOUT, or 60s]
    #[arg(long, env = "TAPLINE_STREAM_IDLE_TIMEOUT", value_name = "DURATION", value_parser = positive_duration)]
    stream_idle_timeout: Option<Duration>,
    /// Fission's router, which gets the requests that have no route here
    #[arg(long, env = "TAPLINE_FALLBACK", value_name = "URL")]
    fallback: Option<Fallback>,
    /// The same for the internal listener
    #[arg(long, env = "TAPLINE_INTERNAL_FALLBACK", value_name = "URL")]
    internal_fallback: Option<Fallback>,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    access: Access,
}

fn positive_duration(text: &str) -> Result<Duration, Expected> {
    Some(duration(text)?).filter(|it| !it.is_zero()).ok_or(Expected("a duration above 0"))
}

impl Routing {
    pub fn listen(&self) -> anyhow::Result<Listeners> {
        Ok(Listeners { public: net::listen("router", "--listen", self.listen)?, internal: self.access.listen()? })
    }

    pub fn options(&self, executor: ExecutorUrl) -> anyhow::Result<Options> {
        let access = self.access.options()?;
        if self.internal_fallback.is_some() && !access.has_internal_port {
            tracing::warn!("--internal-fallback has no effect without --internal-listen");
        }
        let tls = self.public_tls.as_deref().map(PublicAcceptor::open).transpose().context("--public-tls")?;
        Ok(Options {
            executor,
            limits: self.limits.limits(),
            trusted_proxies: self.limits.trusted_proxies(tls.is_some()),
            tls: tls.map(Arc::new),
            stream_idle_timeout: self
                .stream_idle_timeout
                .or(fission_variable("ROUTER_STREAM_IDLE_TIMEOUT", positive_duration)?)
                .unwrap_or(Duration::from_secs(60)),
            fallback: self.fallback.clone(),
            internal_fallback: self.internal_fallback.clone(),
            lease_keep: self.lease_keep,
            queue_timeout: self.queue_timeout,
            drain_timeout: self.drain_timeout,
            max_connections: self.max_connections,
            max_buffered_bytes: usize::from(self.max_buffered_mib).saturating_mul(1 << 20),
            client_timeout: self.client_timeout,
            use_encoded_path: self.use_encoded_path.or(fission_variable("USE_ENCODED_PATH", boolean)?).unwrap_or(false),
            access,
        })
    }
}

impl Router {
    pub async fn serve(self, stop: CancellationToken) -> anyhow::Result<()> {
        self.traces.apply();
        let router = router::Router::new(self.routing.options(self.certificates.secure(self.executor)?)?)?;
        let listeners = self.routing.listen()?;
        router.register_metrics(&mut self.metrics.serve()?.write());
        let delayed = CancellationToken::new();
        let delay = async {
            stop.cancelled().await;
            router.disable_keep_alive();
            tokio::time::sleep(self.shutdown_delay).await;
            delayed.cancel();
        };
        tokio::join!(router.serve(listeners, &delayed), delay);
        Ok(())
    }
}
