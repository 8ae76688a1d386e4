//! Keeps the last lines that each function's workers have printed, also after the workers have gone.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    contract::{Key, LogBatch, LogLine, MAX_LOG_LINES},
    executor::backend::LogSource,
};

/// Beyond this, the function that has the most loses its older half.
const MAX_BYTES: usize = 16 << 20;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Logs(Mutex<State>);

#[derive(Default)]
struct State {
    functions: HashMap<Key, Lines>,
    bytes: usize,
    last_serial: u64,
}

#[derive(Default)]
struct Lines {
    /// Each with its serial, oldest first.
    lines: VecDeque<(u64, LogLine)>,
    bytes: usize,
    /// The serial of the newest line that was dropped.
    dropped_until: u64,
}

fn size(line: &LogLine) -> usize {
    size_of::<(u64, LogLine)>() + line.text.len()
}

impl Lines {
    /// Returns how many bytes that frees.
    fn drop_oldest(&mut self, count: usize) -> usize {
        let mut freed = 0;
        for (serial, line) in self.lines.drain(..count) {
            self.dropped_until = serial;
            freed += size(&line);
        }
        self.bytes -= freed;
        freed
    }
}

impl Logs {
    pub fn add(&self, function: &Key, line: LogLine) {
        let State { functions, bytes, last_serial } = &mut *self.0.lock();
        *last_serial += 1;
        *bytes += size(&line);
        let own = functions.entry(function.clone()).or_default();
        own.bytes += size(&line);
        own.lines.push_back((*last_serial, line));
        *bytes -= own.drop_oldest(own.lines.len().saturating_sub(MAX_LOG_LINES));
        while *bytes > MAX_BYTES
            && let Some(largest) = functions.values_mut().max_by_key(|lines| lines.bytes)
        {
            *bytes -= largest.drop_oldest(largest.lines.len().div_ceil(2));
            largest.lines.shrink_to_fit();
        }
    }

    pub fn read(self: Arc<Self>, source: LogSource) -> BoxStream<'static, LogBatch> {
        let (mut first, serial) = self.after(&source, 0);
        first.warnings.clear();
        source.select(&mut first.lines);
        let later = stream::unfold((self, source, serial), async |(logs, source, serial)| {
            if !source.follow {
                return None;
            }
            sleep(FOLLOW_INTERVAL).await;
            let (batch, serial) = logs.after(&source, serial);
            Some((batch, (logs, source, serial)))
        });
        stream::iter([first]).chain(later).boxed()
    }

    /// The lines that came after the one with this serial, and the serial to go on from.
    fn after(&self, source: &LogSource, serial: u64) -> (LogBatch, u64) {
        let state = self.0.lock();
        let mut batch = LogBatch::default();
        for (function, own) in state.functions.iter().filter(|(function, _)| source.function.includes(function)) {
            if own.dropped_until > serial {
                batch.warnings.push("Some lines are missing, since they came faster than they were read.".to_owned());
            }
            let new = own.lines.range(own.lines.partition_point(|(number, _)| *number <= serial)..);
            let is_wanted = |line: &&LogLine| source.includes(function, &line.pod) && Some(line.time) >= source.since;
            batch.lines.extend(new.map(|(_, line)| line).filter(is_wanted).cloned());
        }
        batch.lines.sort_by_key(|line| line.time);
        (batch, state.last_serial)
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::{contract::PodName, testing::key};

    #[tokio::test]
    async fn a_function_that_prints_much_loses_its_own_lines_and_its_follower_is_told() {
        let logs = Arc::<Logs>::default();
        let add = |function: &str, text: &str| {
            let line = LogLine::new(SystemTime::now(), &key(function), PodName::new("pod").unwrap(), text.to_owned());
            logs.add(&key(function), line);
        };
        let follow = |function| {
            logs.clone().read(LogSource {
                function: key(function),
                pods: None,
                since: None,
                tail: Some(5),
                follow: true,
            })
        };
        add("quiet:quiet-v1", "early");
        let mut loud = follow("loud");
        (0..5000).for_each(|_| add("loud", &"x".repeat(8000)));
        assert!(logs.0.lock().bytes <= MAX_BYTES);

        assert_eq!(loud.next().await.unwrap(), LogBatch::default());
        assert!(loud.next().await.unwrap().warnings[0].contains("missing"));
        let [line] = &follow("quiet").next().await.unwrap().lines[..] else { panic!("not one line") };
        assert_eq!((&*line.text, line.version.as_deref()), ("early", Some("quiet-v1")));
    }
}
