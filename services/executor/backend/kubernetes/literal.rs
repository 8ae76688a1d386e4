//! Completes a function's code with its literal, which the catalog may have dropped from memory.

use std::time::Duration;

use tokio::time::sleep;

use super::context::Context;
use crate::{
    catalog::{Archive, Code, LiteralError, read_literal},
    executor::backend::StartError,
};

/// Each kind has a watch of its own, and one that broke is retried after this long at most.
pub(super) const CATALOG_LAG: Duration = Duration::from_secs(3);

/// Returns code that a fetcher can load.
pub(super) async fn with_literal(ctx: &Context, code: &Code) -> Result<Code, StartError> {
    let Archive::Stored(literal) = &code.archive else { return Ok(code.clone()) };
    // The future is large, and each one that wraps it would hold a copy, until a debug build overflows its stack.
    match Box::pin(read_literal(&ctx.client, &ctx.start_calls, literal)).await {
        Ok(bytes) => Ok(Code { archive: Archive::Literal(bytes), ..code.clone() }),
        Err(error @ LiteralError::Unread(..)) => Err(StartError::NoPod(error.to_string())),
        Err(error @ LiteralError::Replaced(_)) => {
            // Most likely the Package has just changed. The catalog is about to see that, which cancels this load.
            sleep(CATALOG_LAG).await;
            Err(StartError::Load(error.to_string()))
        }
    }
}
