//! The `Admin` calls. Listings are read to their last page.

use std::time::SystemTime;

use futures_util::stream::BoxStream;
use tonic::{Code, Response, Status};

use super::{Client, decode_stream};
use crate::contract::{
    Error, Event, Filter, FunctionInfo, FunctionMeta, HistoryEntry, InvalidField, Key, LeaseInfo, LogBatch, LogQuery,
    Namespace, PodInfo, PodTime, RecentTraffic, WaiterInfo,
    wire::{admin as wire, history, logs, pb, traffic},
};

impl Client {
    /// The current [`FunctionMeta`] of one function. A `name` such as `hello:hello-v2` means that version.
    pub async fn function(&self, namespace: &str, name: &str) -> Result<FunctionMeta, Error> {
        let key = Key::new(namespace, name)?;
        let found = self.functions_in(&Filter::function(namespace, name)).await?.pop();
        found.map(|info| info.meta).ok_or_else(|| Error::no_function(&key))
    }

    /// Every function, in order of namespace and name, without its versions.
    pub async fn functions(&self) -> Result<Vec<FunctionInfo>, Error> {
        self.functions_in(&Filter::default()).await
    }

    /// Every slot that is taken.
    pub async fn leases(&self) -> Result<Vec<LeaseInfo>, Error> {
        self.leases_in(&Filter { versions: true, ..Filter::default() }).await
    }

    /// The functions that match the filter.
    pub async fn functions_in(&self, filter: &Filter) -> Result<Vec<FunctionInfo>, Error> {
        let fetch = |page_token| async move {
            let Filter { namespace, name, .. } = filter.clone();
            let request = pb::ListFunctionsRequest {
                page_size: None,
                page_token,
                namespace,
                name,
                versions: Some(filter.versions),
            };
            let page = self.admin().list_functions(request).await?.into_inner();
            Ok((page.functions, page.next_page_token))
        };
        all_pages(fetch, wire::decode_function).await
    }

    /// The leases that match the filter.
    pub async fn leases_in(&self, filter: &Filter) -> Result<Vec<LeaseInfo>, Error> {
        let fetch = |page_token| async move {
            let Filter { namespace, name, pod, holder, .. } = filter.clone();
            let request = pb::ListLeasesRequest {
                page_size: None,
                page_token,
                namespace,
                name,
                pod,
                holder,
                versions: Some(filter.versions),
            };
            let page = self.admin().list_leases(request).await?.into_inner();
            Ok((page.leases, page.next_page_token))
        };
        all_pages(fetch, wire::decode_lease).await
    }

    /// Pods, each with the reason that it exists.
    pub async fn pods(&self, filter: &Filter) -> Result<Vec<PodInfo>, Error> {
        let fetch = |page_token| async move {
            let Filter { namespace, name, pod, .. } = filter.clone();
            let request = pb::ListPodsRequest {
                page_size: None,
                page_token,
                namespace,
                name,
                pod,
                versions: Some(filter.versions),
            };
            let page = self.admin().list_pods(request).await?.into_inner();
            Ok((page.pods, page.next_page_token))
        };
        all_pages(fetch, wire::decode_pod).await
    }

    /// Requests that wait for a slot, by function and holder.
    pub async fn waiters(&self, filter: &Filter) -> Result<Vec<WaiterInfo>, Error> {
        let fetch = |page_token| async move {
            let Filter { namespace, name, holder, .. } = filter.clone();
            let request = pb::ListWaitersRequest {
                page_size: None,
                page_token,
                namespace,
                name,
                holder,
                versions: Some(filter.versions),
            };
            let page = self.admin().list_waiters(request).await?.into_inner();
            Ok((page.waiters, page.next_page_token))
        };
        all_pages(fetch, wire::decode_waiter).await
    }

    /// The newest events, newest first: at most `limit`, and 1,000.
    pub async fn events(&self, filter: &Filter, limit: u32) -> Result<Vec<Event>, Error> {
        let Filter { namespace, name, pod, kinds, .. } = filter.clone();
        let kinds = wire::encode_kinds(&kinds);
        let request = pb::ListEventsRequest { page_size: Some(limit), page_token: None, namespace, name, pod, kinds };
        let page = self.admin().list_events(request).await.map_err(Error::from_status)?.into_inner();
        Ok(page.events.into_iter().take(limit as usize).map(wire::decode_event).collect::<Result<_, _>>()?)
    }

    /// Every event from the moment that this returns.
    pub async fn watch_events(&self, filter: &Filter) -> Result<BoxStream<'static, Result<Event, Error>>, Error> {
        let Filter { namespace, name, pod, kinds, .. } = filter.clone();
        let request = pb::WatchEventsRequest { namespace, name, pod, kinds: wire::encode_kinds(&kinds) };
        let responses = self.admin().watch_events(request).await.map_err(Error::from_status)?;
        Ok(decode_stream(responses.into_inner(), |response| wire::decode_event(response.event).map(Some)))
    }

    /// Empty for an executor of a release that keeps no costs.
    pub(crate) async fn costs(&self) -> Result<Vec<(Namespace, PodTime)>, Error> {
        let costs = if_implemented(self.admin().list_costs(pb::ListCostsRequest {}).await)?.unwrap_or_default();
        Ok(costs.namespaces.into_iter().map(traffic::decode_cost).collect::<Result<_, _>>()?)
    }

    /// `None` for an executor of a release that keeps no requests.
    pub(crate) async fn traffic(&self, function: &Key) -> Result<Option<RecentTraffic>, Error> {
        let request =
            pb::GetTrafficRequest { namespace: function.namespace.to_string(), name: function.name.to_string() };
        Ok(if_implemented(self.admin().get_traffic(request).await)?.map(traffic::decode_recent).transpose()?)
    }

    /// The entries whose ids are above `after`, oldest first.
    pub(crate) async fn history(
        &self,
        filter: &Filter,
        since: Option<SystemTime>,
        after: u64,
    ) -> Result<Vec<HistoryEntry>, Error> {
        let fetch = |page_token: Option<String>| async move {
            let Filter { namespace, name, .. } = filter.clone();
            let page_token = page_token.or(Some(after.to_string()));
            let request =
                pb::ListHistoryRequest { page_size: None, page_token, namespace, name, since: since.map(Into::into) };
            let page = self.admin().list_history(request).await?.into_inner();
            Ok((page.entries, page.next_page_token))
        };
        Ok(all_pages(fetch, history::decode_entry).await?.into_iter().flatten().collect())
    }

    pub(crate) async fn logs(&self, query: LogQuery) -> Result<BoxStream<'static, Result<LogBatch, Error>>, Error> {
        let responses = self.admin().read_logs(logs::encode_query(query)).await.map_err(Error::from_status)?;
        Ok(decode_stream(responses.into_inner(), |batch| logs::decode_batch(batch).map(Some)))
    }

    /// Returns when the function has this many pods, or as many as its `concurrency` allows.
    pub async fn warm(&self, namespace: &str, name: &str, pods: u32) -> Result<FunctionInfo, Error> {
        let request =
            pb::WarmFunctionRequest { namespace: namespace.to_owned(), name: name.to_owned(), pods: Some(pods) };
        let response = self.admin().warm_function(request).await.map_err(Error::from_status)?;
        Ok(wire::decode_function(response.into_inner().function)?)
    }

    /// Has a pod retired once its requests have ended, without waiting for that.
    pub async fn drain(&self, pod: &str) -> Result<PodInfo, Error> {
        let request = pb::DrainPodRequest { pod: pod.to_owned() };
        Ok(wire::decode_pod(self.admin().drain_pod(request).await.map_err(Error::from_status)?.into_inner().pod)?)
    }
}

async fn all_pages<Wire, Typed, Fetching>(
    fetch: impl Fn(Option<String>) -> Fetching,
    decode: fn(Wire) -> Result<Typed, InvalidField>,
) -> Result<Vec<Typed>, Error>
where
    Fetching: Future<Output = Result<(Vec<Wire>, Option<String>), tonic::Status>>,
{
    let mut rows = Vec::new();
    let mut token = None;
    loop {
        let (page, next) = fetch(token).await.map_err(Error::from_status)?;
        for row in page {
            rows.push(decode(row)?);
        }
        token = next.filter(|token| !token.is_empty());
        if token.is_none() {
            return Ok(rows);
        }
    }
}

fn if_implemented<Message>(reply: Result<Response<Message>, Status>) -> Result<Option<Message>, Error> {
    match reply {
        Err(status) if status.code() == Code::Unimplemented => Ok(None),
        reply => Ok(Some(reply.map_err(Error::from_status)?.into_inner())),
    }
}
