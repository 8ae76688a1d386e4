//! Spans from `tracing` on their way to an exporter. The end-to-end tests check the product's own spans.

use std::{sync::Arc, time::SystemTime};

use opentelemetry::trace::SpanId;
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor},
};
use parking_lot::Mutex;
use tracing::{info_span, instrument};
use tracing_subscriber::{layer::SubscriberExt, registry};

use super::{
    exporters::{EXPORTERS, Exporter},
    *,
};
use crate::contract::TraceParent;

#[derive(Clone, Debug, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().extend(batch);
        Ok(())
    }
}

#[instrument]
fn instrumented(attempt: i64) {}

#[test]
fn an_instrumented_function_is_exported_with_its_request_if_that_is_sampled_or_kept() {
    let exported = Exported::default();
    let processor = BatchSpanProcessor::builder(exported.clone()).build();
    let exporter = Exporter {
        component: Component::Executor,
        processor,
        failures: Default::default(),
        slow_requests: Default::default(),
    };
    let exporter = &EXPORTERS.get_or_init(|| vec![exporter])[0];
    let _subscriber = crate::testing::set_subscriber(registry().with(layer()));

    for (is_sampled, is_kept, has_caller) in [(false, false, true), (false, true, true), (true, false, false)] {
        let parent = TraceParent::random();
        let request = info_span!("request");
        start_root(&request, Component::Executor, Sampling { parent, has_caller, is_sampled }, SystemTime::now());
        request.in_scope(|| instrumented(7));
        if is_kept {
            assert!(keep(&request));
        }
        drop(request);

        exporter.processor.force_flush().unwrap();
        let spans = std::mem::take(&mut *exported.0.lock());
        if !is_sampled && !is_kept {
            assert!(spans.is_empty(), "{spans:?}");
            continue;
        }
        let [child, root] = &spans[..] else { panic!("{spans:?}") };
        assert_eq!((&*child.name, child.parent_span_id), ("instrumented", root.span_context.span_id()));
        assert_eq!(child.attributes, [opentelemetry::KeyValue::new("attempt", 7)]);
        assert_eq!(root.span_context.trace_id().to_bytes(), parent.trace_id.0);
        assert_eq!(root.parent_span_id, if has_caller { SpanId::from_bytes(parent.span_id) } else { SpanId::INVALID });
    }
}
