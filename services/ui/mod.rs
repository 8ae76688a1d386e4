//! The web page. Its server is an ordinary client of the `Admin` service, so it can run in an executor or beside one.
//!
//! `assets/` is the page itself, in plain JavaScript that needs no build. It asks `/api/` once a second for what
//! `overview` or `function` makes of the listings.

mod assets;
mod form;
mod function;
mod guard;
mod health;
mod json;
mod overview;
mod timeline;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Bytes,
    extract::{Path, State},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::{StatusCode, Uri, header::CONTENT_TYPE};
use serde_json::Value;
use tokio::{net::TcpListener, sync::OnceCell, time::timeout};

use self::overview::Listings;
pub(crate) use self::{form::Form, guard::new_token};
use crate::{
    contract::{Client, Error, ExecutorUrl, Key},
    net::{self, ServerLimits},
};

const LIMITS: ServerLimits = ServerLimits {
    max_connections: 256,
    max_head_bytes: 64 << 10,
    head_timeout: Some(Duration::from_secs(30)),
    keep_alive: true,
};
const EXECUTOR_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Settings {
    pub executor: ExecutorUrl,
    /// If set, `/api/` answers only those who send it.
    pub token: Option<String>,
    /// Without it the page is read-only.
    pub form: Option<Form>,
}

struct Server {
    executor: ExecutorUrl,
    client: OnceCell<Client>,
    listings: Listings,
    form: Option<Form>,
}

/// The parameters of a URL's query.
struct Parameters(HashMap<String, String>);

pub(crate) async fn serve(listener: TcpListener, Settings { executor, token, form }: Settings) -> Infallible {
    let server = Server { executor, client: OnceCell::new(), listings: Listings::default(), form };
    let app = Router::new()
        .route("/api/send", post(send))
        .route("/api/{name}", get(read))
        .fallback(get(assets::serve))
        .layer(middleware::from_fn_with_state(token.map(Arc::from), guard::guard));
    net::serve(listener, app.with_state(Arc::new(server)), LIMITS).await
}

async fn read(State(server): State<Arc<Server>>, Path(name): Path<String>, uri: Uri) -> Response {
    let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let answer = timeout(EXECUTOR_TIMEOUT, server.read(&name, Parameters(query.into_owned().collect()))).await;
    respond(answer.unwrap_or_else(|_| Err(Error::Unreachable("the executor does not answer".to_owned()))))
}

async fn send(State(server): State<Arc<Server>>, body: Bytes) -> Response {
    match &server.form {
        Some(form) => respond(form.send(&body).await),
        None => (StatusCode::FORBIDDEN, "this page is read-only").into_response(),
    }
}

fn respond(answer: Result<Value, Error>) -> Response {
    match answer {
        Ok(value) => ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response(),
        Err(error) => {
            let status = match error {
                Error::Invalid(_) => StatusCode::BAD_REQUEST,
                Error::NotFound(_) => StatusCode::NOT_FOUND,
                Error::Denied => StatusCode::FORBIDDEN,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            (status, error.to_string()).into_response()
        }
    }
}

impl Server {
    async fn read(&self, name: &str, parameters: Parameters) -> Result<Value, Error> {
        let client = self.client.get_or_try_init(|| Client::dial(&self.executor)).await?;
        let function = || Key::new(parameters.text("namespace"), parameters.text("name"));
        match (name, &self.form) {
            ("overview", _) => {
                let page = parameters.number("page").unwrap_or(1);
                Ok(self.listings.get(client).await?.page(parameters.text("search"), parameters.text("sort"), page))
            }
            ("function", form) => {
                function::details(client, &function()?, parameters.number("minutes"), form.is_some()).await
            }
            ("logs", _) => function::logs(client, function()?, parameters.text("request")).await,
            ("routes", Some(form)) => Ok(form.routes(&function()?).await),
            _ => Err(Error::NotFound("there is no such listing".to_owned())),
        }
    }
}

impl Parameters {
    fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.text(name).parse().ok()
    }
}
