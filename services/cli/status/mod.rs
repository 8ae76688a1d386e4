//! `tapline status`: shows what the executor's `Admin` service knows of each function.

mod json;
mod policy;
mod queue;
mod report;
mod text;
mod traffic;

use std::{
    io::{IsTerminal, stdout},
    time::{Duration, SystemTime},
};

use anyhow::{anyhow, bail};
use clap::Args;
use tokio::time::{sleep, timeout};

pub(super) use self::json::event as event_json;
use self::report::Report;
use super::{
    connect::{Connect, Target},
    flags::{boolean, function},
    process::print,
};
use crate::{
    contract::{Client, ExecutorUrl, Filter},
    text::sanitize,
};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(Args)]
pub(super) struct Status {
    /// Show this function's pods, holders, waiters, last errors and recent events; NAME:VERSION shows only that version
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = function)]
    function: Option<Filter>,
    /// Refresh every second until Ctrl-C, even after an error
    #[arg(long, short, env = "TAPLINE_WATCH", value_parser = boolean)]
    watch: bool,
    /// Print JSON; with --watch, one line for each refresh, which has `functions` or `error`
    #[arg(long, env = "TAPLINE_JSON", value_parser = boolean)]
    json: bool,
    #[command(flatten)]
    connect: Connect,
}

impl Status {
    pub async fn execute(self) -> anyhow::Result<()> {
        let Target { url, name, .. } = self.connect.find().await?;
        let mut connection = None;
        loop {
            let report = timeout(FETCH_TIMEOUT, self.fetch(&url, &mut connection)).await;
            let report =
                report.unwrap_or_else(|_| Err(anyhow!("the executor at {name} did not answer in {FETCH_TIMEOUT:?}")));
            let report = report.map_err(|error| anyhow!(sanitize(&error.to_string())));
            if !self.watch {
                let report = report?;
                return print(if self.json { json::document(&report) } else { text::page(&report) }).map(drop);
            }
            if !print(self.frame(&name, report))? {
                return Ok(());
            }
            sleep(WATCH_INTERVAL).await;
        }
    }

    /// Drops the connection after an error, because a new dial that fails gives a clearer message than a call does.
    async fn fetch(&self, url: &ExecutorUrl, connection: &mut Option<Client>) -> anyhow::Result<Report> {
        let client = match connection.take() {
            Some(client) => client,
            None => Client::dial(url).await?,
        };
        let report = Report::fetch(&client, self.function.as_ref()).await?;
        *connection = Some(client);
        if let Some(Filter { namespace, name: Some(name), .. }) = &self.function
            && report.functions.is_empty()
        {
            bail!("there is no function {}{name}", namespace.as_ref().map_or_else(String::new, |it| format!("{it}/")));
        }
        Ok(report)
    }

    fn frame(&self, executor: &str, report: anyhow::Result<Report>) -> String {
        if self.json {
            return json::line(&report);
        }
        let body = report.map_or_else(|error| format!("error: {error}; trying again\n"), |report| text::page(&report));
        let (before, after) = if stdout().is_terminal() { (CLEAR_SCREEN, "") } else { ("", "\n") };
        format!("{before}{executor} at {}\n\n{body}{after}", humantime::format_rfc3339_seconds(SystemTime::now()))
    }
}
