//! Logs, on stderr.

mod queue;

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    io::{IsTerminal, stderr},
    panic::{self, PanicHookInfo},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::Context;
use tracing_subscriber::{EnvFilter, Layer, layer::SubscriberExt, util::SubscriberInitExt};

use self::queue::Queue;
use super::traces;

/// Libraries whose debug output would bury ours. A filter that names one of them still wins.
///
/// Kube's client logs each failed request without saying what it was for. Its callers log the failure with that.
const QUIET: &str = "h2=warn,hyper=warn,hyper_util=warn,tonic=warn,tower=warn,rustls=warn,reqwest=warn,notify=warn,globset=warn,ignore=warn,kube_runtime=error,kube_client::client::builder=off,opentelemetry=warn,opentelemetry-otlp=off,opentelemetry_otlp=off";

const MAX_QUEUED_BYTES: usize = 4 << 20;
/// How long a process that is ending waits for its last lines to be read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static QUEUE: Queue = Queue::new(MAX_QUEUED_BYTES);
static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

pub(crate) fn init(filter: &str, format: Format) -> anyhow::Result<()> {
    if let Err(error) = thread::Builder::new().name("log".to_owned()).spawn(write_queue) {
        // Without that thread the log cannot be written, so this goes straight to stderr.
        eprintln!("error: cannot start the thread that writes the log: {error}");
        return Err(error.into());
    }
    // The default hook writes to stderr directly, and would block if nobody reads it.
    panic::set_hook(Box::new(report_panic));
    let filter = if filter.is_empty() { "info" } else { filter };
    let filter = EnvFilter::try_new(format!("{QUIET},{filter}")).with_context(|| format!("--log {filter:?}"))?;
    let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logs = tracing_subscriber::fmt::layer().with_writer(|| &QUEUE);
    let logs = match format {
        Format::Text => logs.with_target(false).with_ansi(colour).boxed(),
        Format::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
    };
    IS_JSON.store(format == Format::Json, Relaxed);
    // `--log` filters only the log, so that spans are exported at any log level.
    Ok(tracing_subscriber::registry().with(logs.with_filter(filter)).with(traces::layer()).try_init()?)
}

/// If this is true, a program reads stderr, so nothing but log lines may be written there.
pub(crate) fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}

/// Writes text that is not a log line to stderr, in order with the log.
pub(crate) fn print(text: &str) {
    QUEUE.push(text.as_bytes());
}

/// Tells the person at the terminal something, whatever `--log` says.
pub(crate) fn announce(text: &str) {
    if is_json() { tracing::info!("{text}") } else { print(&format!("\n{text}\n\n")) }
}

/// Reports an error that must be seen whatever `--log` says.
pub(crate) fn report_fatal(message: &str) {
    if is_json() && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{message}");
    } else {
        print(&format!("error: {message}\n"));
    }
}

/// Call it before the process ends, or the last lines may be lost.
pub(crate) fn flush() {
    QUEUE.wait_until_written(FLUSH_TIMEOUT);
}

pub(super) fn dropped_lines() -> u64 {
    QUEUE.dropped()
}

fn write_queue() {
    let mut reported = 0;
    loop {
        QUEUE.write_next(&mut stderr());
        let dropped = QUEUE.dropped();
        if dropped > reported {
            tracing::warn!("{} log lines were dropped, because stderr was not read fast enough", dropped - reported);
            reported = dropped;
        }
    }
}

fn report_panic(panic: &PanicHookInfo) {
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        report_fatal(&format!("{panic}\n{backtrace}"));
    } else {
        report_fatal(&panic.to_string());
    }
    flush();
}
