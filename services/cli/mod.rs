//! The `tapline` command.

mod access;
mod auth;
mod check;
mod cleanup;
mod connect;
mod deploy;
mod dlq;
mod events;
mod executor;
mod external_routes;
mod fetcher;
mod flags;
mod init;
mod leading;
mod limits;
mod logs;
mod new;
mod output;
mod pod_limits;
mod pods;
mod policies;
mod process;
mod project;
mod registries;
mod replay;
mod router;
mod run;
mod scope;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod tls;
mod ui;
mod versions;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    catalog::Language,
    executor::backend::process::run_host,
    telemetry::{logs as log, traces::Component},
};

/// A router and executor for Fission functions.
#[derive(Parser)]
#[command(
    name = "tapline",
    version,
    max_term_width = 120,
    after_help = "Examples:
  tapline run my-project
  tapline status --watch
  tapline help run"
)]
struct Cli {
    /// What to log to stderr: a level such as debug, or a list such as warn,function=info, where `function` is the
    /// output of functions (their stdout at info, their stderr at warn)
    #[arg(long, env = "TAPLINE_LOG", value_name = "FILTER", default_value = "info")]
    #[arg(global = true, display_order = 100)]
    log: String,
    /// How to write log lines; json writes one object for each
    #[arg(long, env = "TAPLINE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    #[arg(global = true, display_order = 101)]
    log_format: log::Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a project: a folder with specs/, as `fission spec init` does
    #[command(after_help = "Examples:
  tapline init
  tapline init my-project")]
    Init(init::Init),
    /// Add a function to a project, with its code and its specs
    #[command(after_help = "Examples:
  tapline new hello --language node
  tapline new orders --language python --route /orders/{id} --method GET,DELETE")]
    New(new::New),
    /// Serve a spec folder or one file of code on this machine, and reload it on save
    #[command(after_help = "Examples:
  tapline run hello.py
  tapline run my-project
  tapline run my-project --listen 9000 --runtime go=./server")]
    Run(Box<run::Run>),
    /// Say what is wrong with a spec folder, or what Tapline would treat differently in a cluster; exit 1 on an error
    #[command(after_help = "Examples:
  tapline check my-project
  tapline check my-project --runtime go=./server
  tapline check --cluster --namespaces team-a")]
    Check(check::Check),
    /// Build a project, apply it to a cluster, and wait until its functions load
    #[command(after_help = "Examples:
  tapline deploy --dry-run
  tapline deploy my-project --context prod --namespace shop --delete
  tapline deploy --registry registry.example.com/functions --pull-secret registry")]
    Deploy(deploy::Deploy),
    /// Keep a function's present code and settings as a version, in a project or a cluster
    #[command(after_help = "Examples:
  tapline publish hello --description first
  tapline publish hello --cluster --namespace shop")]
    Publish(versions::Publish),
    /// Point an alias at a version, or list the aliases and versions
    #[command(after_help = "Examples:
  tapline alias
  tapline alias prod hello-v2
  tapline alias prod hello-v2 --weight 90 --secondary hello-v3 --cluster")]
    Alias(versions::Alias),
    /// Move an alias back to the version that it had before
    #[command(after_help = "Examples:
  tapline rollback prod
  tapline rollback prod --cluster --context live")]
    Rollback(versions::Rollback),
    /// Show functions with their requests, errors and latency, their pods, who holds them and why
    #[command(after_help = "Examples:
  tapline status --watch
  tapline status team-a/hello
  tapline status --cluster --json")]
    Status(status::Status),
    /// Show what changed, who changed it, and what happened to pods
    #[command(after_help = "Examples:
  tapline events --since 1h --changes
  tapline events team-a/hello --follow")]
    Events(events::Events),
    /// Show what a function's pods have printed, with the request of each line
    #[command(after_help = "Examples:
  tapline logs hello --follow
  tapline logs team-a/hello --request 0b1f6c1e-5d0a-4c57-9a53-2f4f1f0c8a11")]
    Logs(logs::Logs),
    /// Open the web page of a cluster, or of any other executor
    #[command(after_help = "Examples:
  tapline ui
  tapline ui --context prod --no-browser")]
    Ui(ui::Ui),
    /// List, show, redrive or purge the asynchronous calls that have failed for good
    #[command(after_help = "Examples:
  tapline dlq list
  tapline dlq redrive --function orders")]
    Dlq(dlq::Dlq),
    /// Remove all that an installation made in a cluster
    #[command(after_help = "Examples:
  tapline cleanup --own-namespace fission --dry-run
  tapline cleanup --own-namespace fission --namespace team-a")]
    Cleanup(cleanup::Cleanup),
    /// Run the executor, which starts pods and leases their slots to routers
    #[command(after_help = "Examples:
  tapline executor --specs my-project
  tapline executor --namespaces default,team-a --grpc :50051 --tls /etc/tapline/tls")]
    Executor(Box<executor::Executor>),
    /// Run a router, which takes requests to pods
    #[command(after_help = "Examples:
  tapline router --listen 8889 --metrics 8081
  tapline router --executor tapline-executor:50051 --tls /etc/tapline/tls --listen :8888")]
    Router(Box<router::Router>),
    /// Run the sidecar that loads a function into its pod; the executor sets its flags
    #[command(after_help = "Examples (the executor writes this command into each pod):
  tapline fetcher --listen :8000 --loader-key HEX --pod-uid UID")]
    Fetcher(fetcher::Fetcher),
    /// Print a completion script for a shell
    #[command(after_help = "Examples:
  tapline completions bash > ~/.local/share/bash-completion/completions/tapline
  tapline completions zsh > ~/.zfunc/_tapline
  tapline completions fish > ~/.config/fish/completions/tapline.fish")]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Run a generic runtime with a built-in host
    #[command(hide = true)]
    Host { language: Language },
    /// Replay a trace of calls through the ledger, and print its cold starts and idle time
    #[command(hide = true)]
    Replay(replay::Replay),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let code = execute(Cli::parse()).unwrap_or_else(|error| {
        log::report_fatal(&format!("{error:#}"));
        ExitCode::FAILURE
    });
    log::flush();
    code
}

fn execute(cli: Cli) -> anyhow::Result<ExitCode> {
    crate::crypto::install();
    log::init(&cli.log, cli.log_format)?;
    match cli.command {
        Command::Init(init) => init.execute(),
        Command::New(new) => new.execute(),
        Command::Check(check) => return check.execute(),
        Command::Run(run) => process::serve(&[Component::Router, Component::Executor], |stop| run.serve(stop)),
        Command::Executor(executor) => process::serve(&[Component::Executor], |stop| executor.serve(stop)),
        Command::Router(router) => process::serve(&[Component::Router], |stop| router.serve(stop)),
        Command::Fetcher(fetcher) => fetcher.execute(),
        Command::Deploy(deploy) => process::block_on(deploy.execute()),
        Command::Publish(publish) => process::block_on(publish.execute()),
        Command::Alias(alias) => process::block_on(alias.execute()),
        Command::Rollback(rollback) => process::block_on(rollback.execute()),
        Command::Status(status) => process::block_on(status.execute()),
        Command::Events(events) => process::block_on(events.execute()),
        Command::Logs(logs) => process::block_on(logs.execute()),
        Command::Ui(ui) => process::block_on(ui.execute()),
        Command::Dlq(dlq) => process::block_on(dlq.execute()),
        Command::Cleanup(cleanup) => process::block_on(cleanup.execute()),
        Command::Completions { shell } => {
            // Write to a buffer, since the generator panics when a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tapline", &mut script);
            process::print(script).map(drop)
        }
        Command::Replay(replay) => replay.execute(),
        Command::Host { language } => process::block_on(run_host(language)),
    }?;
    Ok(ExitCode::SUCCESS)
}
