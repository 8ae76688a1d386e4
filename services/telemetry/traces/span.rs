//! Spans that are held back until all of their tree has ended, and then exported together or not at all.

use std::{
    borrow::Cow,
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use opentelemetry::{
    InstrumentationScope, KeyValue,
    trace::{Link, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_sdk::trace::{SpanData, SpanProcessor};
use parking_lot::Mutex;

use super::{Context, Outlet, Service};

const MAX_MESSAGE_BYTES: usize = 2048;

/// One service's part of one trace.
struct Tree {
    outlet: &'static Outlet,
    is_kept: AtomicBool,
    ended: Mutex<Vec<SpanData>>,
}

impl Drop for Tree {
    fn drop(&mut self) {
        if *self.is_kept.get_mut() {
            self.ended.get_mut().drain(..).for_each(|span| self.outlet.processor.on_end(span));
        }
    }
}

/// Ends when it is dropped. Without a collector it is only its context, and records nothing.
pub(crate) struct Span {
    context: Context,
    open: Option<Box<(Arc<Tree>, SpanData)>>,
}

impl Span {
    /// A span that only passes its context on.
    pub fn inert(context: Context) -> Self {
        Self { context, open: None }
    }

    /// The top of a service's tree.
    pub fn root(
        service: Service,
        name: &'static str,
        kind: SpanKind,
        context: Context,
        caller: Option<Context>,
    ) -> Self {
        let open = service.outlet().map(|outlet| {
            let tree = Tree { outlet, is_kept: context.is_sampled.into(), ended: Mutex::default() };
            let data = SpanData { parent_span_is_remote: caller.is_some(), ..data(name, kind, context, caller) };
            Box::new((Arc::new(tree), data))
        });
        Self { context, open }
    }

    pub fn child(&self, name: &'static str, kind: SpanKind) -> Self {
        let Some((tree, _)) = self.open.as_deref() else { return Self::inert(self.context) };
        let context = self.context.child();
        Self { context, open: Some(Box::new((tree.clone(), data(name, kind, context, Some(self.context))))) }
    }

    /// It counts as sampled once the tree is kept, so that the callee's spans join it.
    pub fn context(&self) -> Context {
        Context { is_sampled: self.context.is_sampled || self.is_kept(), ..self.context }
    }

    pub fn is_recording(&self) -> bool {
        self.open.is_some()
    }

    pub fn is_kept(&self) -> bool {
        self.open.as_deref().is_some_and(|(tree, _)| tree.is_kept.load(Relaxed))
    }

    /// Has the whole tree exported, sampled or not. True if that is news.
    pub fn keep(&self) -> bool {
        self.open.as_deref().is_some_and(|(tree, _)| !tree.is_kept.swap(true, Relaxed))
    }

    /// Replaces attributes of the same names.
    pub fn set<List: IntoIterator<Item = KeyValue>>(&mut self, attributes: impl FnOnce() -> List) {
        self.edit(|data| {
            for attribute in attributes() {
                data.attributes.retain(|old| old.key != attribute.key);
                data.attributes.push(attribute);
            }
        });
    }

    /// Leaves attributes of the same names as they are.
    pub fn set_default<List: IntoIterator<Item = KeyValue>>(&mut self, attributes: impl FnOnce() -> List) {
        self.edit(|data| {
            for attribute in attributes() {
                if data.attributes.iter().all(|old| old.key != attribute.key) {
                    data.attributes.push(attribute);
                }
            }
        });
    }

    pub fn has_failed(&self) -> bool {
        self.open.as_deref().is_some_and(|(_, data)| data.status != Status::Unset)
    }

    pub fn rename(&mut self, name: impl Into<Cow<'static, str>>) {
        self.edit(|data| data.name = name.into());
    }

    pub fn backdate(&mut self, began: SystemTime) {
        self.edit(|data| data.start_time = began);
    }

    pub fn link(&mut self, to: Context) {
        self.edit(|data| data.links.links.push(Link::with_context(span_context(to))));
    }

    pub fn fail(&mut self, cause: impl Display) {
        self.edit(|data| {
            let mut message = cause.to_string();
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            data.status = Status::error(message);
        });
    }

    pub fn conclude<T>(&mut self, outcome: &Result<T, impl Display>) {
        match outcome {
            Ok(_) => self.edit(|data| data.status = Status::Unset),
            Err(cause) => self.fail(cause),
        }
    }

    /// Turns the span's beginning into a sibling, for work that another process has timed.
    pub fn split_off(&mut self, name: &'static str, took: Duration) {
        let Some((tree, data)) = self.open.as_deref_mut() else { return };
        let end_time = data.start_time + took.min(data.start_time.elapsed().unwrap_or_default());
        let span_context = span_context(Context { is_sampled: true, ..self.context.child() });
        tree.ended.lock().push(SpanData {
            name: name.into(),
            span_context,
            end_time,
            status: Status::Unset,
            ..data.clone()
        });
        data.start_time = end_time;
    }

    fn edit(&mut self, edit: impl FnOnce(&mut SpanData)) {
        if let Some((_, data)) = self.open.as_deref_mut() {
            edit(data);
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some(open) = self.open.take() {
            let (tree, data) = *open;
            tree.ended.lock().push(SpanData { end_time: SystemTime::now().max(data.start_time), ..data });
        }
    }
}

fn span_context(Context { trace, span, is_sampled }: Context) -> SpanContext {
    let flags = TraceFlags::default().with_sampled(is_sampled);
    SpanContext::new(TraceId::from_bytes(trace), SpanId::from_bytes(span), flags, false, TraceState::NONE)
}

fn data(name: &'static str, span_kind: SpanKind, context: Context, parent: Option<Context>) -> SpanData {
    let now = SystemTime::now();
    SpanData {
        span_context: span_context(Context { is_sampled: true, ..context }),
        parent_span_id: parent.map_or(SpanId::INVALID, |parent| SpanId::from_bytes(parent.span)),
        parent_span_is_remote: false,
        span_kind,
        name: name.into(),
        start_time: now,
        end_time: now,
        attributes: Vec::new(),
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: Status::Unset,
        instrumentation_scope: InstrumentationScope::builder("tapline").with_version(env!("CARGO_PKG_VERSION")).build(),
    }
}
