//! TimeTriggers, while timers are on and off.

use super::*;
use crate::catalog::Schedule;

fn schedule(batch: &[Change]) -> Result<Schedule, String> {
    let [Change::TimeTrigger(trigger)] = batch else { panic!("{batch:?}") };
    trigger.schedule.clone()
}

/// For each TimeTrigger that has changed, whether it gets conditions.
fn gets_conditions(fixture: &mut Fixture) -> Vec<bool> {
    fixture.cache.take_stored_changes(&names(&[])).time_triggers.iter().map(|(_, stored)| stored.is_some()).collect()
}

#[test]
fn while_timers_are_off_each_says_why_and_gets_no_conditions() {
    let timer = |name, cron| with_spec("TimeTrigger", name, &format!("cron: '{cron}', functionref: {{name: f}}"));
    let mut fixture = Fixture::started(&tenant("a"));
    assert_eq!(schedule(&fixture.put(&timer("a/good", "@every 1m"))), Ok(Schedule::Every(60)));
    assert!(schedule(&fixture.put(&timer("a/bad", "daily"))).unwrap_err().starts_with("spec.cron is not"));
    assert_eq!(gets_conditions(&mut fixture), [true, true]);

    fixture.cache.set_timers_off(Some("left to Fission".into()));
    assert_eq!(schedule(&fixture.publish()), Err("left to Fission".into()));
    assert_eq!(gets_conditions(&mut fixture), [false, false]);

    fixture.cache.set_timers_off(None);
    assert_eq!(schedule(&fixture.publish()), Ok(Schedule::Every(60)));
    assert_eq!(gets_conditions(&mut fixture), [true, true]);
}
