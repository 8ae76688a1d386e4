//! A function's provisioned concurrency: how many pods it has at each time, even if nobody calls it.

use jiff::{SignedDuration, Timestamp};

use super::schedule::Schedule;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Provisioned {
    /// It holds while no window is open.
    pub target: u32,
    pub windows: Vec<Window>,
}

/// It is open from each firing of `start`, inclusive, until `duration` later, exclusive.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Window {
    pub start: Schedule,
    pub duration: SignedDuration,
    pub target: u32,
}

/// What the executor has made of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ProvisionedStatus {
    pub ready: u32,
    /// `wanted`, but no more than the function's `concurrency` and the executor's cap.
    pub target: u32,
    /// The base target.
    pub spec_target: u32,
    /// That of the highest open window, or else the base target.
    pub wanted: u32,
}

impl Provisioned {
    /// The target at `now`, and the next time at which it may change. The highest open window replaces the base target,
    /// even if it is lower.
    pub fn target_at(&self, now: Timestamp) -> (u32, Option<Timestamp>) {
        let mut highest = None;
        let mut edges = Vec::new();
        for window in &self.windows {
            let Some(opens) = now.checked_sub(window.duration).ok().and_then(|since| window.start.next_after(since))
            else {
                continue;
            };
            if opens <= now {
                highest = highest.max(Some(window.target));
                edges.extend(opens.checked_add(window.duration).ok());
            } else {
                edges.push(opens);
            }
        }
        (highest.unwrap_or(self.target), edges.into_iter().min())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_open_window_replaces_the_base_target() {
        let window = |start: &str, hours, target| Window {
            start: format!("TZ=UTC {start}").parse().unwrap(),
            duration: SignedDuration::from_hours(hours),
            target,
        };
        let windows = vec![window("0 9 * * *", 8, 5), window("0 12 * * *", 1, 9), window("0 22 * * *", 8, 0)];
        let provisioned = Provisioned { target: 2, windows };
        let at = |time: &str| format!("2026-07-01T{time}Z").parse::<Timestamp>().unwrap();
        for (now, target, next) in [
            ("05:59:59.9", 0, "06:00:00"),
            ("06:00:00", 2, "09:00:00"),
            ("09:00:00", 5, "12:00:00"),
            ("12:30:00", 9, "13:00:00"),
            ("13:00:00", 5, "17:00:00"),
        ] {
            assert_eq!(provisioned.target_at(at(now)), (target, Some(at(next))), "{now}");
        }
    }
}
