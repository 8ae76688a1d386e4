//! A cron schedule in Fission's dialect: five fields, or six with the seconds first, a nickname such as `@daily`, or
//! `@every 90m`. A prefix such as `CRON_TZ=Europe/Paris` sets the time zone, which is otherwise the process's.
//!
//! A TimeTrigger has exactly that dialect. A window of provisioned concurrency may also use croner's extensions.

mod dialect;

use std::{str::FromStr, time::Duration};

use croner::{
    Cron, YEAR_UPPER_LIMIT,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{Timestamp, tz::TimeZone};

use super::duration::parse_go_duration;

pub(super) const MAX_SCHEDULE_BYTES: usize = 256;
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
    #[error("is longer than {MAX_SCHEDULE_BYTES} bytes")]
    TooLong,
    #[error("names an unknown time zone")]
    TimeZone,
    #[error("needs a duration of at least a second after @every, such as 90m")]
    Interval,
    #[error("is not a cron schedule such as '0 9 * * MON-FRI'")]
    Fields,
    #[error("needs a duration in h, m or s after @every, such as 1h30m")]
    GoDuration,
    #[error("never fires, since none of its months has such a day")]
    Never,
}

impl FromStr for Schedule {
    type Err = InvalidSchedule;

    fn from_str(text: &str) -> Result<Self, InvalidSchedule> {
        let (zone, text) = split_zone(text)?;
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

fn split_zone(text: &str) -> Result<(TimeZone, &str), InvalidSchedule> {
    if text.len() > MAX_SCHEDULE_BYTES {
        return Err(InvalidSchedule::TooLong);
    }
    let text = text.trim();
    let Some(rest) = text.strip_prefix("CRON_TZ=").or_else(|| text.strip_prefix("TZ=")) else {
        return Ok((TimeZone::system(), text));
    };
    let (name, rest) = rest.split_once(' ').ok_or(InvalidSchedule::Fields)?;
    let zone = match name {
        "" => TimeZone::UTC,
        "Local" => TimeZone::system(),
        _ => TimeZone::get(name).map_err(|_| InvalidSchedule::TimeZone)?,
    };
    Ok((zone, rest.trim()))
}

/// croner searches day by day until its last year, so this begins shortly before that, with a leap year still to come.
fn ever_fires(cron: &Cron) -> bool {
    let start = format!("{}-01-01T00:00:00Z", YEAR_UPPER_LIMIT - 10).parse::<Timestamp>();
    start.is_ok_and(|start| cron.find_next_occurrence(&start.to_zoned_datetime(TimeZone::UTC), true).is_ok())
}

impl Schedule {
    /// When the clocks change, a schedule with a wildcard or a step in its time follows them. Any other fires once at
    /// each of its times of day: at the end of a skipped hour, and in the first of a repeated one.
    pub(super) fn of_time_trigger(text: &str) -> Result<Self, InvalidSchedule> {
        let (zone, text) = split_zone(text)?;
        if let Some(interval) = text.strip_prefix("@every ") {
            let interval = parse_go_duration(interval).ok_or(InvalidSchedule::GoDuration)?;
            return Ok(Self::Every(interval.as_secs().max(1)));
        }
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron =
            dialect::for_croner(text).and_then(|text| parser.parse(&text).ok()).ok_or(InvalidSchedule::Fields)?;
        if ever_fires(&cron) { Ok(Self::Cron(Box::new(cron), zone)) } else { Err(InvalidSchedule::Never) }
    }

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
mod tests;
