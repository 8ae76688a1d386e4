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

fn firings(schedule: &str, after: &str) -> impl Iterator<Item = Timestamp> + use<> {
    let schedule = Schedule::of_time_trigger(schedule).unwrap();
    std::iter::successors(after.parse().ok(), move |time| schedule.next_after(*time)).skip(1)
}

#[test]
fn a_time_trigger_reads_days_as_fission_does() {
    // July 2026 begins on a Wednesday.
    for (fields, days) in [
        ("? * 1/2", [3, 6, 8]),
        ("*/10 * MON", [6, 11, 13]),
        ("10 * */5", [3, 5, 10]),
        ("*/1 * MON", [6, 13, 20]),
        ("2,* * MON", [6, 13, 20]),
        ("1-31 * MON", [2, 3, 4]),
        ("5/10,, jul ?", [5, 15, 25]),
    ] {
        let found = firings(&format!("TZ=UTC 0 0 {fields}"), "2026-07-01T10:00:00Z").take(3);
        let expected = days.map(|day| format!("2026-07-{day:02}T00:00:00Z"));
        assert_eq!(Vec::from_iter(found.map(|time| time.to_string())), expected, "{fields}");
    }
}

#[test]
fn a_time_trigger_refuses_what_only_a_window_accepts() {
    for text in [
        "0 0 * * 7",
        "0 0 * * FRI-SUN",
        "0 0 L * *",
        "0 0 15W * *",
        "0 0 * * 5#2",
        "0 0 1 * +MON",
        "/5 * * * *",
        "@DAILY",
        "@every 1day",
    ] {
        assert!(text.parse::<Schedule>().is_ok() && Schedule::of_time_trigger(text).is_err(), "{text}");
    }
    for text in ["", "0 0 0 * * * 2030", "*/0 * * * *", "5-1 * * * *", ", * * * *"] {
        assert_eq!(Schedule::of_time_trigger(text), Err(InvalidSchedule::Fields), "{text}");
    }
}

#[test]
fn an_interval_is_in_whole_seconds_and_at_least_one() {
    for (interval, seconds) in [("10ms", 1), ("0", 1), ("2.9s", 2), ("1.5h", 5400)] {
        assert_eq!(Schedule::of_time_trigger(&format!("@every {interval}")), Ok(Schedule::Every(seconds)));
    }
}

#[test]
fn a_day_that_never_comes_is_named() {
    for text in ["0 0 30 2 *", "* * * 31 4,6 ?"] {
        assert_eq!(Schedule::of_time_trigger(text), Err(InvalidSchedule::Never), "{text}");
    }
    let leap_day = firings("TZ=UTC 0 0 29 2 *", "2096-03-01T00:00:00Z").next();
    assert_eq!(leap_day, "2104-02-29T00:00:00Z".parse().ok());
}

/// Berlin skips from 02:00 to 03:00 on 29 March 2026, and repeats that hour on 25 October. Both happen at 01:00 UTC.
#[test]
fn a_time_of_day_fires_once_on_the_days_when_the_clocks_change() {
    for (fields, expected) in [
        ("30 2 * * *", ["03-28T01:30", "03-29T01:00", "03-30T00:30"]),
        ("30 2 * * *", ["10-24T00:30", "10-25T00:30", "10-26T01:30"]),
        ("30 2,14 * * *", ["03-28T13:30", "03-29T01:00", "03-29T12:30"]),
        ("30 2,14 * * *", ["10-24T12:30", "10-25T00:30", "10-25T13:30"]),
    ] {
        let expected = expected.map(|time| format!("2026-{time}:00Z"));
        let found = firings(&format!("CRON_TZ=Europe/Berlin {fields}"), &expected[0]).take(2);
        assert_eq!(Vec::from_iter(found.map(|time| time.to_string())), expected[1..], "{fields}");
    }
    // An executor that starts in the repeated hour does not fire again.
    let next = firings("CRON_TZ=Europe/Berlin 30 2 * * *", "2026-10-25T01:10:00Z").next();
    assert_eq!(next, "2026-10-26T01:30:00Z".parse().ok());
}

#[test]
fn hourly_and_shorter_schedules_keep_their_pace_when_the_clocks_change() {
    for start in ["2026-03-28T23:00:00Z", "2026-10-24T23:00:00Z"] {
        for (fields, seconds) in [
            ("@hourly", 3600),
            ("0 0-23 * * *", 3600),
            ("0,30 * * * *", 1800),
            ("0/15 ? * * *", 900),
            ("* * * * *", 60),
        ] {
            let first = start.parse::<Timestamp>().unwrap().as_second();
            let expected = Vec::from_iter((first..first + 5 * 3600).step_by(seconds).skip(1));
            let found = firings(&format!("TZ=Europe/Berlin {fields}"), start).take(expected.len());
            assert_eq!(Vec::from_iter(found.map(|time| time.as_second())), expected, "{fields} from {start}");
        }
    }
}
