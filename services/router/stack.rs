//! The layers that a request passes through, in order.
//!
//! Every service here is always ready. Requests wait in `TakeSlot`, in one queue for each function, because
//! back-pressure through `poll_ready` would let one busy function hold up the others.

use std::sync::Arc;

use tower::ServiceBuilder;
use tower_http::validate_request::ValidateRequestHeaderLayer;
use tracing::level_filters::LevelFilter;

use super::{
    admission::Admission,
    budget::Budget,
    caller::{Caller, Port},
    error::InvocationError,
    layers::*,
    leases::Functions,
    message::Request,
    options::Options,
    routes::Routes,
    stats::RouterStats,
    upstream::{ConnectionCache, proxy},
};

/// What the layers share.
#[derive(Clone)]
pub(super) struct Stack {
    pub options: Arc<Options>,
    pub routes: Arc<Routes>,
    pub functions: Arc<Functions>,
    pub connections: Arc<ConnectionCache>,
    pub stats: Arc<RouterStats>,
    pub budget: Arc<Budget>,
    pub admission: Arc<Admission>,
}

impl Stack {
    /// The service for one caller's connection. It decides which function a request is for, and invokes that.
    pub fn http(&self, caller: &Arc<Caller>, refusal: Option<Refusal>) -> impl Handler<Request> + use<> {
        let Options { access, use_encoded_path, .. } = &*self.options;
        let (login, signatures) = match caller.port {
            Port::Public => (access.login.clone(), None),
            Port::Internal => (None, access.signatures.clone()),
        };
        let routing = self.routing(caller);
        let stack = Arc::new(self.clone());

        ServiceBuilder::new()
            .layer(middleware(AccessLog { peer: access.is_logged.then(|| caller.address.clone()) }))
            .layer(security_headers(access.adds_security_headers))
            .layer(middleware(LocalResponse { stats: self.stats.clone() }))
            .layer(ValidateRequestHeaderLayer::custom(Refuse(refusal)))
            .layer(ValidateRequestHeaderLayer::custom(validate))
            .layer(middleware(VerifySignature { signatures }))
            .layer(middleware(ServeLogin {
                login: login.clone(),
                admission: self.admission.clone(),
                caller: caller.clone(),
            }))
            // Before the routes, so that no trigger can shadow a probe.
            .layer(ValidateRequestHeaderLayer::custom(BuiltinPaths {
                routes: self.routes.clone(),
                login: login.clone(),
                version: access.version.clone(),
                use_encoded_path: *use_encoded_path,
            }))
            .layer(middleware(ServeInvocationState {
                routing: routing.clone(),
                login: login.clone(),
                admission: self.admission.clone(),
            }))
            .layer(middleware(ServeDeadLetters {
                functions: (caller.port == Port::Internal).then(|| self.functions.clone()),
            }))
            .layer(middleware(MatchRoute(routing.clone())))
            // Before authentication, since a browser sends no token with a preflight and must be able to read a 401.
            .layer(middleware(Cors))
            .layer(middleware(Authenticate { login }))
            .layer(middleware(ChooseFunction(routing)))
            .layer(middleware(ErrorResponse { style: access.errors }))
            .layer(middleware(IfAsync(move || stack.enqueue())))
            .service(self.invoke())
    }

    /// The service that stores an asynchronous call. `deliver` later passes it to [`Self::invoke`].
    fn enqueue(&self) -> impl Handler<Invocation, InvocationError> + use<> {
        let enqueuer = Enqueuer {
            functions: self.functions.clone(),
            budget: self.budget.clone(),
            stats: self.stats.clone(),
            body_timeout: self.options.client_timeout,
        };
        ServiceBuilder::new()
            .layer(middleware(Trace { is_debugging: LevelFilter::current() >= LevelFilter::DEBUG }))
            .layer(middleware(Admit { admission: self.admission.clone() }))
            .service_fn(move |invocation| enqueuer.clone().accept(invocation))
    }

    /// The service that calls one function with one request. It needs no connection, route or credentials.
    pub fn invoke(&self) -> impl Handler<Invocation, InvocationError> + use<> {
        ServiceBuilder::new()
            .layer(middleware(Metrics { stats: self.stats.clone() }))
            .layer(middleware(Trace { is_debugging: LevelFilter::current() >= LevelFilter::DEBUG }))
            // After the metrics and the span, so that a refusal shows in both.
            .layer(middleware(Admit { admission: self.admission.clone() }))
            .layer(middleware(FallBackIfDeleted))
            .map_request(first_attempt)
            .layer(middleware(Retry))
            // The layers below run once for each attempt, since a retry may need a slot on another pod.
            .layer(middleware(TakeSlot { budget: self.budget.clone() }))
            .layer(middleware(ClientSpan))
            .service(proxy(self.connections.clone(), self.options.stream_idle_timeout))
    }

    fn routing(&self, caller: &Arc<Caller>) -> Arc<Routing> {
        let Options { access, fallback, internal_fallback, .. } = &*self.options;
        let fallback = if caller.port == Port::Public { fallback } else { internal_fallback };
        Arc::new(Routing {
            routes: self.routes.clone(),
            functions: self.functions.clone(),
            caller: caller.clone(),
            fallback: fallback
                .as_ref()
                .map(|client| FallbackRoute::new(client, caller, access.errors, &self.admission, &self.stats)),
            has_internal_port: access.has_internal_port,
            use_encoded_path: self.options.use_encoded_path,
        })
    }
}
