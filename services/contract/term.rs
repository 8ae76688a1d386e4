//! An executor's time as the leader, as its clients see it. `Term` in `control.proto` documents the rules.

pub(crate) type TermId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TermStatus {
    pub id: TermId,
    /// The executor cannot renew the election's Lease, so another may lead by now.
    pub is_expired: bool,
}

/// The expired terms that a client may use if it finds no leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExpiredTerms {
    Any,
    Only(TermId),
    None,
}

impl ExpiredTerms {
    /// Those that are left to a router once it says hello to an executor, which has no term if it is of an older
    /// release.
    ///
    /// That executor will count on knowing all of the router's leases, so an earlier one must lend it no more.
    pub fn after_hello_to(term: Option<TermStatus>) -> Self {
        term.map_or(Self::None, |term| Self::Only(term.id))
    }

    pub fn contains(self, id: TermId) -> bool {
        self == Self::Any || self == Self::Only(id)
    }
}
