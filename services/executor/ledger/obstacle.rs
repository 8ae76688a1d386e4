//! What can keep a function from starting a pod, other than its own `concurrency`.

use std::time::Instant;

use super::pod_limits::Group;
use crate::contract::{Error, Reason};

const TERM_EXPIRED: &str =
    "no pod can be started, since the executor cannot renew its Lease with the Kubernetes API server";

#[derive(Clone)]
pub(super) enum Obstacle {
    TermExpired,
    Full(Group),
}

/// An obstacle that requests are waiting behind.
pub(super) struct Blocked {
    pub obstacle: Obstacle,
    pub since: Instant,
    pub next_check: Instant,
}

impl Obstacle {
    pub fn error(&self) -> Error {
        match self {
            Self::TermExpired => Error::NoPod(TERM_EXPIRED.to_owned()),
            Self::Full(group) => Error::LimitReached(group.to_string()),
        }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::TermExpired => Reason::new("term_expired", TERM_EXPIRED),
            Self::Full(group) => Reason::new("pod_limit", group),
        }
    }
}

impl Blocked {
    /// Nothing tells a function that another has given up a pod, so it looks again by itself.
    pub fn deadline(&self) -> Option<Instant> {
        matches!(self.obstacle, Obstacle::Full(_)).then_some(self.next_check)
    }
}
