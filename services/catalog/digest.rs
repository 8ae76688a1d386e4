//! Hashes that are the same in every process, so that a new executor recognizes the revision of a pod that it adopts.

use sha2::{Digest as _, Sha256};

use crate::contract::Revision;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Digest(pub [u8; 16]);

impl Digest {
    pub fn of(part: impl AsRef<[u8]>) -> Self {
        Hasher::default().add(part).finish()
    }

    pub fn revision(self) -> Revision {
        Revision::new(hex::encode(&self.0[..12])).expect("hex digits are printable")
    }
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Default)]
pub(super) struct Hasher(Sha256);

impl Hasher {
    /// Prefixes each part with its length, so that `ab`, `c` differs from `a`, `bc`.
    pub fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        self.0.update((part.len() as u64).to_le_bytes());
        self.0.update(part);
        self
    }

    pub fn finish(&mut self) -> Digest {
        let mut short = [0; 16];
        short.copy_from_slice(&self.0.finalize_reset()[..16]);
        Digest(short)
    }
}
