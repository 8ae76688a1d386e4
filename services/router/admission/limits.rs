//! The optional limits for each caller and each namespace, as the operator sets them.

use std::num::NonZeroU32;

use governor::Quota;

use crate::contract::{Namespace, PerName};

#[derive(Clone, Default)]
pub(crate) struct Limits {
    pub caller_rate: Option<Quota>,
    pub caller_in_flight: Option<NonZeroU32>,
    pub namespace_rate: PerNamespace<Quota>,
    pub namespace_in_flight: PerNamespace<NonZeroU32>,
}

pub(crate) type PerNamespace<T> = PerName<Namespace, T>;
