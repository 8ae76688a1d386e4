//! `tapline.v1.Admin`, on top of [`AdminApi`].

use futures_util::{StreamExt, stream, stream::BoxStream};
use tonic::{Request, Response, Status};

use super::{Adapter, AdminApi, Peer, Reply, invalid};
use crate::contract::{
    Error, Filter, Key, Page, PodName, Query,
    tls::Role,
    wire::{admin as wire, history, logs, optional_time, pb, traffic},
};

fn query(size: Option<u32>, token: Option<String>, filter: Filter) -> Result<Query, Status> {
    wire::decode_query(size, token, filter, wire::decode_cursor).map_err(invalid)
}

fn encode_page<Row, Wire>(page: Page<Row>, encode: fn(Row) -> Wire) -> (Vec<Wire>, Option<String>) {
    (page.rows.into_iter().map(encode).collect(), page.next.map(wire::encode_cursor))
}

/// Returns the caller's name for the log. It refuses routers, which face the internet and so may only read listings.
fn require_operator<Message>(request: &Request<Message>) -> Result<String, Status> {
    match Peer::of(request) {
        Some(Peer { role: Some(Role::Router), .. }) => Err(Error::Denied.into_status()),
        peer => Ok(peer.map_or_else(|| "unknown".to_owned(), |peer| peer.to_string())),
    }
}

#[tonic::async_trait]
impl<Api: AdminApi> pb::admin_server::Admin for Adapter<Api> {
    type WatchEventsStream = BoxStream<'static, Result<pb::WatchEventsResponse, Status>>;
    type ReadLogsStream = BoxStream<'static, Result<pb::ReadLogsResponse, Status>>;

    async fn list_functions(&self, request: Request<pb::ListFunctionsRequest>) -> Reply<pb::ListFunctionsResponse> {
        let pb::ListFunctionsRequest { page_size, page_token, namespace, name, versions } = request.into_inner();
        let versions = versions.unwrap_or_default();
        let query = query(page_size, page_token, Filter { namespace, name, versions, ..Filter::default() })?;
        let (functions, next_page_token) = encode_page(self.api()?.functions(query).await, wire::encode_function);
        Ok(Response::new(pb::ListFunctionsResponse { functions, next_page_token }))
    }

    async fn list_leases(&self, request: Request<pb::ListLeasesRequest>) -> Reply<pb::ListLeasesResponse> {
        let pb::ListLeasesRequest { page_size, page_token, namespace, name, pod, holder, versions } =
            request.into_inner();
        let versions = versions.unwrap_or_default();
        let query =
            query(page_size, page_token, Filter { namespace, name, pod, holder, versions, ..Filter::default() })?;
        let (leases, next_page_token) = encode_page(self.api()?.leases(query).await, wire::encode_lease);
        Ok(Response::new(pb::ListLeasesResponse { leases, next_page_token }))
    }

    async fn list_pods(&self, request: Request<pb::ListPodsRequest>) -> Reply<pb::ListPodsResponse> {
        let pb::ListPodsRequest { page_size, page_token, namespace, name, pod, versions } = request.into_inner();
        let versions = versions.unwrap_or_default();
        let query = query(page_size, page_token, Filter { namespace, name, pod, versions, ..Filter::default() })?;
        let (pods, next_page_token) = encode_page(self.api()?.pods(query).await, wire::encode_pod);
        Ok(Response::new(pb::ListPodsResponse { pods, next_page_token }))
    }

    async fn list_waiters(&self, request: Request<pb::ListWaitersRequest>) -> Reply<pb::ListWaitersResponse> {
        let pb::ListWaitersRequest { page_size, page_token, namespace, name, holder, versions } = request.into_inner();
        let versions = versions.unwrap_or_default();
        let query = query(page_size, page_token, Filter { namespace, name, holder, versions, ..Filter::default() })?;
        let (waiters, next_page_token) = encode_page(self.api()?.waiters(query).await, wire::encode_waiter);
        Ok(Response::new(pb::ListWaitersResponse { waiters, next_page_token }))
    }

    async fn list_events(&self, request: Request<pb::ListEventsRequest>) -> Reply<pb::ListEventsResponse> {
        let pb::ListEventsRequest { page_size, page_token, namespace, name, pod, kinds } = request.into_inner();
        let filter = Filter { namespace, name, pod, kinds: wire::decode_kinds(kinds), ..Filter::default() };
        let query = wire::decode_query(page_size, page_token, filter, |serial| serial.parse().ok()).map_err(invalid)?;
        let Page { rows, next } = self.api()?.events(&query);
        let events = rows.into_iter().map(wire::encode_event).collect();
        Ok(Response::new(pb::ListEventsResponse { events, next_page_token: next.map(|serial| serial.to_string()) }))
    }

    async fn watch_events(&self, request: Request<pb::WatchEventsRequest>) -> Reply<Self::WatchEventsStream> {
        let pb::WatchEventsRequest { namespace, name, pod, kinds } = request.into_inner();
        let filter = Filter { namespace, name, pod, kinds: wire::decode_kinds(kinds), ..Filter::default() };
        let events = self.api()?.watch_events(filter.without_blanks());
        let encode = |event| pb::WatchEventsResponse { event: wire::encode_event(event) };
        Ok(Response::new(events.map(move |event| event.map(encode).map_err(Error::into_status)).boxed()))
    }

    async fn list_costs(&self, _: Request<pb::ListCostsRequest>) -> Reply<pb::ListCostsResponse> {
        let namespaces = self.api()?.costs().into_iter().map(traffic::encode_cost).collect();
        Ok(Response::new(pb::ListCostsResponse { namespaces }))
    }

    async fn list_history(&self, request: Request<pb::ListHistoryRequest>) -> Reply<pb::ListHistoryResponse> {
        require_operator(&request)?;
        let pb::ListHistoryRequest { page_size, page_token, namespace, name, since } = request.into_inner();
        let filter = Filter { namespace, name, versions: true, ..Filter::default() };
        let query = wire::decode_query(page_size, page_token, filter, |id| id.parse().ok()).map_err(invalid)?;
        let Page { rows, next } = self.api()?.history(&query, optional_time("since", since).map_err(invalid)?);
        let entries = rows.into_iter().map(history::encode_entry).collect();
        Ok(Response::new(pb::ListHistoryResponse { entries, next_page_token: next.map(|id| id.to_string()) }))
    }

    async fn get_traffic(&self, request: Request<pb::GetTrafficRequest>) -> Reply<pb::GetTrafficResponse> {
        require_operator(&request)?;
        let request = request.into_inner();
        let function = Key::new(&request.namespace, &request.name).map_err(invalid)?;
        Ok(Response::new(traffic::encode_recent(self.api()?.traffic(function).await.map_err(Error::into_status)?)))
    }

    async fn read_logs(&self, request: Request<pb::ReadLogsRequest>) -> Reply<Self::ReadLogsStream> {
        require_operator(&request)?;
        let query = logs::decode_query(request.into_inner()).map_err(invalid)?;
        let batches = self.api()?.logs(query).await.map_err(Error::into_status)?;
        Ok(Response::new(batches.flat_map(|batch| stream::iter(logs::encode_batch(batch))).map(Ok).boxed()))
    }

    async fn warm_function(&self, request: Request<pb::WarmFunctionRequest>) -> Reply<pb::WarmFunctionResponse> {
        let caller = require_operator(&request)?;
        let request = request.into_inner();
        let function = Key::new(&request.namespace, &request.name).map_err(invalid)?;
        let info = self.api()?.warm(function, request.pods().max(1), caller).await.map_err(Error::into_status)?;
        Ok(Response::new(pb::WarmFunctionResponse { function: wire::encode_function(info) }))
    }

    async fn drain_pod(&self, request: Request<pb::DrainPodRequest>) -> Reply<pb::DrainPodResponse> {
        let caller = require_operator(&request)?;
        let pod = PodName::new(request.into_inner().pod).map_err(invalid)?;
        let info = self.api()?.drain(pod, caller).await.map_err(Error::into_status)?;
        Ok(Response::new(pb::DrainPodResponse { pod: wire::encode_pod(info) }))
    }
}
