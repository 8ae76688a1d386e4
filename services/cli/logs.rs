//! `tapline logs`: shows what a function's pods have printed.

use std::time::{Duration, SystemTime};

use anyhow::bail;
use clap::Args;
use futures_util::TryStreamExt;
use serde_json::json;
use tokio::time::sleep;
use tracing::warn;

use super::{
    connect::Connect,
    flags::{boolean, function, since},
    output::{json_line, or_dash, rfc3339},
    process::print,
};
use crate::{
    contract::{Client, Error, Filter, Key, LogLine, LogQuery, MAX_LOG_LINES},
    text::sanitize,
};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(super) struct Logs {
    /// The function, with its versions; NAME:VERSION shows only that version
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = function)]
    function: Filter,
    /// Only the lines of the request with this X-Fission-Request-Id or trace id
    #[arg(long, env = "TAPLINE_REQUEST", value_name = "ID")]
    request: Option<String>,
    /// Only from this time on, or for this long a past, such as 15m
    #[arg(long, env = "TAPLINE_SINCE", value_name = "TIME", value_parser = since)]
    since: Option<SystemTime>,
    /// How many of the last lines to show, up to 10000
    #[arg(long, env = "TAPLINE_TAIL", value_name = "NUMBER", default_value = "1000")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=MAX_LOG_LINES as i64))]
    tail: u16,
    /// Go on until Ctrl-C, also across a fail-over
    #[arg(long, short, env = "TAPLINE_FOLLOW", value_parser = boolean)]
    follow: bool,
    /// Print a line of JSON for each
    #[arg(long, env = "TAPLINE_JSON", value_parser = boolean)]
    json: bool,
    #[command(flatten)]
    connect: Connect,
}

impl Logs {
    pub async fn execute(self) -> anyhow::Result<()> {
        let client = Client::dial(&self.connect.find().await?.url).await?;
        let Self { request, since, tail, follow, .. } = &self;
        let function = find(&client, &self.function).await?;
        let mut query =
            LogQuery { function, request: request.clone(), since: *since, tail: (*tail).into(), follow: *follow };
        let began = SystemTime::now();
        let mut last_problem = None;
        loop {
            let problem = match self.print_lines(&client, &mut query).await {
                Ok(is_read) if !is_read || !self.follow => return Ok(()),
                Ok(_) => "the executor ended the log".to_owned(),
                Err(error @ (Error::Unreachable(_) | Error::Standby(_))) if self.follow => error.to_string(),
                Err(error) => return Err(error.into()),
            };
            if last_problem.replace(query.since) != Some(query.since) {
                warn!("trying again: {problem}");
            }
            query.since = query.since.or(Some(began));
            query.tail = MAX_LOG_LINES;
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Moves the query's `since` past each line that it prints. Returns false once nobody reads the output.
    async fn print_lines(&self, client: &Client, query: &mut LogQuery) -> Result<bool, Error> {
        let mut batches = client.logs(query.clone()).await?;
        while let Some(batch) = batches.try_next().await? {
            batch.warnings.iter().for_each(|warning| warn!("{}", sanitize(warning)));
            query.since = batch.lines.iter().map(|line| line.time + Duration::from_nanos(1)).chain(query.since).max();
            let text: String = batch.lines.iter().map(|line| self.format(line)).collect();
            if !print(text).map_err(|error| Error::Invalid(format!("{error:#}")))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn format(&self, line: &LogLine) -> String {
        let time = rfc3339(line.time);
        if self.json {
            return json_line(&json!({
                "time": time,
                "pod": line.pod.as_str(),
                "version": line.version,
                "stderr": line.is_stderr,
                "requestId": line.request_id,
                "traceId": line.trace_id.map(|id| id.to_string()),
                "text": line.text,
            }));
        }
        let trace = line.trace_id.map(|id| format!(" trace={id}")).unwrap_or_default();
        let ids = line.request_id.as_ref().map(|id| format!("  [request={id}{trace}]")).unwrap_or_default();
        sanitize(&format!("{} {}  {}{ids}", or_dash(time), line.pod, line.text)) + "\n"
    }
}

/// Finds the one function that a name without a namespace means.
async fn find(client: &Client, filter: &Filter) -> anyhow::Result<Key> {
    let name = filter.name.as_deref().unwrap_or_default();
    if let Some(namespace) = &filter.namespace {
        return Ok(Key::new(namespace, name)?);
    }
    match &client.functions_in(filter).await?[..] {
        [only] => Ok(only.meta.key().clone()),
        [] => bail!("there is no function {}", sanitize(name)),
        [first, others @ ..] => {
            bail!("name the namespace too, as in {}: {} have such a function", first.meta, others.len() + 1)
        }
    }
}
