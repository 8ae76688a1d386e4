//! The flags for the store of asynchronous calls.

use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use anyhow::Context;
use clap::Args;

use super::flags::duration;
use crate::queue::{Location, Settings};

#[derive(Args)]
pub(super) struct Store {
    /// The database for asynchronous calls and timers, as sqlite:PATH or postgres://USER:PASSWORD@HOST/DATABASE
    /// [default: a file in --state-dir for a spec folder, and none on Kubernetes]
    // It is parsed later, since clap would print a wrong value with its password.
    #[arg(long, env = "TAPLINE_STORE", value_name = "URL", hide_env_values = true)]
    store: Option<String>,
    /// How much the unfinished calls and the dead letters may take; results may take a quarter of it besides
    #[arg(long, env = "TAPLINE_STORE_MAX_MIB", value_name = "MIB", default_value = "4096")]
    store_max_mib: NonZeroU32,
    /// The most asynchronous calls of one function that run at once, unless it has tapline.io/async-concurrency
    #[arg(long, env = "TAPLINE_ASYNC_CONCURRENCY", value_name = "NUMBER", default_value = "32")]
    async_concurrency: NonZeroU32,
    /// How long the result of an asynchronous call is kept
    #[arg(long, env = "TAPLINE_RESULT_TTL", value_name = "DURATION", default_value = "24h", value_parser = duration)]
    result_ttl: Duration,
    /// How long a dead letter is kept
    #[arg(long, env = "TAPLINE_DEAD_LETTER_TTL", value_name = "DURATION", default_value = "14d", value_parser = duration)]
    dead_letter_ttl: Duration,
}

impl Store {
    pub fn for_cluster(&self) -> anyhow::Result<Option<Settings>> {
        Ok(self.for_project(None)?.map(|settings| Settings { has_failover: true, ..settings }))
    }

    /// Without `--store`, it is the SQLite database in `file`.
    pub fn for_project(&self, file: Option<PathBuf>) -> anyhow::Result<Option<Settings>> {
        let chosen = self.store.as_deref().map(str::parse).transpose().context("--store")?;
        Ok(chosen.or(file.map(Location::Sqlite)).map(|location| Settings {
            location,
            max_bytes: u64::from(self.store_max_mib.get()) << 20,
            concurrency: self.async_concurrency,
            result_ttl: self.result_ttl,
            dead_letter_ttl: self.dead_letter_ttl,
            has_failover: false,
        }))
    }
}
