//! Decides whether a request may go on to a function: by the limits of its caller and its namespace, if any are set,
//! and by its function's share of the router.

mod identity;
mod in_flight;
mod limits;
mod rates;
mod shares;

use std::{
    hash::Hash,
    num::NonZeroU32,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use governor::Quota;

pub(crate) use self::{
    identity::{CallerId, TrustedProxies},
    limits::{Limits, PerNamespace},
};
use self::{
    in_flight::{Counted, InFlight},
    rates::Rates,
    shares::{Share, Shares},
};
use super::{
    activity::Busy,
    caller::{Caller, Port},
    error::{InvocationError, Limit},
    leases::Function,
    message::Request,
    stats::RouterStats,
};
use crate::contract::Namespace;

pub(crate) struct Admission {
    limits: Limits,
    proxies: TrustedProxies,
    callers: Limiter<CallerId>,
    namespaces: Limiter<Namespace>,
    shares: Shares,
    /// The fallback has a share as if it were one function.
    fallback_requests: Arc<AtomicUsize>,
    stats: Arc<RouterStats>,
}

/// Counts a request as in flight until it is dropped. It stays with the request's slot, so a WebSocket or a stream
/// counts to its end, and a caller gains nothing by hanging up on a function that then runs on.
#[derive(Default)]
#[must_use = "dropping this ends the request's count"]
pub(crate) struct Permit {
    // These two are boxed, so that a router without limits moves less with each request.
    _caller: Option<Box<Counted<CallerId>>>,
    _namespace: Option<Box<Counted<Namespace>>>,
    _share: Option<Share>,
    _connection: Option<Busy>,
}

impl Admission {
    /// `capacity` is the number of requests that the router has room for.
    pub fn new(limits: Limits, proxies: TrustedProxies, capacity: usize, stats: Arc<RouterStats>) -> Arc<Self> {
        Arc::new(Self {
            limits,
            proxies,
            callers: Limiter::new(Limit::CallerRate, Limit::CallerInFlight),
            namespaces: Limiter::new(Limit::NamespaceRate, Limit::NamespaceInFlight),
            shares: Shares::new(capacity),
            fallback_requests: Arc::default(),
            stats,
        })
    }

    pub fn admit_call(
        &self,
        caller: Option<&Caller>,
        request: &Request,
        function: &Function,
    ) -> Result<Permit, InvocationError> {
        // The caller comes first, so that what it sends beyond its own limits takes nothing from the namespace.
        let of_caller = caller.map_or(Ok(None), |caller| self.count_caller(caller, request))?;
        let namespace = &function.key.namespace;
        let rate = self.limits.namespace_rate.of(namespace);
        let max = self.limits.namespace_in_flight.of(namespace);
        let of_namespace = self.namespaces.count(namespace, rate, max, &self.stats)?;
        let share = self.shares.try_take(&function.stats.admitted).ok_or(InvocationError::QueueFull)?;
        let busy = caller.map(|caller| caller.activity.begin_request(share.is_function_flooded));
        Ok(Permit { _caller: of_caller, _namespace: of_namespace, _share: Some(share), _connection: busy })
    }

    pub fn admit_to_fallback(&self, caller: &Caller, request: &Request) -> Result<Permit, InvocationError> {
        let of_caller = self.count_caller(caller, request)?;
        let share = self.shares.try_take(&self.fallback_requests).ok_or(InvocationError::QueueFull)?;
        let busy = caller.activity.begin_request(share.is_function_flooded);
        Ok(Permit { _caller: of_caller, _namespace: None, _share: Some(share), _connection: Some(busy) })
    }

    /// For a login, or a question about a stored call. It does not make its connection busy, so a full router can close
    /// one whose body is slow.
    pub fn admit_without_function(&self, caller: &Caller, request: &Request) -> Result<Permit, InvocationError> {
        Ok(Permit { _caller: self.count_caller(caller, request)?, ..Permit::default() })
    }

    fn count_caller(
        &self,
        caller: &Caller,
        request: &Request,
    ) -> Result<Option<Box<Counted<CallerId>>>, InvocationError> {
        let Limits { caller_rate, caller_in_flight, .. } = self.limits;
        // On the internal port a few of Fission's pods call on behalf of every timer and queue.
        if caller.port == Port::Internal || (caller_rate.is_none() && caller_in_flight.is_none()) {
            return Ok(None);
        }
        let by_address = || CallerId::of_address(self.proxies.client_address(caller.peer.ip, request.headers()));
        let id = request.extensions().get().copied().unwrap_or_else(by_address);
        self.callers.count(&id, caller_rate, caller_in_flight, &self.stats)
    }
}

/// Both limits for one kind of key.
struct Limiter<K> {
    rates: Rates<K>,
    in_flight: InFlight<K>,
    rate_limit: Limit,
    in_flight_limit: Limit,
}

impl<K: Clone + Eq + Hash> Limiter<K> {
    fn new(rate_limit: Limit, in_flight_limit: Limit) -> Self {
        Self { rates: Rates::new(), in_flight: InFlight::new(), rate_limit, in_flight_limit }
    }

    fn count(
        &self,
        key: &K,
        rate: Option<Quota>,
        max_in_flight: Option<NonZeroU32>,
        stats: &RouterStats,
    ) -> Result<Option<Box<Counted<K>>>, InvocationError> {
        let refuse = |limit, wait| {
            stats.record_limited(limit);
            InvocationError::Limited { limit, wait }
        };
        // The rate comes last, because what a request has used of it cannot be given back.
        let add = |max| self.in_flight.try_add(key, max).ok_or_else(|| refuse(self.in_flight_limit, Duration::ZERO));
        let counted = max_in_flight.map(add).transpose()?;
        if let Some(rate) = rate {
            self.rates.check(key, rate).map_err(|wait| refuse(self.rate_limit, wait))?;
        }
        Ok(counted.map(Box::new))
    }
}
