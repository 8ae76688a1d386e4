//! A lease from its holder's side.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future, stream};
use tokio::sync::{mpsc, oneshot};
use tonic::{Request, metadata::MetadataMap};

use super::Client;
use crate::contract::{
    Acquire, Error, FunctionMeta, Grant, LeaseEvent, STICKY_WAIT, StickyAcquire, StickyKey, TRACEPARENT,
    wire::{lease as wire, pb::lease_response::Kind},
};

impl Client {
    /// Waits for a slot on one of the function's pods, starting a pod if need be.
    ///
    /// Dropping the future withdraws the request, so a timeout around it leaks nothing.
    pub async fn lease(&self, function: &FunctionMeta) -> Result<Lease, Error> {
        self.acquire(Acquire::direct(function.clone())).await
    }

    /// Like [`Self::lease`], but on the pod to which routers send requests with this key. If that pod has no free slot
    /// within 250 ms, the lease is on another. The key is ignored unless the function has `spec.state.sticky`.
    ///
    /// Only a hash of the key is sent.
    pub async fn lease_with_key(&self, function: &FunctionMeta, key: impl AsRef<[u8]>) -> Result<Lease, Error> {
        let sticky = Some(StickyAcquire { key: StickyKey::of(key), wait: STICKY_WAIT });
        self.acquire(Acquire { sticky, ..Acquire::direct(function.clone()) }).await
    }

    async fn acquire(&self, acquire: Acquire) -> Result<Lease, Error> {
        let (sender, mut events) = mpsc::unbounded_channel();
        let (stream, read_events) = self.open_lease(acquire, move |event| drop(sender.send(event)));
        tokio::spawn(read_events);
        match events.recv().await {
            Some(LeaseEvent::Granted(grant)) => Ok(Lease { stream, grant, events, recalled: false }),
            Some(LeaseEvent::Ended(Err(error))) => Err(error),
            _ => Err(Error::Unreachable("the executor ended the stream without a grant".into())),
        }
    }

    /// Opens a lease's stream. The future makes the call and passes on its events.
    ///
    /// The future must be spawned and run to its end. Dropping it resets the HTTP/2 stream, and enough resets close the
    /// connection.
    pub(crate) fn open_lease<OnEvent: FnMut(LeaseEvent) + Send + 'static>(
        &self,
        acquire: Acquire,
        mut on_event: OnEvent,
    ) -> (LeaseStream, impl Future<Output = ()> + Send + use<OnEvent>) {
        let trace = acquire.trace;
        let (release, released) = oneshot::channel();
        let released = released.into_stream().filter_map(|idle| future::ready(idle.ok().map(wire::encode_release)));
        let mut requests = Request::new(stream::iter([wire::encode_acquire(acquire)]).chain(released));
        *requests.metadata_mut() =
            MetadataMap::from_headers(trace.iter().map(|trace| (TRACEPARENT, trace.header())).collect());
        let mut executor = self.executor();
        let read_events = async move {
            let read = async {
                // Boxed, so that the task does not stay as large as the call for as long as the lease is held.
                let mut responses = Box::pin(executor.lease(requests)).await.map_err(Error::from_status)?.into_inner();
                drop(executor);
                while let Some(response) = responses.message().await.map_err(Error::from_status)? {
                    match response.kind {
                        Some(Kind::Granted(granted)) => {
                            on_event(LeaseEvent::Granted(Arc::new(wire::decode_grant(granted)?)))
                        }
                        Some(Kind::Recall(_)) => on_event(LeaseEvent::Recalled),
                        Some(Kind::Traced(_)) => on_event(LeaseEvent::Traced),
                        None => {}
                    }
                }
                Ok(())
            };
            let end = read.await;
            on_event(LeaseEvent::Ended(end));
        };
        (LeaseStream { release: Some(release) }, read_events)
    }
}

/// The sending half of a lease's stream. Dropping it releases the slot, or withdraws the acquire.
#[derive(Debug)]
#[must_use = "dropping this gives the slot back"]
pub(crate) struct LeaseStream {
    release: Option<oneshot::Sender<Duration>>,
}

impl LeaseStream {
    /// Releases a slot whose last request ended `idle` ago.
    pub fn release_after(&mut self, idle: Duration) {
        if let Some(release) = self.release.take() {
            // A stream that has already ended needs no release.
            let _ = release.send(idle);
        }
    }

    /// Ends the stream and keeps the slot, for a router that will list it in its next hello.
    pub fn detach(mut self) {
        self.release = None;
    }
}

impl Drop for LeaseStream {
    fn drop(&mut self) {
        self.release_after(Duration::ZERO);
    }
}

/// One slot on one pod: the right to have one request there at a time.
///
/// Dropping it gives the slot back. So does a panic, a cancelled task, or the death of the process.
#[derive(Debug)]
#[must_use = "dropping a lease gives its slot back; hold it until the response has been read"]
pub struct Lease {
    stream: LeaseStream,
    grant: Arc<Grant>,
    events: mpsc::UnboundedReceiver<LeaseEvent>,
    recalled: bool,
}

impl Lease {
    /// The lease's name in listings and logs.
    pub fn id(&self) -> &str {
        &self.grant.lease_id
    }

    /// Where the pod speaks HTTP/1.1.
    pub fn address(&self) -> SocketAddr {
        self.grant.address
    }

    /// The pod's name.
    pub fn pod(&self) -> &str {
        self.grant.pod.as_str()
    }

    /// The function as it was at the grant.
    pub fn function(&self) -> &FunctionMeta {
        &self.grant.function
    }

    /// Whether this is the pod's first lease.
    pub fn is_cold_start(&self) -> bool {
        self.grant.cold_start
    }

    /// Whether the function is once-only, so that the lease is good for a single request.
    pub fn is_once_only(&self) -> bool {
        self.grant.once
    }

    /// Whether the pod is a replica of a newdeploy or container function, and takes any number of requests at once.
    pub fn is_shared(&self) -> bool {
        self.grant.shared
    }

    /// Resolves when no new request may be sent: the pod is draining or dead, or the executor is lost.
    ///
    /// Finish the request in flight, then drop the lease. This is safe to cancel.
    pub async fn recalled(&mut self) {
        if !self.recalled {
            self.events.recv().await;
            self.recalled = true;
        }
    }

    /// Like dropping the lease, but returns only once the executor has the slot back, or is lost.
    pub async fn release(mut self) {
        self.stream.release_after(Duration::ZERO);
        while self.events.recv().await.is_some() {}
    }
}
