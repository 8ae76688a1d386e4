//! `tapline.v1.Admin`, on top of [`AdminApi`].

use std::sync::Arc;

use tonic::{Request, Response, Status};

use super::{AdminApi, Peer, invalid};
use crate::contract::{
    Error,
    wire::{pb, query, token},
};

pub(super) struct Adapter<Api>(pub Arc<Api>);

fn log_caller<Message>(method: &str, request: &Request<Message>) {
    if let Some(peer) = Peer::of(request) {
        tracing::debug!("{method} called by {peer}");
    }
}

#[tonic::async_trait]
impl<Api: AdminApi> pb::admin_server::Admin for Adapter<Api> {
    async fn list_functions(
        &self,
        request: Request<pb::ListFunctionsRequest>,
    ) -> Result<Response<pb::ListFunctionsResponse>, Status> {
        log_caller("ListFunctions", &request);
        let pb::ListFunctionsRequest { page_size, page_token, namespace, name } = request.into_inner();
        let query = query(page_size, page_token, namespace, name).map_err(invalid)?;
        let page = self.0.functions(query).await.map_err(Error::into_status)?;
        let functions = page.rows.into_iter().map(pb::FunctionInfo::new).collect();
        Ok(Response::new(pb::ListFunctionsResponse { functions, next_page_token: page.next.map(token) }))
    }

    async fn list_leases(
        &self,
        request: Request<pb::ListLeasesRequest>,
    ) -> Result<Response<pb::ListLeasesResponse>, Status> {
        log_caller("ListLeases", &request);
        let pb::ListLeasesRequest { page_size, page_token, namespace, name } = request.into_inner();
        let query = query(page_size, page_token, namespace, name).map_err(invalid)?;
        let page = self.0.leases(query).await.map_err(Error::into_status)?;
        let leases = page.rows.into_iter().map(pb::LeaseInfo::new).collect();
        Ok(Response::new(pb::ListLeasesResponse { leases, next_page_token: page.next.map(token) }))
    }
}
