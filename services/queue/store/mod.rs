//! The database: SQLite or PostgreSQL, with one schema and the same statements for both.

pub(super) mod calls;
mod location;
pub(super) mod timers;

use std::{fs::File, io, path::PathBuf, time::Duration};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use sqlx::{
    Any, AnyConnection, Connection, Row, SqlSafeStr, Transaction,
    any::AnyRow,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    query,
};
use tokio::{sync::watch, time::timeout};

pub(crate) use self::location::Location;
use crate::contract::{Error, InvalidField, Key};

/// Each is applied once, in this order. A release may add to the list, and never changes what is in it.
const MIGRATIONS: [(&str, &str); 1] = [("invocations", include_str!("migrations/1_invocations.sql"))];
/// The limit for connecting, for a transaction and for a read.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("{0}")]
    Database(#[from] sqlx::Error),
    #[error("cannot bring the database's schema up to date: {0}")]
    Migration(MigrateError),
    #[error("a newer release of Tapline has changed the database's schema")]
    NewerSchema,
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("another Tapline uses {0}; give this one its own --state-dir")]
    InUse(PathBuf),
    #[error("another executor has taken the database over")]
    TakenOver,
    #[error("{0}")]
    NeverOpened(String),
    #[error("the database did not answer in time")]
    TimedOut,
    #[error("a stored row cannot be read: {0}")]
    Unreadable(#[from] InvalidField),
}

impl From<&StoreError> for Error {
    fn from(error: &StoreError) -> Self {
        Self::StoreUnavailable(error.to_string())
    }
}

pub(super) async fn within_timeout<T>(work: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    timeout(TIMEOUT, work).await.map_err(|_| StoreError::TimedOut)?
}

/// The one connection that writes.
pub(super) struct Store {
    pub connection: AnyConnection,
    term: i64,
    _lock: Option<File>,
}

impl Store {
    /// Migrates the database, and takes it over: from now on, no transaction of another `term` commits. An executor
    /// that may have been replaced takes nothing over, and can go on only if the database is still its own.
    pub async fn open(location: &Location, term: i64, is_leading: impl Fn() -> bool) -> Result<Self, StoreError> {
        let lock = location.lock()?;
        let mut connection = within_timeout(location.connect()).await?;
        migrator().run_direct(None, &mut connection, false).await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => StoreError::NewerSchema,
            error => StoreError::Migration(error),
        })?;
        if is_leading() {
            query("UPDATE tapline_owner SET term = $1").bind(term).execute(&mut connection).await?;
        }
        Ok(Self { connection, term, _lock: lock })
    }

    pub async fn begin(&mut self) -> Result<Transaction<'_, Any>, StoreError> {
        let mut transaction = self.connection.begin().await?;
        // An update holds the row until the commit, so a new owner comes either before all of this or after it.
        let owned = query("UPDATE tapline_owner SET term = $1 WHERE term = $1").bind(self.term);
        if owned.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(StoreError::TakenOver);
        }
        Ok(transaction)
    }
}

fn migrator() -> Migrator {
    let migration = |(version, (name, sql)): (i64, (&'static str, &'static str))| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    let mut migrator = Migrator::with_migrations((1..).zip(MIGRATIONS).map(migration).collect());
    // The default name would clash with that of any other program that uses sqlx in the same database.
    migrator.dangerous_set_table_name("tapline_migrations");
    migrator
}

/// Short for a function that reads a `T`. The future of an `AsyncFn` cannot be required to be `Send`.
pub(super) trait Read<T>: Fn(&mut AnyConnection) -> BoxFuture<'_, Result<T, StoreError>> {}

impl<T, F: Fn(&mut AnyConnection) -> BoxFuture<'_, Result<T, StoreError>>> Read<T> for F {}

/// A second connection, so that reads do not hold up commits.
#[derive(Default)]
pub(super) struct Reader {
    connection: tokio::sync::Mutex<Option<AnyConnection>>,
    /// `None` until the writer has tried to open the store. Before it succeeds, the tables may be missing or old.
    opened: watch::Sender<Option<Result<(), String>>>,
}

impl Reader {
    /// Only failures before the first success count, since a store that takes no more writes may still be read.
    pub fn note_opening(&self, result: &Result<Store, StoreError>) {
        if *self.opened.borrow() != Some(Ok(())) {
            self.opened.send_replace(Some(result.as_ref().map(drop).map_err(ToString::to_string)));
        }
    }

    async fn until_opened(&self) -> Result<(), StoreError> {
        let _ = self.opened.subscribe().wait_for(Option::is_some).await;
        self.opened.borrow().clone().transpose().map(drop).map_err(StoreError::NeverOpened)
    }

    /// A read that fails or is cancelled drops the connection.
    pub async fn read<T>(&self, location: &Location, read: impl Read<T>) -> Result<T, StoreError> {
        within_timeout(async {
            self.until_opened().await?;
            let mut kept = self.connection.lock().await;
            // The server may have closed a connection that was kept, so its failure is not the answer.
            if let Some(mut connection) = kept.take()
                && let Ok(found) = read(&mut connection).await
            {
                *kept = Some(connection);
                return Ok(found);
            }
            let mut connection = location.connect().await?;
            let found = read(&mut connection).await?;
            *kept = Some(connection);
            Ok(found)
        })
        .await
    }
}

fn key_of(row: &AnyRow) -> Result<Key, StoreError> {
    Ok(Key::new(&row.try_get::<String, _>("namespace")?, &row.try_get::<String, _>("name")?)?)
}

fn count_of(row: &AnyRow, column: &str) -> Result<u64, StoreError> {
    Ok(row.try_get::<i64, _>(column)?.max(0).cast_unsigned())
}

fn time(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or_default()
}
