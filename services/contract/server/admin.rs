//! `tapline.v1.Admin`, on top of [`AdminApi`].

use std::sync::Arc;

use futures_util::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};

use super::{AdminApi, Peer, invalid};
use crate::contract::{
    Error, EventKind, Filter, Key, Page, PodName,
    tls::Role,
    wire::{event_query, pb, query, token},
};

pub(super) struct Adapter<Api>(pub Arc<Api>);

type Reply<Message> = Result<Response<Message>, Status>;

fn encoded<Row, Wire>(
    page: Result<Page<Row>, Error>,
    encode: fn(Row) -> Wire,
) -> Result<(Vec<Wire>, Option<String>), Status> {
    let page = page.map_err(Error::into_status)?;
    Ok((page.rows.into_iter().map(encode).collect(), page.next.map(token)))
}

/// Returns the caller's name for the log. It refuses routers, which face the internet and so may only read.
fn require_operator<Message>(request: &Request<Message>) -> Result<String, Status> {
    match Peer::of(request) {
        Some(Peer { role: Some(Role::Router), .. }) => Err(Error::Denied.into_status()),
        peer => Ok(peer.map_or_else(|| "unknown".to_owned(), |peer| peer.to_string())),
    }
}

fn kinds(numbers: Vec<i32>) -> Vec<EventKind> {
    numbers.into_iter().map(EventKind::numbered).collect()
}

#[tonic::async_trait]
impl<Api: AdminApi> pb::admin_server::Admin for Adapter<Api> {
    type WatchEventsStream = BoxStream<'static, Result<pb::WatchEventsResponse, Status>>;

    async fn list_functions(&self, request: Request<pb::ListFunctionsRequest>) -> Reply<pb::ListFunctionsResponse> {
        let pb::ListFunctionsRequest { page_size, page_token, namespace, name } = request.into_inner();
        let query = query(page_size, page_token, Filter { namespace, name, ..Filter::default() }).map_err(invalid)?;
        let (functions, next_page_token) = encoded(self.0.functions(query).await, pb::FunctionInfo::new)?;
        Ok(Response::new(pb::ListFunctionsResponse { functions, next_page_token }))
    }

    async fn list_leases(&self, request: Request<pb::ListLeasesRequest>) -> Reply<pb::ListLeasesResponse> {
        let pb::ListLeasesRequest { page_size, page_token, namespace, name, pod, holder } = request.into_inner();
        let filter = Filter { namespace, name, pod, holder, ..Filter::default() };
        let query = query(page_size, page_token, filter).map_err(invalid)?;
        let (leases, next_page_token) = encoded(self.0.leases(query).await, pb::LeaseInfo::new)?;
        Ok(Response::new(pb::ListLeasesResponse { leases, next_page_token }))
    }

    async fn list_pods(&self, request: Request<pb::ListPodsRequest>) -> Reply<pb::ListPodsResponse> {
        let pb::ListPodsRequest { page_size, page_token, namespace, name, pod } = request.into_inner();
        let query =
            query(page_size, page_token, Filter { namespace, name, pod, ..Filter::default() }).map_err(invalid)?;
        let (pods, next_page_token) = encoded(self.0.pods(query).await, pb::PodInfo::new)?;
        Ok(Response::new(pb::ListPodsResponse { pods, next_page_token }))
    }

    async fn list_waiters(&self, request: Request<pb::ListWaitersRequest>) -> Reply<pb::ListWaitersResponse> {
        let pb::ListWaitersRequest { page_size, page_token, namespace, name, holder } = request.into_inner();
        let filter = Filter { namespace, name, holder, ..Filter::default() };
        let query = query(page_size, page_token, filter).map_err(invalid)?;
        let (waiters, next_page_token) = encoded(self.0.waiters(query).await, pb::WaiterInfo::new)?;
        Ok(Response::new(pb::ListWaitersResponse { waiters, next_page_token }))
    }

    async fn list_events(&self, request: Request<pb::ListEventsRequest>) -> Reply<pb::ListEventsResponse> {
        let pb::ListEventsRequest { page_size, page_token, namespace, name, pod, kinds: wanted } = request.into_inner();
        let filter = Filter { namespace, name, pod, holder: None, kinds: kinds(wanted) };
        let (events, has_more) = self.0.events(&event_query(page_size, page_token, filter).map_err(invalid)?);
        let next_page_token = events.last().filter(|_| has_more).map(|event| event.serial.to_string());
        Ok(Response::new(pb::ListEventsResponse {
            events: events.into_iter().map(pb::Event::new).collect(),
            next_page_token,
        }))
    }

    async fn watch_events(&self, request: Request<pb::WatchEventsRequest>) -> Reply<Self::WatchEventsStream> {
        let pb::WatchEventsRequest { namespace, name, pod, kinds: wanted } = request.into_inner();
        let events =
            self.0.watch_events(Filter { namespace, name, pod, holder: None, kinds: kinds(wanted) }.without_blanks());
        let encode = |event| pb::WatchEventsResponse { event: pb::Event::new(event) };
        Ok(Response::new(events.map(move |event| event.map(encode).map_err(Error::into_status)).boxed()))
    }

    async fn warm_function(&self, request: Request<pb::WarmFunctionRequest>) -> Reply<pb::WarmFunctionResponse> {
        let caller = require_operator(&request)?;
        let request = request.into_inner();
        let function = Key::new(&request.namespace, &request.name).map_err(invalid)?;
        let info = self.0.warm(function, request.pods().max(1), caller).await.map_err(Error::into_status)?;
        Ok(Response::new(pb::WarmFunctionResponse { function: pb::FunctionInfo::new(info) }))
    }

    async fn drain_pod(&self, request: Request<pb::DrainPodRequest>) -> Reply<pb::DrainPodResponse> {
        let caller = require_operator(&request)?;
        let pod = PodName::new(request.into_inner().pod).map_err(invalid)?;
        let info = self.0.drain(pod, caller).await.map_err(Error::into_status)?;
        Ok(Response::new(pb::DrainPodResponse { pod: pb::PodInfo::new(info) }))
    }
}
