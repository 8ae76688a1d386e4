//! Writes to standard output without failing when its reader has gone.

use std::io::{ErrorKind, Write, stdout};

use anyhow::Context;

/// Returns false if nobody reads any more, as after `| head`.
pub(super) fn print(text: impl AsRef<[u8]>) -> anyhow::Result<bool> {
    let mut out = stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}
