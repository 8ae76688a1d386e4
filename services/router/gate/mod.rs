//! Who may call: tokens on the public port, signatures on the internal one.

mod login;
mod signatures;
mod token;

use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) use self::{
    login::{Account, Login},
    signatures::Signatures,
    token::Tokens,
};

fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
