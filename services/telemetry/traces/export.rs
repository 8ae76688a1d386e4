//! Sends spans to the collector in batches. It has its own threads, so a dead collector holds up nothing else.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Context;
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor},
};
use tokio::runtime::{Builder, Runtime};
use tonic::transport::ClientTlsConfig;
use tracing::{info, warn};

use super::settings::Collector;

static IS_FAILING: AtomicBool = AtomicBool::new(false);

/// Whether the last batch was lost.
pub(super) fn is_failing() -> bool {
    IS_FAILING.load(Relaxed)
}

/// `role` is `router` or `executor`, and `shares_process` says whether this process is both.
pub(super) fn processor(collector: &Collector, role: &str, shares_process: bool) -> anyhow::Result<BatchSpanProcessor> {
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("otlp").enable_all().build()?;
    let otlp = runtime.block_on(async { otlp(collector) }).context("OTEL_EXPORTER_OTLP_* cannot be followed")?;
    let config = BatchConfigBuilder::default()
        .with_scheduled_delay(collector.batching.delay)
        .with_max_queue_size(collector.batching.queue_size)
        .with_max_export_batch_size(collector.batching.batch_size);
    let exporter = Exporter { otlp, runtime };
    let mut processor = BatchSpanProcessor::builder(exporter).with_batch_config(config.build()).build();
    processor.set_resource(&resource(role, shares_process));
    Ok(processor)
}

fn otlp(Collector { url, protocol, batching }: &Collector) -> anyhow::Result<opentelemetry_otlp::SpanExporter> {
    let builder = opentelemetry_otlp::SpanExporter::builder();
    let timeout = batching.export_timeout;
    if *protocol != Protocol::Grpc {
        return Ok(builder.with_http().with_protocol(*protocol).with_endpoint(url).with_timeout(timeout).build()?);
    }
    let mut builder = builder.with_tonic().with_protocol(*protocol).with_endpoint(url).with_timeout(timeout);
    if url.starts_with("https:") {
        builder = builder.with_tls_config(ClientTlsConfig::new().with_native_roots());
    }
    Ok(builder.build()?)
}

fn resource(role: &str, shares_process: bool) -> Resource {
    let given = Resource::builder().build().get(&Key::new("service.name")).map(|name| name.to_string());
    let name = match given.filter(|name| !name.is_empty() && !name.starts_with("unknown_service")) {
        Some(name) if shares_process => format!("{name}-{role}"),
        Some(name) => name,
        None => format!("tapline-{role}"),
    };
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let own = [KeyValue::new("service.version", env!("CARGO_PKG_VERSION")), KeyValue::new("host.name", host)];
    Resource::builder().with_attributes(own).with_service_name(name).build()
}

#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    runtime: Runtime,
}

impl SpanExporter for Exporter {
    /// This runs on the batch processor's own thread, so it may block. An outage is logged once, not for each batch.
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.runtime.block_on(async { self.otlp.export(batch).await });
        match (IS_FAILING.swap(outcome.is_err(), Relaxed), outcome) {
            (false, Err(error)) => warn!("cannot export traces: {error}"),
            (true, Ok(())) => info!("exporting traces again"),
            _ => {}
        }
        Ok(())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
