//! Requests, mock services and other values that the router's unit tests share.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use http::uri::PathAndQuery;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tower::{ServiceExt, service_fn};
use tower_http::validate_request::{ValidateRequest, ValidateRequestHeader};
use tracing::subscriber::DefaultGuard;

use super::{
    activity::Activity,
    admission::{Admission, Limits, TrustedProxies},
    caller::{Caller, Peer, Port},
    jwt::Tokens,
    layers::{
        Account, Handler, Invocation, Login, Routing, first_attempt,
        requests::{Attempt, Matched},
    },
    leases::{
        Acquired, Function, Functions, Slot,
        slots::{Policy, Slots},
    },
    message::{Body, Request, RequestBody, RequestId, Response},
    routes::{
        Match, RegexCache, Route, Routes,
        tests::{table, trigger, whole},
    },
    upstream::Forwarding,
};
use crate::{
    contract::{Cors, Grant, LeaseEvent, PodName, TraceParent, Trigger},
    testing::{config, key, limits, meta},
};

/// For a slot whose pod is never dialled.
pub const ANY_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

/// `line` is a method and a target, such as `GET /`.
pub fn request(line: &str, headers: &[(&str, &str)]) -> Request {
    let (method, target) = line.split_once(' ').unwrap();
    let request = http::Request::builder().method(method).uri(target);
    headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value))
        .body(RequestBody::default())
        .unwrap()
}

/// A response as a function would send it.
pub fn response(status: u16) -> Response {
    http::Response::builder().status(status).body(Body::EMPTY).unwrap()
}

/// A mock inner service that answers everything with one status.
pub fn answering<R: 'static>(status: u16) -> impl Handler<R> {
    service_fn(move |_| std::future::ready(Ok::<_, Infallible>(response(status))))
}

/// The status that a request gets from `validator`, in front of a service that answers 200.
pub async fn status_behind(validator: impl ValidateRequest<RequestBody, ResponseBody = Body>, request: Request) -> u16 {
    ValidateRequestHeader::custom(answering(200), validator).oneshot(request).await.unwrap().status().as_u16()
}

pub fn matched(request: Request, cors: Option<Cors>) -> Matched {
    let trigger = Trigger { cors: cors.map(Box::new), ..trigger("t", whole("/"), &[("f", 1)]) };
    let route = Route::compile(Arc::new(trigger), &mut RegexCache::default(), &Default::default()).unwrap();
    Matched { request, route: Match::Trigger(route), is_preflight: false }
}

pub fn invocation(function: &Arc<Function>, request: Request) -> Invocation {
    let target = PathAndQuery::from_static("/");
    let forwarding = Forwarding { target, parameters: Vec::new(), request_id: RequestId::generate(), caller: None };
    Invocation::new(function.clone(), request, forwarding)
}

pub fn attempt(function: &Arc<Function>) -> Attempt {
    first_attempt(invocation(function, request("GET /", &[])))
}

fn functions() -> Arc<Functions> {
    Arc::new(Functions::new(Policy::new(None, Duration::from_secs(60)), 10, 0))
}

/// The function `default/f`, which has one slot. No executor is behind it, so only [`slot`] grants it a lease.
pub fn function() -> Arc<Function> {
    let routes = Routes::default();
    *routes.table.write() = table([]);
    let function = functions().get_or_create(&key("f"), &routes).unwrap();
    function.update(Slots::welcomed);
    function
}

pub fn grant(address: SocketAddr) -> Grant {
    Grant {
        lease_id: "1".into(),
        address,
        pod: PodName::new("pod").unwrap(),
        revision: config("f", 1, limits(1, 1)).revision.clone(),
        function: meta("f", 1),
        fetcher: None,
        once: false,
        shared: false,
        cold_start: false,
        start: None,
    }
}

/// Grants a new [`function`] its first lease, and takes the slot.
pub async fn slot(function: &Arc<Function>, address: SocketAddr) -> Slot {
    let acquired = function.clone().acquire(false, None, TraceParent::random(), tracing::Span::none);
    let Ok(Acquired::Queued(pending)) = acquired else { panic!("the function already has a lease") };
    function.update(|slots, now| slots.lease_event(now, 1, LeaseEvent::Granted(Arc::new(grant(address)))));
    pending.slot().await.unwrap()
}

/// A connection over loopback that claims to be from `ip`, with its other end.
pub async fn connection(port: Port, ip: IpAddr) -> (Arc<Caller>, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let writer = listener.accept().await.unwrap().0.into_split().1;
    let peer = Peer { ip, is_trusted_proxy: false };
    (Arc::new(Caller::new(writer, peer, port, false, Activity::new(Arc::default()))), client)
}

pub async fn caller(port: Port) -> Arc<Caller> {
    connection(port, Ipv4Addr::LOCALHOST.into()).await.0
}

pub fn admission(limits: Limits) -> Arc<Admission> {
    Admission::new(limits, TrustedProxies::default(), 100, Arc::default())
}

/// A connection to a router that has this one trigger.
pub async fn routing(trigger: Trigger, port: Port) -> Routing {
    let routes = Arc::new(Routes::default());
    *routes.table.write() = table([trigger]);
    let caller = caller(port).await;
    Routing {
        routes,
        functions: functions(),
        caller,
        fallback: None,
        has_internal_port: false,
        use_encoded_path: false,
    }
}

pub fn login() -> Arc<Login> {
    let account = Account { username: "admin".into(), password: "secret".into() };
    let tokens = Tokens::new(b"key", "fission".into(), Duration::from_secs(120));
    Arc::new(Login { path: "/login".into(), account, tokens })
}

/// What this thread logs for as long as the value exists.
pub struct Logs {
    text: LogText,
    _guard: DefaultGuard,
}

#[derive(Clone, Default)]
struct LogText(Arc<Mutex<Vec<u8>>>);

impl Logs {
    pub fn capture() -> Self {
        let text = LogText::default();
        let writer = text.clone();
        let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone());
        Self { text, _guard: crate::testing::set_subscriber(subscriber.finish()) }
    }

    pub fn lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.text.0.lock()).lines().map(str::to_owned).collect()
    }
}

impl io::Write for LogText {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
