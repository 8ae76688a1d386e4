use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::{Method, uri::PathAndQuery};
use jiff::Timestamp;

use super::catalog;
use crate::{
    catalog::TimeTrigger,
    queue::{retry::later, store::timers::TimerRow, timers::Timers, write::Write},
    testing::key,
};

/// One trigger, with the row that the database would hold.
struct Clocked {
    timers: Timers,
    trigger: Arc<TimeTrigger>,
    row: Option<TimerRow>,
}

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn today(time_of_day: &str) -> Timestamp {
    time(&format!("2027-01-01T{time_of_day}Z"))
}

impl Clocked {
    fn new(cron: &str, now: Timestamp) -> Self {
        let trigger = TimeTrigger {
            key: key("t"),
            cron: cron.into(),
            schedule: Ok(cron.parse().unwrap()),
            functions: [(key("g"), 0), (key("f"), 1)].into(),
            method: Method::POST,
            subpath: PathAndQuery::from_static("/"),
        };
        let mut clocked = Self { timers: Timers::default(), trigger: Arc::new(trigger), row: None };
        clocked.restart(None);
        assert_eq!(clocked.step(now), None);
        clocked
    }

    fn restart(&mut self, failover: Option<Timestamp>) {
        self.timers = Timers::default();
        self.timers.set_trigger(&key("t"), Some(self.trigger.clone()));
        self.timers.reset(BTreeMap::from_iter(self.row.clone().map(|row| (key("t"), row))), failover);
    }

    /// The scheduled time of the firing, if there is one.
    fn step(&mut self, now: Timestamp) -> Option<Timestamp> {
        let Write::Timer { trigger, row, firing } = self.timers.due(now, &catalog(), |_| true, 9).pop()? else {
            panic!("no timer's write")
        };
        self.row = row;
        self.timers.set_row(&trigger, self.row.clone());
        assert_eq!(firing?.function, key("f"));
        Some(self.row.as_ref().unwrap().fired_until)
    }

    fn finish(&mut self) {
        self.row.as_mut().unwrap().running = None;
        self.timers.set_row(&key("t"), self.row.clone());
    }

    /// Every firing at this instant, if each call ends at once.
    fn firings(&mut self, now: Timestamp) -> Vec<Timestamp> {
        Vec::from_iter(std::iter::from_fn(|| self.step(now).inspect(|_| self.finish())))
    }
}

#[test]
fn the_times_that_pass_during_a_call_give_one_firing_after_it() {
    let mut clocked = Clocked::new("*/10 * * * * *", today("12:00:01"));
    assert_eq!(clocked.step(today("12:00:09.9")), None);
    assert_eq!(clocked.step(today("12:00:10")), Some(today("12:00:10")));
    assert_eq!(clocked.step(today("12:00:45")), None);
    clocked.finish();
    assert_eq!(clocked.firings(today("12:00:46")), [today("12:00:40")]);
}

#[test]
fn a_failover_fires_each_time_once_and_an_outage_only_the_last() {
    let mut clocked = Clocked::new("*/5 * * * * *", today("12:00:01"));
    assert_eq!(clocked.firings(today("12:00:05")), [today("12:00:05")]);
    clocked.restart(Some(today("12:00:05.5")));
    assert_eq!(clocked.firings(today("12:00:05.5")), []);
    clocked.restart(Some(today("12:00:17")));
    assert_eq!(clocked.firings(today("12:00:17")), [today("12:00:10"), today("12:00:15")]);
    clocked.restart(None);
    assert_eq!(clocked.firings(today("12:00:37")), [today("12:00:35")]);
    let much_later = time("2029-06-01T08:00:09.9Z");
    clocked.restart(Some(much_later));
    assert_eq!(clocked.firings(much_later), [time("2029-06-01T08:00:05Z")]);
}

#[test]
fn an_interval_counts_from_when_the_trigger_was_first_seen() {
    let mut clocked = Clocked::new("@every 1h", today("12:34:56"));
    assert_eq!(clocked.firings(today("13:34:55")), []);
    clocked.restart(None);
    assert_eq!(clocked.firings(today("13:34:56")), [today("13:34:56")]);
    assert_eq!(clocked.firings(today("17:00:00")), [today("16:34:56")]);
}

#[test]
fn a_daily_trigger_fires_once_on_both_days_that_the_clocks_change() {
    for (midnight, expected) in
        [("2027-03-27T23:00:00Z", "2027-03-28T01:00:00Z"), ("2027-10-30T22:00:00Z", "2027-10-31T00:30:00Z")]
    {
        let mut clocked = Clocked::new("CRON_TZ=Europe/Berlin 30 2 * * *", time(midnight));
        let minutes = (0..22 * 12).map(|step| later(time(midnight), Duration::from_mins(5 * step)));
        assert_eq!(Vec::from_iter(minutes.flat_map(|now| clocked.firings(now))), [time(expected)]);
    }
}

#[test]
fn an_edited_or_long_disabled_trigger_does_not_make_up_for_earlier_times() {
    let mut clocked = Clocked::new("0 0 * * *", today("01:00:00"));
    let edited = Clocked::new("0 2 * * *", today("01:00:00")).trigger;
    clocked.timers.set_trigger(&key("t"), Some(edited.clone()));
    assert_eq!(clocked.firings(today("03:00:00")), []);

    clocked
        .timers
        .set_trigger(&key("t"), Some(Arc::new(TimeTrigger { schedule: Err("off".into()), ..(*edited).clone() })));
    assert_eq!(clocked.firings(today("04:00:00")), []);
    assert!(clocked.row.is_some());
    assert_eq!(clocked.firings(today("04:01:00")), []);
    clocked.timers.set_trigger(&key("t"), Some(edited));
    assert_eq!(clocked.firings(time("2027-01-05T03:00:00Z")), []);
    assert_eq!(clocked.firings(time("2027-01-06T02:00:00Z")), [time("2027-01-06T02:00:00Z")]);
}
