//! Copies what a worker prints to the log and to `logs`, and keeps the last lines for error messages.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use futures_util::future::join;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::{logs::Logs, originals::Originals};
use crate::{
    contract::{Key, LogLine, MAX_LOG_LINE_BYTES, PodName},
    text::printable,
};

const TAIL_LINES: usize = 20;
const TAIL_LINE_CHARS: usize = 400;

#[derive(Clone, Copy)]
enum Stream {
    Stdout,
    Stderr,
}

#[derive(Default)]
pub(super) struct Output {
    function: OnceLock<(Key, Arc<Logs>)>,
    originals: OnceLock<Originals>,
    tail: Mutex<VecDeque<String>>,
}

impl Output {
    pub fn attribute_to(&self, function: Key, originals: Originals, logs: Arc<Logs>) {
        self.function.get_or_init(|| (function, logs));
        self.originals.get_or_init(|| originals);
    }

    /// Names the author's files in place of the worker's copies, which are gone by the time that anyone looks.
    pub fn with_original_paths(&self, text: String) -> String {
        match self.originals.get() {
            Some(originals) => originals.restore(text),
            None => text,
        }
    }

    /// Logs both streams, until every process has closed them.
    pub async fn relay(&self, pod: &PodName, stdout: impl AsyncRead + Unpin, stderr: impl AsyncRead + Unpin) {
        // Where both have lines, stdout goes first: what a function prints usually comes before its traceback.
        join(self.relay_one(pod, Stream::Stdout, stdout), self.relay_one(pod, Stream::Stderr, stderr)).await;
    }

    async fn relay_one(&self, pod: &PodName, stream: Stream, pipe: impl AsyncRead + Unpin) {
        let mut pipe = BufReader::new(pipe);
        let mut bytes = Vec::new();
        while let Ok(1..) = (&mut pipe).take(MAX_LOG_LINE_BYTES).read_until(b'\n', &mut bytes).await {
            let line = self.with_original_paths(String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned());
            self.record(pod, stream, &printable(&line));
            bytes.clear();
            // Lines that are already buffered would otherwise never let another task run.
            tokio::task::consume_budget().await;
        }
    }

    fn record(&self, pod: &PodName, stream: Stream, line: &str) {
        if line.is_empty() {
            return;
        }
        if let Some((function, logs)) = self.function.get() {
            let line = LogLine::new(SystemTime::now(), function, pod.clone(), line.to_owned());
            logs.add(function, LogLine { is_stderr: matches!(stream, Stream::Stderr), ..line });
        }
        match (self.function.get().map(|(function, _)| function), stream) {
            (Some(function), Stream::Stdout) => tracing::info!(target: "function", %function, "{line}"),
            // Tracebacks come this way, and must show with `--log warn`.
            (Some(function), Stream::Stderr) => tracing::warn!(target: "function", %function, "{line}"),
            (None, _) => tracing::debug!(%pod, "{line}"),
        }
        let mut tail = self.tail.lock();
        if tail.len() == TAIL_LINES {
            tail.pop_front();
        }
        tail.push_back(line.chars().take(TAIL_LINE_CHARS).collect());
    }

    /// Appends the last lines that the worker printed to the description of a problem.
    pub fn explain(&self, problem: String) -> String {
        let lines = Vec::from(self.tail.lock().clone()).join("\n");
        if lines.is_empty() { problem } else { format!("{problem}; its last output:\n{lines}") }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};

    use super::*;

    async fn relay(output: &Output, printed: &[u8]) {
        output.relay(&PodName::new("pod").unwrap(), printed, tokio::io::empty()).await;
    }

    #[tokio::test]
    async fn lines_are_logged_under_the_function_escaped_and_bounded() {
        let mut file = tempfile::tempfile().unwrap();
        let logger = tracing_subscriber::fmt().with_writer(file.try_clone().unwrap()).with_ansi(false).without_time();
        let _logging = crate::testing::set_subscriber(logger.finish());

        let output = Output::default();
        relay(&output, b"still generic\n").await;
        output.attribute_to(Key::new("shop", "cart").unwrap(), Originals::default(), Arc::default());
        relay(&output, &[b"a\x1b[2J\rb\xff\r\n\n".as_slice(), &[b'x'; 9000]].concat()).await;

        let mut log = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut log)).unwrap();
        let expected = ["a\\u{1b}[2J\\rb\u{fffd}".to_owned(), "x".repeat(8192), "x".repeat(808)];
        assert_eq!(log, expected.map(|line| format!(" INFO function: {line} function=shop/cart\n")).concat());
    }

    #[tokio::test]
    async fn an_explanation_ends_with_the_last_lines() {
        let output = Output::default();
        assert_eq!(output.explain("it died".into()), "it died");
        let lines: Vec<_> = (1..=30).map(|number| number.to_string()).collect();
        relay(&output, lines.join("\n").as_bytes()).await;
        assert_eq!(output.explain("it died".into()), format!("it died; its last output:\n{}", lines[10..].join("\n")));
    }
}
