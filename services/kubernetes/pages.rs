//! Keeps the pages of a list small in bytes. The API server counts a page in objects, and one can hold over a megabyte.
//!
//! A page that grows too large is given up, and asked for again with fewer objects. The caller sees only a short page,
//! which a server may always send.

use std::{collections::HashMap, sync::Arc};

use http::{Method, Request, Response, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tower::{BoxError, service_fn};

/// Only a page of one object may be larger.
const MAX_PAGE_BYTES: usize = 2 << 20;
const LIMIT: &str = "limit=";

/// How many objects the next page of each resource, such as `packages`, should have at most.
type PageSizes = Mutex<HashMap<String, usize>>;

pub(super) fn with_small_pages(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let sizes = Arc::<PageSizes>::default();
    Client::new(service_fn(move |request| send(client.clone(), sizes.clone(), request)), namespace)
}

async fn send(client: Client, sizes: Arc<PageSizes>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let Some(asked) = limit_of(request.uri()).filter(|_| request.method() == Method::GET) else {
        return Ok(client.send(request).await?);
    };
    let (head, _) = request.into_parts();
    let resource = head.uri.path().rsplit('/').next().unwrap_or_default();
    let mut limit = sizes.lock().get(resource).map_or(asked, |size| asked.min(*size));
    loop {
        let mut page = Request::from_parts(head.clone(), Body::empty());
        *page.uri_mut() = with_limit(&head.uri, limit)?;
        let (answer, body) = client.send(page).await?.into_parts();
        let max_bytes = if limit > 1 { MAX_PAGE_BYTES } else { usize::MAX };
        match Limited::new(body, max_bytes).collect().await {
            Ok(body) => {
                let body = body.to_bytes();
                // As many objects of this size would fill half a page. It at most doubles, since sizes vary.
                let next = (limit.saturating_mul(MAX_PAGE_BYTES / 2) / body.len().max(MAX_PAGE_BYTES / 4)).max(1);
                sizes.lock().insert(resource.to_owned(), next);
                return Ok(Response::from_parts(answer, body.into()));
            }
            Err(error) if error.is::<LengthLimitError>() => limit = limit.div_ceil(4),
            Err(error) => return Err(error),
        }
    }
}

fn limit_of(uri: &Uri) -> Option<usize> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(LIMIT))?.parse().ok()
}

fn with_limit(uri: &Uri, limit: usize) -> Result<Uri, BoxError> {
    let others = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.starts_with(LIMIT));
    Ok(format!("{}?{}&{LIMIT}{limit}", uri.path(), others.collect::<Vec<_>>().join("&")).parse()?)
}

#[cfg(test)]
mod tests {
    use std::{future::ready, time::Duration};

    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::{Api, ResourceExt, api::ListParams};
    use serde_json::json;

    use super::*;
    use crate::kubernetes::api::list_paged;

    #[tokio::test]
    async fn a_list_arrives_whole_in_pages_that_shrink_for_large_objects_and_grow_again() {
        let sizes = [vec![10; 30], vec![300_000; 12], vec![MAX_PAGE_BYTES], vec![10; 200]].concat();
        let count = sizes.len();
        let server = service_fn(move |request: Request<Body>| {
            let from = request.uri().query().unwrap().split('&').find_map(|pair| pair.strip_prefix("continue="));
            let from = from.map_or(0, |from| from.parse().unwrap());
            let to = count.min(from + limit_of(request.uri()).unwrap());
            let item = |at: usize| {
                format!(r#"{{"metadata": {{"name": "{at}"}}, "data": {{"a": "{}"}}}}"#, "x".repeat(sizes[at]))
            };
            let metadata = json!({"continue": (to < count).then(|| to.to_string())});
            let items: Vec<_> = (from..to).map(item).collect();
            let page = format!(r#"{{"metadata": {metadata}, "items": [{}]}}"#, items.join(","));
            ready(Ok::<_, BoxError>(Response::new(Body::from(page.into_bytes()))))
        });
        let client = with_small_pages(Client::new(server, "default"));
        let api = Api::<ConfigMap>::all(client.clone());
        let mut params = ListParams::default().limit(20);
        let mut lengths = Vec::new();
        loop {
            let page = api.list(&params).await.unwrap();
            let bytes: usize = page.iter().map(|it| it.data.as_ref().unwrap()["a"].len()).sum();
            assert!(bytes < MAX_PAGE_BYTES || page.items.len() == 1, "{bytes}");
            lengths.push(page.items.len());
            params.continue_token = page.metadata.continue_;
            if params.continue_token.is_none() {
                break;
            }
        }
        assert_eq!((lengths[0], lengths[lengths.len() - 2]), (20, 20), "{lengths:?}");

        let mut names = Vec::new();
        let each = |it: ConfigMap| names.push(it.name_any());
        list_paged(&api, ListParams::default().limit(100), Duration::from_secs(60), each).await.unwrap();
        assert_eq!(names, (0..count).map(|at| at.to_string()).collect::<Vec<_>>());
    }
}
