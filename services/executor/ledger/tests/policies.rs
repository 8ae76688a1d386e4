//! The ledger with its policies on: waiting for a busy slot, provisioned concurrency and the learned keep-alive.

use super::*;
use crate::{
    contract::{Finished, FunctionUsage, KeepAliveMode, LeaseUsage},
    executor::{ledger::AdoptedPod, policy::Policies},
};

fn with(limits: Limits, settings: FunctionSettings) -> Fixture {
    let mut fixture = Fixture::new(limits);
    fixture.ledger.set_function(fixture.now, config("f", 1, limits), settings);
    fixture
}

fn waiting() -> FunctionSettings {
    FunctionSettings { policies: Policies { waits_for_slots: true, ..Policies::default() }, ..Default::default() }
}

fn learned() -> FunctionSettings {
    FunctionSettings {
        policies: Policies { keep_alive: KeepAliveMode::Learned, ..Policies::default() },
        ..Default::default()
    }
}

fn provisioned(pods: usize) -> FunctionSettings {
    FunctionSettings { provisioned: pods, ..Default::default() }
}

impl Fixture {
    /// Runs the ledger for a burst of direct calls, with pods that start in 500 ms. Returns the number of pods, when
    /// the last call began, and when it ended.
    fn burst(&mut self, calls: usize, run_time: Duration) -> (usize, Duration, Duration) {
        let began = self.now;
        (0..calls).for_each(|_| drop(self.acquire()));
        let mut starting = Vec::new();
        let mut running = Vec::new();
        let mut pods = 0;
        let mut finished = 0;
        let mut last_grant = began;
        while finished < calls {
            let now = self.now;
            starting.extend(self.starts().into_iter().map(|(start, _)| (now + millis(500), start)));
            for (id, _) in self.granted() {
                running.push((now + run_time, id));
                last_grant = now;
            }
            self.wait(millis(1));
            let now = self.now;
            pods += starting.extract_if(.., |(at, _)| *at <= now).map(|(_, start)| self.ready(start)).count();
            finished += running.extract_if(.., |(at, _)| *at <= now).map(|(_, id)| self.release(&id)).count();
            self.unread.retain(|command| !matches!(command, Command::Lease(_, LeaseEvent::Ended(_))));
        }
        (pods + starting.len(), last_grant - began, self.now - began)
    }

    /// One call of a second, cold if need be. Returns whether it was.
    fn call(&mut self) -> bool {
        let id = self.acquire();
        let is_cold = self.granted().is_empty();
        if is_cold {
            self.finish_start();
            assert_eq!(self.granted().len(), 1);
        }
        self.wait(seconds(1));
        self.release(&id);
        is_cold
    }

    /// Lets time pass, in which each pod that is started becomes ready.
    fn idle_for(&mut self, time: Duration) -> Vec<StartReason> {
        let mut reasons = Vec::new();
        for _ in 0..time.as_secs() {
            self.wait(seconds(1));
            for (start, reason) in self.starts() {
                self.ready(start);
                reasons.push(reason);
            }
        }
        reasons
    }
}

#[test]
fn a_burst_of_short_calls_shares_two_pods_and_ends_about_as_soon_as_on_four() {
    let (pods, _, took) = with(limits(500, 1), waiting()).burst(200, millis(5));
    let (_, _, took_on_four) = Fixture::new(limits(4, 1)).burst(200, millis(5));
    assert!(pods == 2 && took <= took_on_four.mul_f64(1.2), "{pods} pods, {took:?} against {took_on_four:?}");
}

#[test]
fn long_calls_each_get_a_pod_within_three_start_times_even_after_short_ones() {
    for has_seen_short_calls in [false, true] {
        let mut fixture = with(limits(500, 1), waiting());
        let earlier_pods = if has_seen_short_calls { fixture.burst(200, millis(5)).0 } else { 0 };
        let (pods, last_began, _) = fixture.burst(8, seconds(3));
        assert!(earlier_pods + pods == 8 && last_began <= millis(1500), "{pods} pods, {last_began:?}");
    }
}

#[test]
fn a_function_that_calls_itself_gets_a_pod_for_each_level_and_says_why() {
    let mut fixture = with(limits(3, 1), waiting());
    fixture.burst(1, millis(5));
    fixture.acquire();
    for _ in 0..2 {
        fixture.acquire();
        let reason = only(fixture.ledger.waiters(&everything(), clock(&fixture)).rows).reason;
        assert!(reason.code == "slot_is_sooner" && reason.text.contains("at 5.0ms a request"), "{reason:?}");
        fixture.wait(millis(500));
        let (start, reason) = only(fixture.starts());
        assert!(reason.to_string().contains("no request has ended in"), "{reason}");
        fixture.ready(start);
    }
    assert_eq!((fixture.info().leases, fixture.info().waiters), (3, 0));
}

#[test]
fn a_router_that_reports_long_requests_gets_another_pod_after_one_poll() {
    let mut fixture = with(limits(3, 1), waiting());
    let a = fixture.hello("a", 1, &[]);
    fixture.cold_start(Some((&a, 1)));
    fixture.acquire_as(&a, 2);
    assert_eq!(fixture.wanted(&a).map(|(demand, round)| (demand.starting_slots, round)), Some((u32::MAX, None)));
    let finished = Finished { requests: 2, time: seconds(6) };
    let usage = FunctionUsage {
        most_busy_slots: 0,
        function: key("f"),
        waiters: 1,
        longest_wait: None,
        requests: 3,
        finished,
        leases: Vec::new(),
    };
    fixture.send(&a, FromRouter::Usage { functions: vec![usage], reply_to: None });
    let round = fixture.round(&a);
    fixture.answer(&a, round, 2, &[1, 2]);
    assert_eq!((fixture.starts().len(), fixture.info().policy.unwrap().run_time), (1, Some(seconds(3))));
}

#[test]
fn provisioned_pods_are_started_kept_replaced_and_let_go() {
    let mut fixture = with(limits(3, 1), provisioned(5));
    assert_eq!(fixture.idle_for(seconds(600)), vec![StartReason::Provisioned(3); 3]);
    assert_eq!((fixture.ledger.provisioned_pods(&key("f")), fixture.retired()), (Some((3, 3)), vec![]));

    let (_, lost, _) =
        fixture.ledger.pod_names().map(|(key, pod, is_listed)| (key.clone(), pod.clone(), is_listed)).next().unwrap();
    fixture.ledger.drain(fixture.now, &key("f"), &lost, RetireReason::Lost("it died".into()));
    let crashing = fixture.finish_start();
    fixture.ledger.drain(fixture.now, &key("f"), &crashing, RetireReason::Lost("it died".into()));
    assert!(!fixture.has_start(), "a pod that dies at once is not replaced at once");
    assert_eq!(fixture.idle_for(seconds(1)).len(), 1);

    fixture.ledger.set_function(fixture.now, config("f", 2, limits(3, 1)), provisioned(2));
    assert_eq!(
        (fixture.starts().into_iter().map(|(start, _)| fixture.ready(start)).count(), fixture.info().pods),
        (2, 2)
    );
    fixture.ledger.set_provisioned(fixture.now, &key("f"), 0);
    fixture.wait(seconds(120));
    assert_eq!(fixture.info().pods, 0);
}

#[test]
fn a_provisioned_function_that_does_not_load_or_crashes_at_once_backs_off() {
    for does_load in [false, true] {
        let mut fixture = with(limits(3, 1), provisioned(1));
        let mut attempts = 0;
        for _ in 0..60 {
            for (start, _) in fixture.starts() {
                attempts += 1;
                if does_load {
                    let pod = fixture.ready(start);
                    fixture.ledger.drain(fixture.now, &key("f"), &pod, RetireReason::Lost("it died".into()));
                } else {
                    fixture.ledger.start_failed(fixture.now, &key("f"), start, StartError::Load("broken".into()));
                }
            }
            fixture.wait(seconds(1));
        }
        assert!((5..=12).contains(&attempts), "{attempts}");
    }
}

#[test]
fn after_a_fail_over_adopted_pods_count_as_provisioned_and_are_kept_for_the_fixed_time() {
    let mut fixture = Fixture::new(limits(3, 1));
    fixture.ledger.expect_recovery();
    fixture.ledger.set_function(
        fixture.now,
        config("f", 1, limits(3, 1)),
        FunctionSettings { provisioned: 1, ..learned() },
    );
    let adopted = |number| AdoptedPod {
        function: key("f"),
        name: pod_of(number),
        endpoint: address(1).into(),
        revision: config("f", 1, limits(3, 1)).revision.clone(),
        function_timeout: seconds(60),
    };
    fixture.ledger.begin_recovery(fixture.now, Default::default(), vec![adopted(101), adopted(102)]);
    assert_eq!((fixture.idle_for(seconds(119)), fixture.retired()), (vec![], vec![]));
    fixture.wait(seconds(600));
    assert_eq!(only(fixture.retired()).2, RetireReason::Idle);
}

#[test]
fn a_periodic_function_loses_its_pod_between_calls_and_has_one_ready_for_the_next() {
    for (settings, is_on) in [(learned(), true), (FunctionSettings::default(), false)] {
        let mut fixture = with(limits(3, 1), settings);
        for _ in 0..8 {
            fixture.call();
            fixture.idle_for(seconds(900));
        }
        fixture.call();
        fixture.unread.clear();
        fixture.idle_for(seconds(450));
        assert_eq!(matches!(only(fixture.retired()).2, RetireReason::NoCallExpected { gaps: 8, .. }), is_on);
        let ahead = fixture.idle_for(seconds(450));
        assert_eq!((matches!(ahead[..], [StartReason::Predicted { gaps: 8, .. }]), fixture.call()), (is_on, !is_on));

        let policy = fixture.info().policy.unwrap();
        assert!(policy.fixed_cost.cold_starts == 9 && policy.learned_cost.cold_starts <= 1, "{policy:?}");
    }
}

#[test]
fn the_learned_policy_recalls_a_kept_lease_but_leaves_retained_pods() {
    for retain_pods in [0, 1] {
        let mut settings = learned();
        settings.policies.cold_start_cost = Duration::ZERO;
        let mut fixture = with(pooled(PoolLimits { retain_pods, ..pool(3, 1) }), settings);
        let a = fixture.hello("a", 1, &[]);
        fixture.cold_start(Some((&a, 1)));
        let leases = vec![LeaseUsage { trace: None, number: 1, busy: false, lasted: Duration::ZERO, requests: 1 }];
        let usage = FunctionUsage {
            most_busy_slots: 0,
            function: key("f"),
            waiters: 0,
            longest_wait: None,
            requests: 1,
            finished: Finished::default(),
            leases,
        };
        fixture.send(&a, FromRouter::Usage { functions: vec![usage], reply_to: None });
        fixture.wait(seconds(15));
        assert_eq!(fixture.recalled().len(), 1 - retain_pods as usize);
    }
}

#[test]
fn a_quota_takes_the_pod_least_likely_to_be_called_and_never_a_provisioned_one() {
    let long_lived = Limits { idle_timeout: seconds(86_400), ..limits(3, 1) };
    let mut fixture = Fixture::new(long_lived);
    for _ in 0..8 {
        fixture.call();
        fixture.wait(seconds(3600));
    }
    let (_, hourly, _) = fixture.ledger.pod_names().next().unwrap();
    let mut candidates = vec![(key("f"), hourly.clone())];
    // `f` has been idle longest, but is due. `g` was called a moment ago, and `h` is provisioned.
    fixture.ledger.set_function(fixture.now, config("g", 1, long_lived), FunctionSettings::default());
    let call = fixture.ledger.acquire(fixture.now, Acquire::direct(meta("g", 1)), None);
    fixture.ledger.set_function(fixture.now, config("h", 1, long_lived), provisioned(1));
    for ((start, _), function) in fixture.starts().into_iter().zip(["g", "h"]) {
        fixture.ledger.pod_started(fixture.now, &key(function), start, pod_of(start), address(1).into());
        candidates.push((key(function), pod_of(start)));
    }
    fixture.release(&call.unwrap());

    for (_, expected) in [&candidates[1], &candidates[0]] {
        let left: Vec<_> = candidates
            .iter()
            .filter(|(_, pod)| fixture.ledger.find_pod(pod, clock(&fixture)).is_some())
            .cloned()
            .collect();
        assert!(fixture.ledger.evict_one(fixture.now, &key("needy"), &left));
        assert_eq!(only(fixture.retired()).0, *expected);
    }
    assert!(!fixture.ledger.evict_one(fixture.now, &key("needy"), &candidates[2..]));
}

#[test]
fn a_predicted_pod_is_started_once_however_quick_and_its_failure_refuses_no_call() {
    let mut fixture = with(limits(3, 1), learned());
    let first = fixture.acquire();
    let (slow, _) = only(fixture.starts());
    fixture.wait(seconds(60));
    fixture.ready(slow);
    fixture.release(&first);
    fixture.unread.clear();
    for _ in 0..8 {
        assert!(fixture.idle_for(seconds(900)).len() <= 1);
        fixture.call();
    }
    while !fixture.has_start() {
        fixture.wait(seconds(1));
    }
    let (predicted, _) = only(fixture.starts());
    fixture.ledger.start_failed(fixture.now, &key("f"), predicted, StartError::NoPod("the quota is full".into()));
    assert!(!fixture.has_start() && fixture.call());
}

#[test]
fn waiters_can_time_out_while_starts_fail() {
    let mut fixture = with(limits(3, 1), waiting());
    let a = fixture.hello("a", 1, &[]);
    fixture.cold_start(None);
    fixture.acquire_as(&a, 1);
    fixture.wait(seconds(1));
    let (start, _) = only(fixture.starts());
    fixture.ledger.start_failed(fixture.now, &key("f"), start, StartError::NoPod("the quota is full".into()));
    fixture.wait(millis(255));
    assert_eq!(fixture.wanted(&a).unwrap().0.starting_slots, 0);
}
