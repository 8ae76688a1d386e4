//! Warming, and what the listings of pods and waiters say.

use std::time::SystemTime;

use super::*;
use crate::{contract::PodState, executor::ledger::Clock};

fn clock(bench: &Bench) -> Clock {
    Clock { instant: bench.now, date: SystemTime::UNIX_EPOCH + seconds(1000) }
}

#[test]
fn warming_proves_the_code_first_and_stays_within_concurrency() {
    let mut bench = Bench::new(limits(3, 1));
    bench.ledger.warm(bench.now, &key("f"), 9).unwrap();
    let first = bench.starts();
    assert!(first.len() == 2 && first.iter().all(|(_, reason)| *reason == StartReason::Warmed));
    first.iter().for_each(|(start, _)| drop(bench.ready(*start)));
    assert!(bench.ledger.is_warming(&key("f")));
    bench.finish_start();
    assert!(!bench.ledger.is_warming(&key("f")) && !bench.has_start());
}

#[test]
fn warming_ends_at_the_first_failure() {
    let mut bench = Bench::new(limits(3, 1));
    bench.ledger.warm(bench.now, &key("f"), 3).unwrap();
    bench.fail_starts(&StartError::Load("no main".into()));
    bench.wait(seconds(60));
    assert!(!bench.ledger.is_warming(&key("f")) && !bench.has_start());
}

#[test]
fn pods_and_waiters_are_listed_with_their_reasons_a_page_at_a_time() {
    let mut bench = Bench::new(limits(2, 1));
    bench.cold(None);
    bench.acquire();
    bench.acquire();
    let why = |bench: &Bench| only(bench.ledger.waiters(&everything(), clock(bench)).rows).reason.code;
    assert_eq!(why(&bench), "asking");
    bench.wait(millis(25));
    assert_eq!(why(&bench), "starting");

    let first = bench.ledger.pods(&Query { size: 1, ..everything() }, clock(&bench));
    let second = bench.ledger.pods(&Query { size: 1, after: first.next, ..everything() }, clock(&bench));
    assert_eq!(second.next, None);
    let pods = [only(first.rows), only(second.rows)].map(|pod| (pod.state, pod.reason.text, pod.busy_leases));
    let all_busy = "all slots busy (1 by 127.0.0.1:9)".to_owned();
    assert_eq!(pods, [(PodState::Starting, all_busy, 0), (PodState::Serving, "first call".to_owned(), 1)]);
    bench.finish_start();
    assert_eq!(why(&bench), "at_limit");
}
