//! The `Admin` listings, read to their last page.

use super::Client;
use crate::contract::{Error, Filter, FunctionInfo, FunctionMeta, InvalidField, Key, LeaseInfo, wire::pb};

impl Client {
    /// The current [`FunctionMeta`] of one function.
    pub async fn function(&self, namespace: &str, name: &str) -> Result<FunctionMeta, Error> {
        let key = Key::new(namespace, name)?;
        let filter = Filter { namespace: Some(namespace.to_owned()), name: Some(name.to_owned()) };
        let found = self.functions_in(&filter).await?.pop();
        found.map(|info| info.meta).ok_or_else(|| Error::no_function(&key))
    }

    /// Every function, in order of namespace and name.
    pub async fn functions(&self) -> Result<Vec<FunctionInfo>, Error> {
        self.functions_in(&Filter::default()).await
    }

    /// Every slot that is taken.
    pub async fn leases(&self) -> Result<Vec<LeaseInfo>, Error> {
        self.leases_in(&Filter::default()).await
    }

    pub(crate) async fn functions_in(&self, filter: &Filter) -> Result<Vec<FunctionInfo>, Error> {
        let fetch = |page_token| async move {
            let Filter { namespace, name } = filter.clone();
            let request = pb::ListFunctionsRequest { page_size: None, page_token, namespace, name };
            let page = self.admin().list_functions(request).await?.into_inner();
            Ok((page.functions, page.next_page_token))
        };
        all_pages(fetch, pb::FunctionInfo::typed).await
    }

    pub(crate) async fn leases_in(&self, filter: &Filter) -> Result<Vec<LeaseInfo>, Error> {
        let fetch = |page_token| async move {
            let Filter { namespace, name } = filter.clone();
            let request = pb::ListLeasesRequest { page_size: None, page_token, namespace, name };
            let page = self.admin().list_leases(request).await?.into_inner();
            Ok((page.leases, page.next_page_token))
        };
        all_pages(fetch, pb::LeaseInfo::typed).await
    }
}

async fn all_pages<Wire, Typed, Fetching>(
    fetch: impl Fn(Option<String>) -> Fetching,
    typed: fn(Wire) -> Result<Typed, InvalidField>,
) -> Result<Vec<Typed>, Error>
where
    Fetching: Future<Output = Result<(Vec<Wire>, Option<String>), tonic::Status>>,
{
    let (mut rows, mut token) = (Vec::new(), None);
    loop {
        let (page, next) = fetch(token).await.map_err(Error::from_status)?;
        for row in page {
            rows.push(typed(row)?);
        }
        token = next.filter(|token| !token.is_empty());
        if token.is_none() {
            return Ok(rows);
        }
    }
}
