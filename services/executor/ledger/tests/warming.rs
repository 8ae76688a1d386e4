//! Warming, and what the listings of pods and waiters show.

use std::time::SystemTime;

use super::*;
use crate::{contract::PodState, executor::ledger::Clock};

fn clock(fixture: &Fixture) -> Clock {
    Clock { instant: fixture.now, date: SystemTime::UNIX_EPOCH + seconds(1000) }
}

#[test]
fn warming_proves_the_code_first_and_stays_within_concurrency() {
    let mut fixture = Fixture::new(limits(3, 1));
    fixture.ledger.warm(fixture.now, &key("f"), 9).unwrap();
    let first = fixture.starts();
    assert!(first.len() == 2 && first.iter().all(|(_, reason)| *reason == StartReason::Warmed));
    first.iter().for_each(|(start, _)| drop(fixture.ready(*start)));
    assert!(fixture.ledger.is_warming(&key("f")));
    fixture.finish_start();
    assert!(!fixture.ledger.is_warming(&key("f")) && !fixture.has_start());
}

#[test]
fn warming_ends_at_the_first_failure() {
    let mut fixture = Fixture::new(limits(3, 1));
    fixture.ledger.warm(fixture.now, &key("f"), 3).unwrap();
    fixture.fail_starts(&StartError::Load("no main".into()));
    fixture.wait(seconds(60));
    assert!(!fixture.ledger.is_warming(&key("f")) && !fixture.has_start());
}

#[test]
fn pods_and_waiters_are_listed_with_their_reasons_a_page_at_a_time() {
    let mut fixture = Fixture::new(limits(2, 1));
    fixture.cold_start(None);
    fixture.acquire();
    fixture.acquire();
    let why = |fixture: &Fixture| only(fixture.ledger.waiters(&everything(), clock(fixture)).rows).reason.code;
    assert_eq!(why(&fixture), "asking");
    fixture.wait(millis(25));
    assert_eq!(why(&fixture), "starting");

    let first = fixture.ledger.pods(&Query { size: 1, ..everything() }, clock(&fixture));
    let second = fixture.ledger.pods(&Query { size: 1, after: first.next, ..everything() }, clock(&fixture));
    assert_eq!(second.next, None);
    let pods = [only(first.rows), only(second.rows)].map(|pod| (pod.state, pod.reason.text, pod.busy_leases));
    let all_busy = "all slots busy (1 by 127.0.0.1:9)".to_owned();
    assert_eq!(pods, [(PodState::Starting, all_busy, 0), (PodState::Serving, "first call".to_owned(), 1)]);
    fixture.finish_start();
    assert_eq!(why(&fixture), "at_limit");
}
