//! A cron schedule in Fission's dialect: five fields, or six with the seconds first, a nickname such as `@daily`, or
//! `@every 90m`. A prefix such as `CRON_TZ=Europe/Paris` sets the time zone, which is otherwise the process's.

use std::{str::FromStr, time::Duration};

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{Timestamp, tz::TimeZone};

const MAX_BYTES: usize = 256;
/// Two hours of a schedule that fires every second.
const MAX_PASSED_FIRINGS: usize = 7200;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Schedule {
    Cron(Box<Cron>, TimeZone),
    /// In seconds, counted from the Unix epoch, so that every executor agrees on the times.
    Every(i64),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum InvalidSchedule {
    #[error("is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("names an unknown time zone")]
    TimeZone,
    #[error("needs a duration of at least a second after @every, such as 90m")]
    Interval,
    #[error("is not a cron schedule such as '0 9 * * MON-FRI'")]
    Fields,
}

impl FromStr for Schedule {
    type Err = InvalidSchedule;

    fn from_str(text: &str) -> Result<Self, InvalidSchedule> {
        if text.len() > MAX_BYTES {
            return Err(InvalidSchedule::TooLong);
        }
        let text = text.trim();
        let (zone, text) = match text.strip_prefix("CRON_TZ=").or_else(|| text.strip_prefix("TZ=")) {
            Some(rest) => {
                let (zone, rest) = rest.split_once(' ').ok_or(InvalidSchedule::Fields)?;
                (TimeZone::get(zone).map_err(|_| InvalidSchedule::TimeZone)?, rest.trim())
            }
            None => (TimeZone::system(), text),
        };
        if let Some(interval) = text.strip_prefix("@every") {
            let interval = humantime::parse_duration(interval.trim()).ok().filter(|it| *it >= Duration::from_secs(1));
            let seconds = interval.and_then(|interval| i64::try_from(interval.as_secs()).ok());
            return seconds.map(Self::Every).ok_or(InvalidSchedule::Interval);
        }
        let parser =
            CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).sloppy_ranges(true).build();
        let cron =
            parser.parse(if text == "@midnight" { "@daily" } else { text }).map_err(|_| InvalidSchedule::Fields)?;
        Ok(Self::Cron(Box::new(cron), zone))
    }
}

impl Schedule {
    /// The first firing that is later than `time`, if there ever is one.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let second = time.as_second();
        match self {
            Self::Cron(cron, zone) => {
                let from = Timestamp::from_second(second).ok()?.to_zoned_datetime(zone.clone());
                // When the clocks go back, a local time comes twice, and the first may have passed.
                cron.iter_after(from)
                    .map(|firing| firing.timestamp())
                    .take(MAX_PASSED_FIRINGS)
                    .find(|firing| *firing > time)
            }
            Self::Every(seconds) => {
                Timestamp::from_second((second - second.rem_euclid(*seconds)).checked_add(*seconds)?).ok()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_firing_follows_fissions_dialect() {
        let wednesday = "2026-07-01T10:20:30.5Z".parse().unwrap();
        for (schedule, expected) in [
            ("TZ=UTC 0 9 * * *", "2026-07-02T09:00:00Z"),
            ("TZ=UTC 45 * * * * *", "2026-07-01T10:20:45Z"),
            ("TZ=UTC 5/15 * * * ?", "2026-07-01T10:35:00Z"),
            ("TZ=UTC 0 0 * jan,Aug sun", "2026-08-02T00:00:00Z"),
            // Either the day of the month or the weekday may match.
            ("TZ=UTC 0 0 20 * FRI", "2026-07-03T00:00:00Z"),
            ("TZ=UTC 0 0 ? * FRI", "2026-07-03T00:00:00Z"),
            ("TZ=UTC @midnight", "2026-07-02T00:00:00Z"),
            ("TZ=UTC @weekly", "2026-07-05T00:00:00Z"),
            ("CRON_TZ=America/New_York 0 9 * * 1-5", "2026-07-01T13:00:00Z"),
            ("@every 1h30m", "2026-07-01T10:30:00Z"),
        ] {
            let next = schedule.parse::<Schedule>().unwrap().next_after(wednesday);
            assert_eq!(next, expected.parse().ok(), "{schedule}");
        }
        let repeated_hour = "2026-11-01T06:10:00Z".parse().unwrap();
        let next = "CRON_TZ=America/New_York */20 * * * *".parse::<Schedule>().unwrap().next_after(repeated_hour);
        assert_eq!(next, "2026-11-01T06:20:00Z".parse().ok());
        assert_eq!("0 0 30 2 *".parse::<Schedule>().unwrap().next_after(wednesday), None);
    }

    #[test]
    fn a_bad_schedule_says_which_part_is_wrong() {
        for (schedule, expected) in [
            ("* * * *", InvalidSchedule::Fields),
            ("61 * * * *", InvalidSchedule::Fields),
            ("*/0 * * * *", InvalidSchedule::Fields),
            ("0 0 0 * * * 2030", InvalidSchedule::Fields),
            ("TZ=Mars/Olympus @daily", InvalidSchedule::TimeZone),
            ("@every 10ms", InvalidSchedule::Interval),
            (&"1,".repeat(200), InvalidSchedule::TooLong),
        ] {
            assert_eq!(schedule.parse::<Schedule>(), Err(expected), "{schedule}");
        }
    }
}
