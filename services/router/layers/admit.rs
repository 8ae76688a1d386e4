//! Refuses an invocation that is past a limit, and gives any other the permit that counts it.

use std::sync::Arc;

use futures_util::future::{self, Either};

use super::{
    requests::Invocation,
    service::{Handler, Middleware, OrBoxed},
};
use crate::router::{admission::Admission, error::InvocationError};

#[derive(Clone)]
pub(crate) struct Admit {
    pub admission: Arc<Admission>,
}

impl<S: Handler<Invocation, InvocationError>> Middleware<Invocation, S> for Admit {
    type Inner = Invocation;
    type Future = OrBoxed<S::Future>;

    fn call(&self, mut invocation: Invocation, inner: &mut S) -> Self::Future {
        let Invocation { forwarding, request, function, mode, .. } = &invocation;
        // A stored call was admitted when it was accepted. Counting it again would let a backlog use up a limit.
        if mode.delivery().is_some() {
            return Either::Left(inner.call(invocation));
        }
        match self.admission.admit_call(forwarding.caller.as_deref(), request, function) {
            Ok(permit) => {
                invocation.permit = permit;
                Either::Left(inner.call(invocation))
            }
            Err(error) => Either::Right(Box::pin(future::err(error))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use governor::Quota;
    use tower::{ServiceExt, service_fn};

    use super::{super::service::Layered, *};
    use crate::router::{
        admission::{Limits, PerNamespace},
        caller::Port,
        testing::{admission, caller, function, invocation, request, response},
    };

    #[tokio::test]
    async fn a_refused_caller_takes_nothing_from_the_namespace_and_the_internal_port_has_no_caller_limit() {
        let per_hour = |count| Some(Quota::per_hour(NonZeroU32::new(count).unwrap()));
        let namespace_rate = PerNamespace { default: per_hour(3), ..PerNamespace::default() };
        let admission = admission(Limits { caller_rate: per_hour(1), namespace_rate, ..Limits::default() });
        let service = Layered(Admit { admission }, service_fn(async |_| Ok(response(200))));
        for (port, refusal) in [
            (Port::Public, None),
            (Port::Public, Some("caller_rate_limit")),
            (Port::Public, Some("caller_rate_limit")),
            (Port::Internal, None),
            (Port::Internal, None),
            (Port::Internal, Some("namespace_rate_limit")),
        ] {
            let mut invocation = invocation(&function(), request("GET /", &[]));
            invocation.forwarding.caller = Some(caller(port).await);
            assert_eq!(service.clone().oneshot(invocation).await.err().map(|error| error.reason()), refusal);
        }
    }
}
