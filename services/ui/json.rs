//! Times as JavaScript has them: in milliseconds.

use std::time::{Duration, SystemTime};

pub(super) fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

pub(super) fn date(time: SystemTime) -> f64 {
    millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

pub(super) fn timestamp(time: jiff::Timestamp) -> i64 {
    time.as_millisecond()
}
