//! The gRPC client for an executor.

mod leader;
mod lease;
mod listing;
mod queue;
pub(super) mod redial;
mod url;

use std::{net::SocketAddr, path::Path, time::Duration};

use futures_util::{Stream, StreamExt, TryStreamExt, future, stream, stream::BoxStream};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use tonic::transport::{Channel, Endpoint};
use tower::{BoxError, ServiceExt, service_fn};

use self::leader::LeaderChannel;
pub use self::lease::Lease;
pub(crate) use self::{lease::LeaseStream, queue::DeliveryStream, redial::Redial, url::ExecutorUrl};
use super::{
    Error, ExpiredTerms, FromRouter, Hello, InvalidField, RouteUpdate, TermStatus, ToRouter,
    tls::Connector,
    wire::{self, CONNECTION_WINDOW, MAX_MESSAGE_BYTES, pb},
};

/// The limit for the TCP connection alone. The handshakes that follow may take the rest of the search for the leader.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Without pings, a connection to a machine that has vanished would never be seen to fail.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(3);

/// A connection to the executor that leads. Clones share it, and it redials by itself.
///
/// After a fail-over one call may fail; the next finds the new leader.
#[derive(Clone, Debug)]
pub struct Client {
    channel: LeaderChannel,
}

impl Client {
    /// Connects to a URL such as `http://127.0.0.1:50051`.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::dial(&url.parse()?).await
    }

    /// Connects with mutual TLS, using the `tls.crt`, `tls.key` and `ca.crt` in a folder.
    ///
    /// The files are read again at each redial. Whatever the URL's host, the executor's certificate must have the DNS
    /// name `tapline-executor`; the client's must have `tapline-admin` or `tapline-router`.
    ///
    /// ```no_run
    /// # async fn example() -> Result<(), tapline::contract::Error> {
    /// let client = tapline::contract::Client::connect_tls("https://127.0.0.1:50051", "certificates").await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn connect_tls(url: &str, certificates: impl AsRef<Path>) -> Result<Self, Error> {
        Self::dial(&url.parse::<ExecutorUrl>()?.with_certificates(certificates.as_ref())?).await
    }

    pub(crate) async fn dial(url: &ExecutorUrl) -> Result<Self, Error> {
        let (client, _) = Self::dial_within(url, redial::FIRST_TIMEOUT, ExpiredTerms::Any).await?;
        Ok(client)
    }

    async fn dial_within(
        url: &ExecutorUrl,
        timeout: Duration,
        fallbacks: ExpiredTerms,
    ) -> Result<(Self, Option<TermStatus>), Error> {
        if url.lacks_certificates() {
            return Err(Error::Invalid(format!("{url} needs certificates: use Client::connect_tls")));
        }
        let (channel, term) = LeaderChannel::find(url, timeout, fallbacks).await?;
        Ok((Self { channel }, term))
    }

    fn executor(&self) -> pb::executor_client::ExecutorClient<LeaderChannel> {
        pb::executor_client::ExecutorClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    fn admin(&self) -> pb::admin_client::AdminClient<LeaderChannel> {
        pb::admin_client::AdminClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(crate) async fn control(
        &self,
        hello: Hello,
        later: impl Stream<Item = FromRouter> + Send + 'static,
    ) -> Result<BoxStream<'static, Result<ToRouter, Error>>, Error> {
        let requests =
            stream::iter([wire::control::encode_hello(hello)]).chain(later.map(wire::control::encode_request));
        let responses = self.executor().control(requests).await.map_err(Error::from_status)?;
        Ok(decode_stream(responses.into_inner(), wire::control::decode_response))
    }

    pub(crate) async fn watch_routes(&self) -> Result<BoxStream<'static, Result<RouteUpdate, Error>>, Error> {
        let responses = self.executor().watch_routes(pb::WatchRoutesRequest {}).await.map_err(Error::from_status)?;
        Ok(decode_stream(responses.into_inner(), wire::routes::decode_update))
    }
}

async fn connect(url: &ExecutorUrl, address: SocketAddr) -> Result<Channel, tonic::transport::Error> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?
        .origin(url.uri.clone())
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // h2 never lowers its count of these resets, and reaching a limit would end every lease on the connection.
        .http2_max_local_error_reset_streams(None);
    match &url.tls {
        Some(tls) => connect_with_tls(endpoint, tls.clone()).await,
        None => endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await,
    }
}

/// Uses our own TLS connector, because tonic's would never pick up renewed certificates.
async fn connect_with_tls(endpoint: Endpoint, tls: Connector) -> Result<Channel, tonic::transport::Error> {
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let connector = service_fn(move |uri: http::Uri| {
        let tcp = tcp.clone();
        let tls = tls.clone();
        async move { Ok::<_, BoxError>(TokioIo::new(tls.connect(tcp.oneshot(uri).await?.into_inner()).await?)) }
    });
    // This also bounds the channel's own redials, which no search is waiting for.
    endpoint.connect_timeout(redial::LONGEST_TIMEOUT).connect_with_connector(connector).await
}

fn decode_stream<Wire: Send + 'static, Typed: Send + 'static>(
    messages: tonic::Streaming<Wire>,
    decode: fn(Wire) -> Result<Option<Typed>, InvalidField>,
) -> BoxStream<'static, Result<Typed, Error>> {
    let messages = messages.map_err(Error::from_status);
    messages.try_filter_map(move |message| future::ready(decode(message).map_err(Error::from))).boxed()
}
