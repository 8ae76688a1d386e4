//! The statements on `tapline_invocations`.

use jiff::Timestamp;
use sqlx::{AnyConnection, Row, any::AnyRow, query, query_scalar};

use super::{StoreError, count_of, key_of, time};
use crate::contract::{
    AsyncCall, AttemptId, AttemptResult, DeadLetterFilter, InvalidField, InvocationId, InvocationState, Key, StoredCall,
};

/// About what a row takes besides its request and its result, with its entries in the indexes.
const ROW_BYTES: usize = 400;

/// What the counts in memory know of a row.
#[derive(Clone, Debug)]
pub(in crate::queue) struct Summary {
    pub function: Key,
    pub state: InvocationState,
    pub bytes: u64,
    pub since: Timestamp,
}

/// A call as it was read.
pub(in crate::queue) struct CallRow {
    pub stored: StoredCall,
    pub summary: Summary,
}

/// A call that is ready to be inserted.
pub(in crate::queue) struct NewCall {
    pub id: InvocationId,
    pub function: Key,
    pub dedup: Option<String>,
    pub accepted_at: Timestamp,
    pub expires_at: Timestamp,
    pub call: Vec<u8>,
}

impl NewCall {
    pub fn bytes(&self) -> u64 {
        (ROW_BYTES + self.call.len()) as u64
    }
}

fn summary_of(row: &AnyRow) -> Result<Summary, StoreError> {
    let name = row.try_get::<String, _>("state")?;
    let state = InvocationState::ALL.into_iter().find(|state| state.name() == name);
    Ok(Summary {
        function: key_of(row)?,
        state: state.ok_or(InvalidField::new("state", "is unknown"))?,
        bytes: count_of(row, "bytes")?,
        since: time(row.try_get("since")?),
    })
}

fn id_of(row: &AnyRow) -> Result<InvocationId, StoreError> {
    Ok(row.try_get::<String, _>("id")?.parse()?)
}

fn call_of(row: &AnyRow) -> Result<CallRow, StoreError> {
    let summary = summary_of(row)?;
    let result = row.try_get::<Option<Vec<u8>>, _>("result")?;
    let stored = StoredCall {
        id: id_of(row)?,
        function: summary.function.clone(),
        state: summary.state,
        attempts: count_of(row, "attempts")? as u32,
        accepted_at: time(row.try_get("accepted_at")?),
        since: summary.since,
        expires_at: time(row.try_get("expires_at")?),
        call: AsyncCall::from_bytes(&row.try_get::<Vec<u8>, _>("call")?)?,
        result: result.as_deref().map(AttemptResult::from_bytes).transpose()?,
        reason: row.try_get("reason")?,
    };
    Ok(CallRow { stored, summary })
}

/// Returns `None` if a call with its id exists.
pub(in crate::queue) async fn insert(
    connection: &mut AnyConnection,
    new: &NewCall,
) -> Result<Option<Summary>, StoreError> {
    let insert = query(
        "INSERT INTO tapline_invocations
             (id, namespace, name, state, attempts, accepted_at, since, expires_at, bytes, dedup, call)
         VALUES ($1, $2, $3, 'waiting', 0, $4, $4, $5, $6, $7, $8) ON CONFLICT (id) DO NOTHING",
    )
    .bind(new.id.hex())
    .bind(new.function.namespace.as_str())
    .bind(new.function.name.as_str())
    .bind(new.accepted_at.as_microsecond())
    .bind(new.expires_at.as_microsecond())
    .bind(new.bytes().cast_signed())
    .bind(new.dedup.clone())
    .bind(new.call.as_slice());
    let is_new = insert.execute(connection).await?.rows_affected() > 0;
    let state = InvocationState::Waiting;
    Ok(is_new.then(|| Summary { function: new.function.clone(), state, bytes: new.bytes(), since: new.accepted_at }))
}

/// Writes what has changed since the row was read. The request is written again only if the call has succeeded.
pub(in crate::queue) async fn update(
    connection: &mut AnyConnection,
    stored: &StoredCall,
) -> Result<Summary, StoreError> {
    let call = stored.call.to_bytes();
    let result = stored.result.as_ref().map(AttemptResult::to_bytes);
    let bytes = (ROW_BYTES + call.len() + result.as_ref().map_or(0, Vec::len)) as u64;
    let update = query(
        "UPDATE tapline_invocations
         SET state = $2, attempts = $3, accepted_at = $4, since = $5, expires_at = $6, bytes = $7, reason = $8,
             result = $9, call = COALESCE($10, call), dedup = CASE WHEN $11 THEN NULL ELSE dedup END
         WHERE id = $1",
    )
    .bind(stored.id.hex())
    .bind(stored.state.name())
    .bind(i64::from(stored.attempts))
    .bind(stored.accepted_at.as_microsecond())
    .bind(stored.since.as_microsecond())
    .bind(stored.expires_at.as_microsecond())
    .bind(bytes.cast_signed())
    .bind(stored.reason.clone())
    .bind(result)
    .bind((stored.state == InvocationState::Succeeded).then_some(call))
    .bind(stored.state.is_finished());
    update.execute(connection).await?;
    Ok(Summary { function: stored.function.clone(), state: stored.state, bytes, since: stored.since })
}

pub(in crate::queue) async fn get(
    connection: &mut AnyConnection,
    id: InvocationId,
) -> Result<Option<CallRow>, StoreError> {
    let row =
        query("SELECT * FROM tapline_invocations WHERE id = $1").bind(id.hex()).fetch_optional(connection).await?;
    row.as_ref().map(call_of).transpose()
}

pub(in crate::queue) async fn with_dedup(
    connection: &mut AnyConnection,
    dedup: &str,
) -> Result<Option<InvocationId>, StoreError> {
    let found = query("SELECT id FROM tapline_invocations WHERE dedup = $1").bind(dedup);
    found.fetch_optional(connection).await?.as_ref().map(id_of).transpose()
}

/// The function's waiting call that is due first.
pub(in crate::queue) async fn next_waiting(
    connection: &mut AnyConnection,
    function: &Key,
) -> Result<Option<CallRow>, StoreError> {
    let next = query(
        "SELECT * FROM tapline_invocations WHERE state = 'waiting' AND namespace = $1 AND name = $2
         ORDER BY since LIMIT 1",
    )
    .bind(function.namespace.as_str())
    .bind(function.name.as_str());
    next.fetch_optional(connection).await?.as_ref().map(call_of).transpose()
}

/// The calls in this state that expire first, with their sizes.
pub(in crate::queue) async fn first_to_expire(
    connection: &mut AnyConnection,
    state: InvocationState,
    until: Timestamp,
    limit: usize,
) -> Result<Vec<(InvocationId, u64)>, StoreError> {
    let first = query(
        "SELECT id, bytes FROM tapline_invocations WHERE state = $1 AND expires_at <= $2 ORDER BY expires_at LIMIT $3",
    )
    .bind(state.name())
    .bind(until.as_microsecond())
    .bind(limit as i64);
    first.fetch_all(connection).await?.iter().map(|row| Ok((id_of(row)?, count_of(row, "bytes")?))).collect()
}

/// Returns `None` unless the call exists, and is in this state.
pub(in crate::queue) async fn delete(
    connection: &mut AnyConnection,
    id: InvocationId,
    state: InvocationState,
) -> Result<Option<Summary>, StoreError> {
    let delete = query(
        "DELETE FROM tapline_invocations WHERE id = $1 AND state = $2 RETURNING namespace, name, state, bytes, since",
    )
    .bind(id.hex())
    .bind(state.name());
    delete.fetch_all(connection).await?.first().map(summary_of).transpose()
}

/// The ids of dead letters, in order. It does not look at the filter's own ids.
pub(in crate::queue) async fn dead_letters(
    connection: &mut AnyConnection,
    filter: DeadLetterFilter,
    limit: u32,
    after: Option<InvocationId>,
) -> Result<Vec<InvocationId>, StoreError> {
    let page = query(
        "SELECT id FROM tapline_invocations WHERE state = 'dead' AND id > $1 AND $2 IN ('', namespace)
         AND ($3 IN ('', name) OR substr(name, 1, length($3) + 1) = $3 || ':') ORDER BY id LIMIT $4",
    )
    .bind(after.map(InvocationId::hex).unwrap_or_default())
    .bind(filter.namespace.as_ref().map_or("", |namespace| namespace.as_str()))
    .bind(filter.name.as_ref().map_or("", |name| name.as_str()))
    .bind(i64::from(limit));
    page.fetch_all(connection).await?.iter().map(id_of).collect()
}

/// When the function's oldest unfinished call was accepted.
pub(in crate::queue) async fn oldest(
    connection: &mut AnyConnection,
    function: &Key,
) -> Result<Option<Timestamp>, StoreError> {
    let oldest = query_scalar(
        "SELECT accepted_at FROM tapline_invocations WHERE state IN ('waiting', 'running')
         AND namespace = $1 AND name = $2 ORDER BY accepted_at LIMIT 1",
    )
    .bind(function.namespace.as_str())
    .bind(function.name.as_str());
    Ok(oldest.fetch_optional(connection).await?.map(time))
}

/// Every row, in groups with their sizes. A group's `since` is that of its rows only if they wait for a later time.
pub(in crate::queue) async fn totals(
    connection: &mut AnyConnection,
    now: Timestamp,
) -> Result<Vec<(Summary, u64)>, StoreError> {
    let totals = query(
        "SELECT namespace, name, state, CASE WHEN state = 'waiting' AND attempts > 0 AND since > $1 THEN since ELSE 0 END AS since,
             CAST(SUM(bytes) AS BIGINT) AS bytes, COUNT(*) AS calls
         FROM tapline_invocations GROUP BY 1, 2, 3, 4",
    )
    .bind(now.as_microsecond());
    totals.fetch_all(connection).await?.iter().map(|row| Ok((summary_of(row)?, count_of(row, "calls")?))).collect()
}

pub(in crate::queue) async fn running(connection: &mut AnyConnection) -> Result<Vec<AttemptId>, StoreError> {
    let rows =
        query("SELECT id, attempts FROM tapline_invocations WHERE state = 'running'").fetch_all(connection).await?;
    rows.iter().map(|row| Ok(AttemptId { id: id_of(row)?, number: count_of(row, "attempts")? as u32 })).collect()
}
