//! The adapter that makes a tower layer of each [`Middleware`], and the futures that they have in common.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::future::{self, BoxFuture, Either};
use pin_project_lite::pin_project;
use tower::{Layer, Service, layer::layer_fn};

use crate::router::message::Response;

/// Short for a tower service that turns an `R` into a response.
pub(crate) trait Handler<R, E = Infallible>:
    Service<R, Response = Response, Error = E, Future: Send + 'static> + Clone + Send + 'static
{
}

impl<S, R, E> Handler<R, E> for S where
    S: Service<R, Response = Response, Error = E, Future: Send + 'static> + Clone + Send + 'static
{
}

/// What one layer does with a request `R`, in front of the service `S`. It is like axum's `middleware::from_fn`, but
/// does not box its future.
pub(crate) trait Middleware<R, S> {
    /// The request that it passes to `S`.
    type Inner;
    type Future;

    fn call(&self, request: R, inner: &mut S) -> Self::Future;
}

pub(crate) fn middleware<M: Clone, S>(middleware: M) -> impl Layer<S, Service = Layered<M, S>> {
    layer_fn(move |inner| Layered(middleware.clone(), inner))
}

/// A [`Middleware`] with its inner service.
#[derive(Clone)]
pub(crate) struct Layered<M, S>(pub M, pub S);

impl<M, S, R, E> Service<R> for Layered<M, S>
where
    M: Middleware<R, S, Future: Future<Output = Result<Response, E>>>,
    S: Service<M::Inner>,
{
    type Response = Response;
    type Error = E;
    type Future = M::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), E>> {
        // A failure is left for the call to meet, where the middleware can turn it into its own kind of error.
        self.1.poll_ready(cx).map(|_| Ok(()))
    }

    fn call(&mut self, request: R) -> M::Future {
        self.0.call(request, &mut self.1)
    }
}

/// The future of a layer that usually just calls its inner service (`Left`), and sometimes does something else (`Right`).
pub(super) type OrBoxed<F> = Either<F, BoxFuture<'static, <F as Future>::Output>>;

/// Answers without calling the inner service.
pub(super) fn respond<F: Future<Output = Result<Response, Infallible>>>(response: Response) -> OrBoxed<F> {
    Either::Right(Box::pin(future::ready(Ok(response))))
}

pin_project! {
    /// Like `FutureExt::map` with a closure that captures `State`. A service's future must have a type that can be
    /// named, and a closure's cannot.
    pub(crate) struct MapWith<F: Future, State, Output = <F as Future>::Output> {
        #[pin]
        future: F,
        state: Option<State>,
        map: fn(State, F::Output) -> Output,
    }
}

impl<F: Future, State, Output> MapWith<F, State, Output> {
    pub fn new(future: F, state: State, map: fn(State, F::Output) -> Output) -> Self {
        Self { future, state: Some(state), map }
    }
}

impl<F: Future, State, Output> Future for MapWith<F, State, Output> {
    type Output = Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Output> {
        let this = self.project();
        let output = ready!(this.future.poll(cx));
        this.state.take().map_or(Poll::Pending, |state| Poll::Ready((this.map)(state, output)))
    }
}
