//! The statements on `tapline_timers`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sqlx::{AnyConnection, Row, any::AnyRow, query};

use super::{StoreError, key_of, time};
use crate::contract::{InvocationId, Key, TimerResult};

/// How far a TimeTrigger has come.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::queue) struct TimerRow {
    pub cron: String,
    /// The scheduled time of the last firing, or when this schedule was first seen.
    pub fired_until: Timestamp,
    pub running: Option<InvocationId>,
    pub last: Option<TimerResult>,
}

fn timer_of(row: &AnyRow) -> Result<TimerRow, StoreError> {
    let id = |column| Ok::<_, StoreError>(row.try_get::<Option<String>, _>(column)?.map(|id| id.parse()).transpose()?);
    let result = |id| {
        Ok::<_, StoreError>(TimerResult {
            id,
            finished_at: time(row.try_get("last_finished_at")?),
            status: row.try_get::<Option<i64>, _>("last_status")?.and_then(|status| status.try_into().ok()),
            reason: row.try_get("last_reason")?,
        })
    };
    Ok(TimerRow {
        cron: row.try_get("cron")?,
        fired_until: time(row.try_get("fired_until")?),
        running: id("running_id")?,
        last: id("last_id")?.map(result).transpose()?,
    })
}

pub(in crate::queue) async fn all(connection: &mut AnyConnection) -> Result<BTreeMap<Key, TimerRow>, StoreError> {
    let rows = query("SELECT * FROM tapline_timers").fetch_all(connection).await?;
    rows.iter().map(|row| Ok((key_of(row)?, timer_of(row)?))).collect()
}

pub(in crate::queue) async fn get(connection: &mut AnyConnection, key: &Key) -> Result<Option<TimerRow>, StoreError> {
    let found = query("SELECT * FROM tapline_timers WHERE namespace = $1 AND name = $2")
        .bind(key.namespace.as_str())
        .bind(key.name.as_str());
    found.fetch_optional(connection).await?.as_ref().map(timer_of).transpose()
}

/// Writes the row, or deletes it for `None`.
pub(in crate::queue) async fn set(
    connection: &mut AnyConnection,
    key: &Key,
    row: Option<&TimerRow>,
) -> Result<(), StoreError> {
    let for_key = |sql: &'static str| query(sql).bind(key.namespace.as_str()).bind(key.name.as_str());
    for_key("DELETE FROM tapline_timers WHERE namespace = $1 AND name = $2").execute(&mut *connection).await?;
    let Some(TimerRow { cron, fired_until, running, last }) = row else { return Ok(()) };
    let insert = for_key(
        "INSERT INTO tapline_timers
             (namespace, name, cron, fired_until, running_id, last_id, last_finished_at, last_status, last_reason)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
    )
    .bind(cron.as_str())
    .bind(fired_until.as_microsecond())
    .bind(running.map(InvocationId::hex))
    .bind(last.as_ref().map(|last| last.id.hex()))
    .bind(last.as_ref().map(|last| last.finished_at.as_microsecond()))
    .bind(last.as_ref().and_then(|last| last.status).map(i64::from))
    .bind(last.as_ref().and_then(|last| last.reason.clone()));
    insert.execute(connection).await?;
    Ok(())
}
