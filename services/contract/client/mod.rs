//! The calling side of the contract.

mod lease;
mod listing;
mod url;

use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt, future, stream, stream::BoxStream};
use tonic::transport::Channel;

pub use self::lease::Lease;
pub(crate) use self::{lease::LeaseStream, url::ExecutorUrl};
use super::{
    Error, FromRouter, Hello, InvalidField, RouteUpdate, ToRouter,
    wire::{MAX_MESSAGE_BYTES, pb},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Without pings, a connection to a lost machine would last for ever.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// h2 closes a connection whose unread small frames pass half of this.
const CONNECTION_WINDOW: u32 = 16 << 20;

/// A connection to an executor. Clones share it, and it redials by itself.
#[derive(Clone, Debug)]
pub struct Client {
    channel: Channel,
}

impl Client {
    /// Connects to a URL such as `http://127.0.0.1:50051`.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::dial(&url.parse()?).await
    }

    pub(crate) async fn dial(url: &ExecutorUrl) -> Result<Self, Error> {
        let endpoint = Channel::builder(url.uri().clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_connection_window_size(CONNECTION_WINDOW)
            // The count never falls, and reaching it would end every lease on the connection.
            .http2_max_local_error_reset_streams(None);
        let channel = endpoint.connect().await.map_err(|error| {
            Error::Unreachable(format!(
                "cannot reach the executor at {url}: {}",
                anyhow::Error::from(error).root_cause()
            ))
        })?;
        Ok(Self { channel })
    }

    fn executor(&self) -> pb::executor_client::ExecutorClient<Channel> {
        pb::executor_client::ExecutorClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    fn admin(&self) -> pb::admin_client::AdminClient<Channel> {
        pb::admin_client::AdminClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(crate) async fn control(
        &self,
        hello: Hello,
        later: impl Stream<Item = FromRouter> + Send + 'static,
    ) -> Result<BoxStream<'static, Result<ToRouter, Error>>, Error> {
        let requests = stream::iter([hello.into()]).chain(later.map(pb::ControlRequest::from));
        let responses = self.executor().control(requests).await.map_err(Error::from_status)?;
        Ok(typed(responses.into_inner(), pb::ControlResponse::typed))
    }

    pub(crate) async fn watch_routes(&self) -> Result<BoxStream<'static, Result<RouteUpdate, Error>>, Error> {
        let responses = self.executor().watch_routes(pb::WatchRoutesRequest {}).await.map_err(Error::from_status)?;
        Ok(typed(responses.into_inner(), pb::WatchRoutesResponse::typed))
    }
}

fn typed<Wire: Send + 'static, Typed: Send + 'static>(
    messages: tonic::Streaming<Wire>,
    decode: fn(Wire) -> Result<Option<Typed>, InvalidField>,
) -> BoxStream<'static, Result<Typed, Error>> {
    let messages = messages.map_err(Error::from_status);
    messages.try_filter_map(move |message| future::ready(decode(message).map_err(Error::from))).boxed()
}
