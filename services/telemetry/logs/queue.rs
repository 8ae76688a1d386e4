//! The lines that wait to be written, so that a reader who stops reading holds up one thread and no request.

use std::{
    io::{self, Write},
    mem,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

pub(super) struct Queue {
    max_bytes: usize,
    state: Mutex<State>,
    has_lines: Condvar,
    is_written: Condvar,
}

struct State {
    waiting: Vec<u8>,
    /// The size of what is waiting and of what is being written.
    unwritten_bytes: usize,
    dropped: u64,
}

impl Queue {
    pub const fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            state: Mutex::new(State { waiting: Vec::new(), unwritten_bytes: 0, dropped: 0 }),
            has_lines: Condvar::new(),
            is_written: Condvar::new(),
        }
    }

    /// Takes the line whole, or drops it if the queue is full.
    pub fn push(&self, line: &[u8]) {
        let mut state = self.state.lock();
        if state.unwritten_bytes + line.len() > self.max_bytes {
            state.dropped += 1;
            return;
        }
        state.waiting.extend_from_slice(line);
        state.unwritten_bytes += line.len();
        self.has_lines.notify_one();
    }

    /// How many lines have ever been dropped.
    pub fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }

    /// Waits for lines, and writes all that are there.
    pub fn write_next(&self, output: &mut impl Write) {
        let lines = {
            let mut state = self.state.lock();
            self.has_lines.wait_while(&mut state, |state| state.waiting.is_empty());
            mem::take(&mut state.waiting)
        };
        // A pipe keeps a short write in one piece, so lines stay whole when other processes share it.
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            // There is nowhere to report that the log cannot be written.
            let _ = output.write_all(line);
        }
        self.state.lock().unwritten_bytes -= lines.len();
        self.is_written.notify_all();
    }

    /// Waits until all is written, but no longer than `limit`.
    pub fn wait_until_written(&self, limit: Duration) {
        self.is_written.wait_while_for(&mut self.state.lock(), |state| state.unwritten_bytes > 0, limit);
    }
}

/// The subscriber writes each event with one call.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_whole_lines_and_takes_more_once_it_is_written() {
        let queue = Queue::new(10);
        let mut output = Vec::new();
        for line in ["one\n", "two\n", "three\n"] {
            queue.push(line.as_bytes());
        }
        queue.write_next(&mut output);
        queue.push(b"four\n");
        queue.write_next(&mut output);
        assert_eq!(output, b"one\ntwo\nfour\n");
        assert_eq!(queue.dropped(), 1);
    }
}
