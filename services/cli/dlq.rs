//! `tapline dlq`: lists, shows, redrives and purges the asynchronous calls that have failed for good.

use anyhow::{bail, ensure};
use clap::{Args, Subcommand};

use super::{
    connect::Connect,
    flags::{self, boolean},
    output::{json_document, table},
    process::print,
};
use crate::contract::{
    Client, DeadLetterFilter, Filter, InvocationId, InvocationState, MAX_DEAD_LETTER_PAGE, Name, Namespace, StoredCall,
};

#[derive(Args)]
pub(super) struct Dlq {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List dead letters, oldest first
    #[command(after_help = "Examples:
  tapline dlq list
  tapline dlq list shop/orders --json")]
    List {
        /// Only this function's
        #[arg(value_name = "[NAMESPACE/]NAME", value_parser = flags::function)]
        function: Option<Filter>,
        /// The most to list
        #[arg(long, env = "TAPLINE_LIMIT", value_name = "NUMBER", default_value = "100")]
        limit: usize,
        /// Print JSON
        #[arg(long, env = "TAPLINE_JSON", value_parser = boolean)]
        json: bool,
        #[command(flatten)]
        connect: Connect,
    },
    /// Print a dead letter's request and its last result, as JSON
    #[command(after_help = "Examples:
  tapline dlq show asyncinv/019b6f0c5a3e8d41c27f5b90e6a1d47c")]
    Show {
        /// Its id, with or without asyncinv/
        id: InvocationId,
        #[command(flatten)]
        connect: Connect,
    },
    /// Put dead letters back in the queue, with their attempts and their age at zero
    #[command(after_help = "Examples:
  tapline dlq redrive 019b6f0c5a3e8d41c27f5b90e6a1d47c
  tapline dlq redrive --function shop/orders")]
    Redrive {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        connect: Connect,
    },
    /// Delete dead letters
    #[command(after_help = "Examples:
  tapline dlq purge --function orders
  tapline dlq purge --all")]
    Purge {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        connect: Connect,
    },
}

// These have no variables, since one that was left set could make a purge delete more than was meant.
#[derive(Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// Their ids, with or without asyncinv/
    #[arg(value_name = "ID")]
    ids: Vec<InvocationId>,
    /// All of this function's
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = flags::function)]
    function: Option<Filter>,
    /// All of them
    #[arg(long)]
    all: bool,
}

fn filter(function: Option<Filter>, ids: Vec<InvocationId>) -> anyhow::Result<DeadLetterFilter> {
    let Filter { namespace, name, .. } = function.unwrap_or_default();
    let namespace = namespace.map(Namespace::new).transpose()?;
    Ok(DeadLetterFilter { namespace, name: name.map(Name::new).transpose()?, ids })
}

impl Dlq {
    pub async fn execute(self) -> anyhow::Result<()> {
        match self.command {
            Command::List { function, limit, json, connect } => {
                list(&connect.dial().await?, &filter(function, Vec::new())?, limit, json).await
            }
            Command::Show { id, connect } => {
                let stored = connect.dial().await?.invocation(id).await?;
                if stored.state != InvocationState::Dead {
                    bail!("{id} is no dead letter: its state is {}", stored.state.name());
                }
                print(json_document(&stored.dead_letter_details_json())).map(drop)
            }
            Command::Redrive { which, connect } => {
                let filter = filter(which.function, which.ids)?;
                report("Redrove", connect.dial().await?.redrive(&filter).await?, &filter)
            }
            Command::Purge { which, connect } => {
                let filter = filter(which.function, which.ids)?;
                report("Purged", connect.dial().await?.purge(&filter).await?, &filter)
            }
        }
    }
}

fn report(verb: &str, count: u64, filter: &DeadLetterFilter) -> anyhow::Result<()> {
    print(format!("{verb} {count} dead letter{}.\n", if count == 1 { "" } else { "s" }))?;
    let missing = (filter.ids.len() as u64).saturating_sub(count);
    ensure!(missing == 0, "{missing} of the ids named no dead letter");
    Ok(())
}

async fn list(client: &Client, filter: &DeadLetterFilter, limit: usize, is_json: bool) -> anyhow::Result<()> {
    let mut found = Vec::new();
    let mut after = None;
    // One more than the limit shows whether there are others.
    while found.len() <= limit {
        let size = (limit - found.len()).min(MAX_DEAD_LETTER_PAGE as usize - 1) as u32 + 1;
        let (page, next) = client.dead_letters(filter, size, after).await?;
        found.extend(page);
        after = next;
        if after.is_none() {
            break;
        }
    }
    let has_more = found.len() > limit;
    found.truncate(limit);
    let text = if is_json {
        let entries = Vec::from_iter(found.iter().map(StoredCall::dead_letter_json));
        json_document(&serde_json::json!({"deadLetters": entries, "hasMore": has_more}))
    } else if found.is_empty() && !has_more {
        "There are no dead letters.\n".to_owned()
    } else {
        let more = if has_more { "There are more: raise --limit.\n" } else { "" };
        table(["ID", "FUNCTION", "DIED", "ATTEMPTS", "STATUS", "REASON"], found.iter().map(row)) + more
    };
    print(text).map(drop)
}

fn row(stored: &StoredCall) -> [String; 6] {
    [
        stored.id.to_string(),
        stored.function.to_string(),
        format!("{:.0}", stored.since),
        stored.attempts.to_string(),
        stored.result.as_ref().map_or("-", |result| result.status.as_str()).to_owned(),
        stored.reason.clone().unwrap_or_default(),
    ]
}
