//! The counters behind the router's metrics. The layers update them, and `metrics` reads them at each scrape.
//!
//! A request's counters are kept with its function, so a deleted function's series go with it.

mod function;
mod requests;
mod router;

pub(crate) use self::{
    function::{FunctionStats, Totals},
    requests::{Outcome, RequestKey, RunningRequest},
    router::{Durations, InFlight, MethodLabel, PathStats, RouterStats},
};
