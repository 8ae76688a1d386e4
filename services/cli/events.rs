//! `tapline events`: shows what changed, and what happened to pods and routers.

use std::time::{Duration, SystemTime};

use clap::Args;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::warn;

use super::{
    connect::Connect,
    flags::{boolean, function, since},
    output::{json_line, rfc3339},
    process::print,
    status::event_json,
};
use crate::{
    contract::{Client, EventKind, Filter, HistoryEntry, HistoryItem, ObjectChange},
    text::{describe, sanitize},
};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);
const MAX_NAMED: usize = 5;

#[derive(Args)]
pub(super) struct Events {
    /// Only what concerns this function, or an object of this name
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = function)]
    function: Option<Filter>,
    /// Only from this time on, or for this long a past, such as 15m
    #[arg(long, env = "TAPLINE_SINCE", value_name = "TIME", value_parser = since)]
    since: Option<SystemTime>,
    /// Go on until Ctrl-C, also across a fail-over
    #[arg(long, short, env = "TAPLINE_FOLLOW", value_parser = boolean)]
    follow: bool,
    /// Leave out the events of pods and routers
    #[arg(long, env = "TAPLINE_CHANGES", value_parser = boolean)]
    changes: bool,
    /// Print a line of JSON for each
    #[arg(long, env = "TAPLINE_JSON", value_parser = boolean)]
    json: bool,
    #[command(flatten)]
    connect: Connect,
}

impl Events {
    pub async fn execute(self) -> anyhow::Result<()> {
        let client = Client::dial(&self.connect.find().await?.url).await?;
        let filter = self.function.clone().unwrap_or_default();
        let mut entries = client.history(&filter, self.since, 0).await?;
        let mut last_id = 0;
        let mut is_failing = false;
        loop {
            last_id = entries.last().map_or(last_id, |entry| entry.id);
            entries.retain(|entry| !self.changes || matches!(entry.item, HistoryItem::Change(_)));
            // A change that a new leader found is recorded later than it was made.
            entries.sort_by_key(HistoryEntry::time);
            let format = |entry| if self.json { json_line(&json(entry)) } else { line(entry) };
            if !print(entries.iter().map(format).collect::<String>())? || !self.follow {
                return Ok(());
            }
            sleep(FOLLOW_INTERVAL).await;
            let next = client.history(&filter, self.since, last_id).await;
            if let (false, Err(error)) = (std::mem::replace(&mut is_failing, next.is_err()), &next) {
                warn!("trying again: {error}");
            }
            entries = next.unwrap_or_default();
        }
    }
}

fn line(entry: &HistoryEntry) -> String {
    let text = match &entry.item {
        HistoryItem::Change(change) => describe_change(change),
        HistoryItem::Event(event) => {
            let function = event.function.as_ref().map(|(namespace, name)| format!("{namespace}/{name}"));
            let subject = match (function, &event.pod) {
                (Some(function), Some(pod)) => format!("Pod {pod} of {function} "),
                (Some(function), None) => format!("A pod of {function} "),
                (None, _) => String::new(),
            };
            let what = if event.kind == EventKind::StartFailed { "failed to start" } else { event.kind.name() };
            format!("{subject}{}: {}", what.replace('_', " "), describe(event))
        }
    };
    format!("{}  {}\n", humantime::format_rfc3339_seconds(entry.time().max(SystemTime::UNIX_EPOCH)), sanitize(&text))
}

fn describe_change(change: &ObjectChange) -> String {
    let ObjectChange { kind, object, action, fields, managers, functions, replaced_pods, .. } = change;
    let mut text = format!("{kind} {object} {action}");
    if !managers.is_empty() {
        text += &format!(" by {}", managers.join(" and "));
    }
    if change.is_late {
        text += ", while no executor watched it";
    }
    if fields.total() > 0 {
        text += &format!(": {}", fields.describe(fields.first.len(), String::clone));
    }
    if functions.total() > 0 && kind != "Function" {
        text += &format!("; concerns {}", functions.describe(MAX_NAMED, ToString::to_string));
    }
    if replaced_pods.total() > 0 {
        text += &format!("; replaced {}", replaced_pods.describe(MAX_NAMED, |(_, pod)| pod.clone()));
    }
    text
}

fn json(entry: &HistoryEntry) -> Value {
    match &entry.item {
        HistoryItem::Change(change) => json!({"change": {
            "time": rfc3339(change.time),
            "kind": change.kind,
            "namespace": change.object.namespace.as_str(),
            "name": change.object.name.as_str(),
            "action": change.action,
            "fields": change.fields.first,
            "fieldCount": change.fields.total(),
            "managers": change.managers,
            "functions": Vec::from_iter(change.functions.first.iter().map(ToString::to_string)),
            "functionCount": change.functions.total(),
            "replacedPods": Vec::from_iter(change.replaced_pods.first.iter().map(|(_, pod)| pod)),
            "replacedPodCount": change.replaced_pods.total(),
            "late": change.is_late,
        }}),
        HistoryItem::Event(event) => {
            let mut value = event_json(event);
            value["function"] = event.function.as_ref().map(|(namespace, name)| format!("{namespace}/{name}")).into();
            json!({"event": value})
        }
    }
}
