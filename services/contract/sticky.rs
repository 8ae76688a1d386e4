//! Sticky routing: where a request's key is, and which pod a key belongs to.
//!
//! Routers and the executor choose by rendezvous hashing. Each pod has a score for each key, and the highest wins. So
//! the choice depends only on the key and the pods' names, and a pod that comes or goes moves only its own keys.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, Uri};
use sha2::{Digest, Sha256};

use super::PodName;

/// How long a request waits for its key's pod, before it takes any.
pub(crate) const STICKY_WAIT: Duration = Duration::from_millis(250);
/// The most requests that wait for their keys' pods of one function, in a router and in the executor alike. Further
/// ones take any pod.
pub(crate) const MAX_STICKY_WAITERS: usize = 1024;

/// A Function's `spec.state.sticky`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Sticky {
    Header(HeaderName),
    QueryParameter(String),
}

impl Sticky {
    /// The first value of the header or parameter, unless it is empty. It may be a session id, so never log it.
    pub fn key<'a>(&self, headers: &'a HeaderMap, uri: &'a Uri) -> Option<Cow<'a, [u8]>> {
        let key = match self {
            Self::Header(name) => Cow::Borrowed(headers.get(name)?.as_bytes()),
            Self::QueryParameter(name) => {
                let (_, value) = form_urlencoded::parse(uri.query()?.as_bytes()).find(|(given, _)| given == name)?;
                Cow::Owned(value.into_owned().into_bytes())
            }
        };
        (!key.is_empty()).then_some(key)
    }
}

/// The hash of a request's key, which is all that leaves the router.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct StickyKey(pub(super) u64);

impl StickyKey {
    pub fn of(key: impl AsRef<[u8]>) -> Self {
        Self(hash(key.as_ref()))
    }

    pub fn score(self, pod: &PodName) -> u64 {
        self.score_of_hash(hash(pod.as_str().as_bytes()))
    }

    /// SplitMix64's finalizer. Routers and executors of different releases must agree on it.
    fn score_of_hash(self, pod: u64) -> u64 {
        let mut score = self.0 ^ pod;
        score = (score ^ (score >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        score = (score ^ (score >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        score ^ (score >> 31)
    }
}

/// A short key could be guessed from its hash, so that is not shown either.
impl fmt::Debug for StickyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StickyKey(..)")
    }
}

fn hash(bytes: &[u8]) -> u64 {
    let mut first = [0; 8];
    first.copy_from_slice(&Sha256::digest(bytes)[..8]);
    u64::from_be_bytes(first)
}

/// The part of an acquire that asks for a key's pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StickyAcquire {
    pub key: StickyKey,
    /// How much of its [`STICKY_WAIT`] the request has left.
    pub wait: Duration,
}

/// The pods among which a function's keys are divided, each with the hash of its name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ServingPods(Arc<[(PodName, u64)]>);

impl ServingPods {
    /// `None` if there is no pod.
    pub fn pod_of(&self, key: StickyKey) -> Option<&PodName> {
        self.0.iter().max_by_key(|(_, hash)| key.score_of_hash(*hash)).map(|(name, _)| name)
    }

    pub fn names(&self) -> impl Iterator<Item = &PodName> {
        self.0.iter().map(|(name, _)| name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<PodName> for ServingPods {
    fn from_iter<Names: IntoIterator<Item = PodName>>(names: Names) -> Self {
        let with_hash = |name: PodName| {
            let hash = hash(name.as_str().as_bytes());
            (name, hash)
        };
        Self(names.into_iter().map(with_hash).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pods(numbers: impl IntoIterator<Item = usize>) -> ServingPods {
        numbers.into_iter().map(|number| PodName::new(format!("pod-{number}")).unwrap()).collect()
    }

    #[test]
    fn one_of_n_pods_has_about_one_nth_of_the_keys_and_no_other_key_moves_when_it_comes_or_goes() {
        let keys: Vec<_> = (0..4000).map(|number| StickyKey::of(format!("session-{number}"))).collect();
        for count in [2, 5, 10] {
            let all = pods(0..count);
            for (index, name) in all.names().enumerate() {
                let others = pods((0..count).rev().filter(|other| *other != index));
                let moved: Vec<_> = keys.iter().filter(|key| all.pod_of(**key) != others.pod_of(**key)).collect();
                assert!(moved.iter().all(|key| all.pod_of(**key) == Some(name)));
                let share = (moved.len() * count) as f64 / keys.len() as f64;
                assert!((0.85..1.15).contains(&share), "{name} of {count} has {} keys", moved.len());
            }
        }
    }

    #[test]
    fn the_hash_and_the_score_are_those_that_the_proto_describes() {
        let key = StickyKey::of("abc");
        assert_eq!(key.0, 0xba78_16bf_8f01_cfea);
        assert_eq!(key.score(&PodName::new("pod-1").unwrap()), 0x7196_608c_9717_79fa);
        assert_eq!(format!("{key:?}"), "StickyKey(..)");
    }

    #[test]
    fn the_key_is_the_first_value_unless_that_is_empty() {
        let parameter = Sticky::QueryParameter("user id".into());
        for (target, expected) in [
            ("/?a=1&user+id=x%2Fy+z&user+id=2", Some("x/y z")),
            ("/?user%20id=%zz", Some("%zz")),
            ("/?user+id=&user+id=2", None),
            ("/?User+id=1", None),
            ("/", None),
        ] {
            let uri = Uri::from_static(target);
            assert_eq!(parameter.key(&HeaderMap::new(), &uri).as_deref(), expected.map(str::as_bytes), "{target}");
        }
        let name = HeaderName::from_static("x-session");
        let headers = ["a", "b"].into_iter().map(|value| (name.clone(), value.parse().unwrap())).collect();
        let uri = Uri::from_static("/?x-session=c");
        assert_eq!(Sticky::Header(name.clone()).key(&headers, &uri).as_deref(), Some(&b"a"[..]));
        assert_eq!(Sticky::Header(name).key(&HeaderMap::new(), &uri), None);
    }
}
