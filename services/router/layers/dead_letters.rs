//! Serves Fission's routes for dead letters, which `fission fn dlq` calls. Only the internal port has them, since
//! they show callers' requests.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::Either;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    cors,
    enqueue::NotStored,
    service::{Handler, Middleware, OrBoxed},
};
use crate::{
    contract::{DeadLetterFilter, Error, InvalidField, InvocationState, Namespace, StoredCall},
    router::{
        leases::Functions,
        message::{Request, RequestBody, Response, json_line, not_found, plain},
    },
};

const PREFIX: &str = "/v1/async/dlq/";
const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct ServeDeadLetters {
    /// `None` on the public port.
    pub functions: Option<Arc<Functions>>,
}

impl<S: Handler<Request>> Middleware<Request, S> for ServeDeadLetters {
    type Inner = Request;
    type Future = OrBoxed<S::Future>;

    fn call(&self, request: Request, inner: &mut S) -> Self::Future {
        let Some(functions) = self.functions.as_ref().filter(|_| request.uri().path().starts_with(PREFIX)).cloned()
        else {
            return Either::Left(inner.call(request));
        };
        Either::Right(Box::pin(async move {
            Ok(answer(&functions, request).await.map_or_else(Refusal::response, |it| json_line(StatusCode::OK, &it)))
        }))
    }
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("{0}")]
    Field(#[from] InvalidField),
    #[error("{0}")]
    BadRequest(&'static str),
    #[error("the body is longer than 1 MiB")]
    TooLarge,
    #[error("the route does not take this method")]
    WrongMethod,
    #[error("a web page may not call this route")]
    FromBrowser,
    #[error("there is no such route or dead letter")]
    NotFound,
    #[error("{0}")]
    Executor(#[from] Error),
}

impl Refusal {
    fn response(self) -> Response {
        let status = match self {
            Self::Field(_) | Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::FromBrowser => return cors::forbidden(),
            Self::NotFound | Self::Executor(Error::NotFound(_)) => return not_found(),
            Self::Executor(error) => return NotStored::from(error).response(),
        };
        plain(status, format!("{self}\n"))
    }
}

type Query = HashMap<String, String>;

async fn answer(functions: &Functions, request: Request) -> Result<Value, Refusal> {
    let (head, body) = request.into_parts();
    let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned();
    let query: Query = query.filter(|(_, value)| !value.is_empty()).collect();
    // Without signatures, any page could have a browser on the same machine post a form that purges.
    if head.headers.contains_key(http::header::ORIGIN) {
        return Err(Refusal::FromBrowser);
    }
    // Ignoring this would purge the calls' dead letters in place of a topic's.
    if query.contains_key("queue") {
        return Err(Refusal::BadRequest("queue names a topic's dead letters, and Tapline has no topics"));
    }
    match (head.uri.path().strip_prefix(PREFIX).unwrap_or_default(), head.method) {
        ("list", Method::GET) => list(functions, &query).await,
        ("show", Method::GET) => show(functions, &query).await,
        ("redrive", Method::POST) => redrive(functions, body).await,
        ("purge", Method::POST) => {
            let filter = &filter(&query)?;
            Ok(json!({"count": functions.call_executor(|client| async move { client.purge(filter).await }).await?}))
        }
        ("list" | "show" | "redrive" | "purge", _) => Err(Refusal::WrongMethod),
        _ => Err(Refusal::NotFound),
    }
}

fn filter(query: &Query) -> Result<DeadLetterFilter, InvalidField> {
    let namespace = query.get("namespace").map(Namespace::new).transpose()?;
    Ok(DeadLetterFilter { namespace, ..DeadLetterFilter::default() })
}

async fn list(functions: &Functions, query: &Query) -> Result<Value, Refusal> {
    let filter = &filter(query)?;
    let limit = query.get("limit").map_or(Ok(0), |limit| limit.parse());
    let limit = limit.map_err(|_| Refusal::BadRequest("limit must be a number"))?;
    let after = query.get("token").map(|token| token.parse()).transpose()?;
    let page = functions.call_executor(|client| async move { client.dead_letters(filter, limit, after).await });
    let (dead_letters, next) = page.await?;
    let messages =
        (!dead_letters.is_empty()).then(|| Vec::from_iter(dead_letters.iter().map(StoredCall::dead_letter_json)));
    let mut page = json!({"messages": messages});
    if let Some(next) = next {
        page["nextToken"] = next.to_string().into();
    }
    Ok(page)
}

async fn show(functions: &Functions, query: &Query) -> Result<Value, Refusal> {
    let id = query.get("id").ok_or(InvalidField::missing("id"))?.parse().map_err(|_| Refusal::NotFound)?;
    let stored = functions.call_executor(|client| async move { client.invocation(id).await }).await?;
    if stored.state == InvocationState::Dead { Ok(stored.dead_letter_details_json()) } else { Err(Refusal::NotFound) }
}

async fn redrive(functions: &Functions, body: RequestBody) -> Result<Value, Refusal> {
    #[derive(Deserialize)]
    struct Redrive {
        ids: Vec<String>,
    }
    const MALFORMED: Refusal = Refusal::BadRequest(r#"the body must be {"ids":[...]}, with at least one id"#);

    let body = timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await.map_err(|_| MALFORMED)?;
    let body = body.map_err(|error| if error.is::<LengthLimitError>() { Refusal::TooLarge } else { MALFORMED })?;
    let given = serde_json::from_slice::<Redrive>(&body.to_bytes()).ok().filter(|given| !given.ids.is_empty());
    let ids = given.ok_or(MALFORMED)?.ids.iter().filter_map(|id| id.parse().ok()).collect();
    let filter = &DeadLetterFilter { ids, ..DeadLetterFilter::default() };
    // A filter without ids would select every dead letter.
    if filter.ids.is_empty() {
        return Ok(json!({"count": 0}));
    }
    Ok(json!({"count": functions.call_executor(|client| async move { client.redrive(filter).await }).await?}))
}
