//! Receives OTLP, over gRPC and over HTTP.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value::Value},
    trace::v1::{Span, status::StatusCode},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;

use super::eventually;

#[derive(Clone, Debug)]
pub struct ExportedSpan {
    pub service: String,
    pub span: Span,
}

impl ExportedSpan {
    /// The attribute's value, or an empty string if the span has none of this name.
    pub fn get(&self, name: &str) -> String {
        attribute(&self.span.attributes, name)
    }
}

fn attribute(attributes: &[KeyValue], name: &str) -> String {
    match attributes.iter().find(|it| it.key == name).and_then(|it| it.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::BoolValue(value)) => value.to_string(),
        Some(Value::IntValue(value)) => value.to_string(),
        _ => String::new(),
    }
}

#[derive(Debug)]
pub struct Trace(pub Vec<ExportedSpan>);

impl Trace {
    #[track_caller]
    pub fn span(&self, service: &str, name: &str) -> &ExportedSpan {
        self.0.iter().find(|it| it.service.ends_with(service) && it.span.name == name).expect(name)
    }

    /// An indented line for each span, in the order of their beginnings. A `!` marks a failure.
    pub fn outline(&self) -> Vec<String> {
        self.lines(0, &|span| self.0.iter().all(|other| other.span.span_id != span.parent_span_id))
    }

    fn lines(&self, depth: usize, is_here: &dyn Fn(&Span) -> bool) -> Vec<String> {
        let mut here: Vec<_> = self.0.iter().filter(|it| is_here(&it.span)).collect();
        here.sort_by_key(|it| it.span.start_time_unix_nano);
        let mut lines = Vec::new();
        for ExportedSpan { service, span } in here {
            let has_failed = span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error);
            lines.push(format!("{}{service}: {}{}", " ".repeat(depth), span.name, if has_failed { "!" } else { "" }));
            lines.extend(self.lines(depth + 1, &|child| child.parent_span_id == span.span_id));
        }
        lines
    }
}

#[derive(Clone)]
pub struct Collector {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    spans: Arc<Mutex<Vec<ExportedSpan>>>,
}

impl Collector {
    /// The collector runs until the test's Tokio runtime ends.
    pub async fn start() -> Self {
        let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let grpc = bind().await;
        let http = bind().await;
        let this = Self { grpc: grpc.local_addr().unwrap(), http: http.local_addr().unwrap(), spans: Arc::default() };
        let service = TraceServiceServer::new(this.clone());
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, TcpListenerStream::new(grpc)));
        tokio::spawn(this.clone().serve_http(http));
        this
    }

    async fn serve_http(self, listener: TcpListener) {
        while let Ok((socket, _)) = listener.accept().await {
            let this = self.clone();
            let service = service_fn(move |request: http::Request<Incoming>| {
                let this = this.clone();
                async move {
                    assert_eq!(request.uri(), "/v1/traces");
                    this.store(Message::decode(request.collect().await.unwrap().to_bytes()).unwrap());
                    Ok::<_, Infallible>(http::Response::new(Empty::<Bytes>::new()))
                }
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    }

    fn store(&self, request: ExportTraceServiceRequest) {
        for group in request.resource_spans {
            let service = attribute(&group.resource.unwrap().attributes, "service.name");
            let spans = group.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.spans.lock().extend(spans.map(|span| ExportedSpan { service: service.clone(), span }));
        }
    }

    pub fn all(&self) -> Vec<ExportedSpan> {
        self.spans.lock().clone()
    }

    pub fn trace(&self, id: &str) -> Trace {
        Trace(self.all().into_iter().filter(|it| hex::encode(&it.span.trace_id) == id).collect())
    }

    /// Waits for as many spans as the outline has, and asserts that they form it.
    pub async fn expect(&self, id: &str, outline: &[&str]) -> Trace {
        let whole = async || Some(self.trace(id)).filter(|trace| trace.0.len() >= outline.len());
        let trace = eventually(&format!("the spans {outline:#?}"), whole).await;
        assert_eq!(trace.outline(), outline);
        trace
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        self.store(request.into_inner());
        Ok(tonic::Response::new(ExportTraceServiceResponse::default()))
    }
}
