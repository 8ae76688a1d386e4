//! The steps of a pod's start. They find their parent through the task, so no back end has to pass it along.

use std::{fmt::Display, pin::pin};

use opentelemetry::trace::SpanKind;

use super::{Context, Span};

tokio::task_local! {
    static PARENT: Span;
}

/// Makes `parent` the parent of the work's steps, and gives it back.
pub(crate) async fn within<T>(parent: Span, work: impl Future<Output = T>) -> (T, Option<Span>) {
    let mut scope = pin!(PARENT.scope(parent, work));
    (scope.as_mut().await, scope.take_value())
}

/// The span counts as failed until it is concluded, since a time limit ends a step by dropping it.
pub(crate) fn begin_step(name: &'static str) -> Span {
    let span = PARENT.try_with(|parent| parent.child(name, SpanKind::Internal));
    let mut span = span.unwrap_or_else(|_| Span::inert(Context::entering(None)));
    span.fail("it was given up");
    span
}

pub(crate) async fn step<T, E: Display>(name: &'static str, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let mut span = begin_step(name);
    let outcome = work.await;
    span.conclude(&outcome);
    outcome
}
