//! Where the database is, and all that differs between SQLite and PostgreSQL.

use std::{
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{self, Path, PathBuf},
    str::FromStr,
};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::{AnyConnection, ConnectOptions, any::AnyConnectOptions, postgres::PgConnectOptions};

use super::StoreError;

/// New calls are refused when a SQLite volume has less than this free. Delivering the stored ones takes writes too.
const RESERVED_DISK_BYTES: u64 = 64 << 20;

/// It has no `Debug`, since a URL may hold a password.
#[derive(Clone)]
pub(crate) enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

/// It does not repeat the text, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("expected sqlite:PATH, or a URL such as postgres://USER:PASSWORD@HOST/DATABASE")]
pub(crate) struct InvalidLocation;

impl FromStr for Location {
    type Err = InvalidLocation;

    fn from_str(text: &str) -> Result<Self, InvalidLocation> {
        // A Secret that was made from a file usually ends in a newline.
        let text = text.trim();
        match text.split_once(':') {
            Some(("sqlite", file)) => {
                path::absolute(file.strip_prefix("//").unwrap_or(file)).map(Self::Sqlite).map_err(|_| InvalidLocation)
            }
            Some(("postgres" | "postgresql", _)) if PgConnectOptions::from_str(text).is_ok() => {
                Ok(Self::Postgres(text.to_owned()))
            }
            _ => Err(InvalidLocation),
        }
    }
}

impl Location {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Sqlite(_) => "SQLite",
            Self::Postgres(_) => "PostgreSQL",
        }
    }

    /// Creates a SQLite file, and keeps other processes from it until the result is dropped.
    pub(super) fn lock(&self) -> Result<Option<File>, StoreError> {
        let Self::Sqlite(file) = self else { return Ok(None) };
        let unusable = |source| StoreError::File(file.clone(), source);
        // It holds callers' requests, so other users may not read it.
        DirBuilder::new().recursive(true).mode(0o700).create(folder_of(file)).map_err(unusable)?;
        let open = |path: &Path| OpenOptions::new().create(true).append(true).mode(0o600).open(path).map_err(unusable);
        let lock = open(&file.with_added_extension("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(file.clone()),
            TryLockError::Error(source) => unusable(source),
        })?;
        // Closing a file that exists would drop the locks that SQLite holds on it in this process.
        if !file.exists() {
            open(file)?;
        }
        Ok(Some(lock))
    }

    /// A commit on this connection has reached the disk when it returns.
    pub(super) async fn connect(&self) -> Result<AnyConnection, StoreError> {
        sqlx::any::install_default_drivers();
        let (url, settings) = match self {
            Self::Sqlite(file) => (
                format!("sqlite://{}", percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC)),
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                 PRAGMA journal_size_limit = 16777216",
            ),
            // Without the timeout, a leader that froze in a transaction would lock the next one out.
            Self::Postgres(url) => (
                url.clone(),
                "SET idle_in_transaction_session_timeout = '5s'; SET client_min_messages = error;
                 SELECT set_config('synchronous_commit', 'on', false)
                 WHERE current_setting('synchronous_commit') = 'off'",
            ),
        };
        let mut connection = AnyConnectOptions::from_str(&url)?.disable_statement_logging().connect().await?;
        sqlx::raw_sql(settings).execute(&mut connection).await?;
        Ok(connection)
    }

    /// Gives some of the space of deleted rows back to the file system. PostgreSQL sees to that by itself.
    pub(in crate::queue) async fn shrink(&self, connection: &mut AnyConnection) -> Result<(), StoreError> {
        if let Self::Sqlite(_) = self {
            sqlx::raw_sql("PRAGMA incremental_vacuum(1024)").execute(connection).await?;
        }
        Ok(())
    }

    /// How many more bytes of calls the disk has room for, as far as that can be known.
    pub(in crate::queue) fn free_bytes(&self) -> u64 {
        let Self::Sqlite(file) = self else { return u64::MAX };
        let volume = rustix::fs::statvfs(folder_of(file));
        volume.map_or(u64::MAX, |it| it.f_bavail.saturating_mul(it.f_frsize).saturating_sub(RESERVED_DISK_BYTES))
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}
