//! A deterministic simulation of the real ledger and the routers' real slot logic, on a fake network and clock.
//!
//! A seed picks the functions, the requests and the faults. `TAPLINE_SEEDS=0..100000` runs more of them, and
//! `TAPLINE_SEEDS=17` replays one and prints its history.

mod election;
mod executor;
mod invariants;
mod network;
mod plan;
mod pods;
mod replicas;
mod router;
mod sticky;
mod world;

use std::{
    collections::BTreeSet,
    env,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    thread,
};

use self::{
    plan::{ACTIVE_MILLIS, Fault},
    router::Stage,
    world::{Event, World, millis},
};
use crate::{
    contract::{FunctionKind, Limits, StickyKey},
    executor::ledger::FunctionSettings,
    testing::{self, config, limits},
};

/// A bug that is injected between the ledger and its driver, to show that the invariant checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bug {
    /// As in Fission: a release names the wrong key, so it silently frees nothing.
    ReleaseMisses,
    /// As in Fission: a panic after the slot is taken, with no guard to give it back, and the router retries.
    PanicWithoutGuard,
    OneSlotTooMany,
    OnePodTooMany,
    /// The limit on the namespace's pods.
    LimitTooHigh,
    /// A router goes back to an executor whose term has expired, after it has been with a newer one.
    RouterGoesBack,
    /// An executor whose term has expired lends to a router of which the next one cannot learn.
    UnstoredRouterAdmitted,
    /// A router releases a shared lease as if one request were all that it carried.
    SharedLeaseEndsEarly,
    /// An acquire is sent without its key.
    KeyIsDropped,
    /// A router keeps an idle lease on a pod that another router's key is waiting for.
    WantedPodIsKept,
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("TAPLINE_SEEDS") else { return 0..150 };
    let number = |text: &str| text.parse::<u64>().expect("TAPLINE_SEEDS is a number, or a range such as 0..1000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

#[derive(Debug, thiserror::Error)]
#[error("replay with TAPLINE_SEEDS={seed}: {message}")]
struct Violation {
    seed: u64,
    message: String,
}

fn run_seed(seed: u64, bug: Option<Bug>, is_verbose: bool) -> Result<u64, Violation> {
    run_world(seed, World::new(seed, bug, is_verbose))
}

/// Returns the number of requests that ran on a pod, or the check that failed.
fn run_world(seed: u64, mut world: World) -> Result<u64, Violation> {
    panic::catch_unwind(AssertUnwindSafe(|| world.run())).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Violation { seed, message: message.unwrap_or_default().to_owned() }
    })
}

#[test]
fn no_history_breaks_an_invariant_and_each_drains_to_nothing() {
    run_seeds(|seed, is_replay| run_seed(seed, None, is_replay));
}

#[test]
fn no_history_with_sticky_keys_breaks_one_either() {
    run_seeds(|seed, is_replay| run_world(seed, World::new(seed, None, is_replay).with_keys(seed)));
}

/// An empty list of pods reaches the router while its keyed acquire is on the way to an executor that now has a pod.
#[test]
fn a_second_pod_starts_in_time_when_the_first_is_ready_just_as_keyed_requests_arrive() {
    let seed = 127_958;
    run_world(seed, World::new(seed, None, false).with_keys(seed)).unwrap();
}

fn run_seeds(run: fn(u64, bool) -> Result<u64, Violation>) {
    let seeds = seeds();
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let is_replay = seeds.end - seeds.start == 1;
    let share = |first| {
        let run = |seed| run(seed, is_replay);
        seeds.clone().skip(first).step_by(threads).map(run).sum::<Result<u64, Violation>>()
    };
    let requests: Result<u64, _> = thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        shares.into_iter().map(|share| share.join().unwrap()).sum()
    });
    let requests = requests.unwrap_or_else(|violation| panic!("{violation}"));
    println!("seeds {seeds:?}: {requests} requests ran");
    assert!(is_replay || requests > 0);
}

#[test]
fn a_function_that_changes_faster_than_it_loads_is_served_all_the_while() {
    for seed in 0..20 {
        let mut world = World::without_plan(seed, None, false);
        world.shortest_start = millis(1000);
        world.has_replicas = false;
        world.update_function(0, true);
        world.after(millis(500), Event::Fault(Fault::KeepUpdating(0, 150)));
        for (index, at) in (1000..ACTIVE_MILLIS).step_by(1000).enumerate() {
            let router = index % world.routers.len();
            world.after(millis(at), Event::Arrive { router, function: 0, work: millis(10), cancel_after: None });
        }
        world.run();
        let changes_end = world.now - world.elapsed() + millis(30_000);
        let is_served = |request: &&router::Request| {
            request.has_run && matches!(request.stage, Stage::Over(at) if at < changes_end)
        };
        let served = world.requests.iter().filter(is_served).count();
        assert!(served >= world.requests.len() * 3 / 4, "seed {seed}: only {served} ran while the function changed");
    }
}

#[test]
fn a_seed_replays() {
    let history = |seed| {
        let mut world = World::new(seed, None, false);
        (world.run(), world.steps, world.elapsed())
    };
    assert_eq!(history(7), history(7));
    assert_ne!(history(7), history(8));
}

#[test]
fn through_five_minutes_without_the_api_server_every_router_is_served_by_the_pod_that_exists() {
    for seed in 0..10 {
        let mut world = World::without_plan(seed, None, false);
        let kind = if seed % 2 == 0 { limits(1, 1).kind } else { FunctionKind::Replicated { min_scale: 0 } };
        world.catalog[0].config = Some(config("f", 1, Limits { kind, ..limits(1, 1) }));
        world.catalog[0].settings.provisioned = 0;
        let arrive = |router| Event::Arrive { router, function: 0, work: millis(100), cancel_after: None };
        world.after(millis(500), arrive(0));
        world.after(millis(5000), Event::Fault(Fault::ApiOutage(300_000)));
        world.after(millis(6000), Event::Fault(Fault::AddRouter));
        // The gaps are longer than the function's idle timeout.
        for at in [20_000, 150_000, 300_000] {
            (0..=world.routers.len()).for_each(|router| world.after(millis(at), arrive(router)));
        }
        world.run();
        let unserved = world
            .requests
            .iter()
            .filter(|request| request.waiting_since > world.api_down_until - millis(290_000) && !request.has_run);
        assert_eq!(
            (unserved.count(), world.pods.values().filter(|pod| !pod.history.is_empty()).count()),
            (0, 1),
            "seed {seed}"
        );
    }
}

#[test]
fn each_rule_that_keeps_two_executors_from_lending_one_slot_is_needed() {
    for bug in [Bug::RouterGoesBack, Bug::UnstoredRouterAdmitted] {
        let breaks_a_limit = |seed| {
            let mut world = World::without_plan(seed, Some(bug), false);
            world.plan_expired_term(10);
            run_world(seed, world).is_err_and(|violation| violation.message.starts_with("exact: pod"))
        };
        assert!((0..1000).any(breaks_a_limit), "{bug:?} went unnoticed");
    }
}

#[test]
fn each_bug_that_is_injected_is_caught() {
    for (bug, invariants) in [
        (Bug::ReleaseMisses, &["no leak"][..]),
        (Bug::PanicWithoutGuard, &["no leak", "reuse first"]),
        (Bug::OneSlotTooMany, &["exact: pod"]),
        (Bug::OnePodTooMany, &["exact: function"]),
        (Bug::LimitTooHigh, &["exact: namespace"]),
        (Bug::SharedLeaseEndsEarly, &["safe"]),
    ] {
        let names_it =
            |violation: Violation| invariants.iter().any(|invariant| violation.message.starts_with(invariant));
        assert!((0..200).any(|seed| run_seed(seed, Some(bug), false).is_err_and(names_it)), "{bug:?} went unnoticed");
    }
}

#[test]
fn each_bug_in_sticky_routing_is_caught() {
    for bug in [Bug::KeyIsDropped, Bug::WantedPodIsKept] {
        let is_caught = |seed| {
            let world = World::new(seed, Some(bug), false).with_keys(seed);
            world.is_fault_free && run_world(seed, world).is_err_and(|it| it.message.starts_with("sticky"))
        };
        assert!((0..200).any(is_caught), "{bug:?} went unnoticed");
    }
}

#[test]
fn a_key_has_the_same_pod_through_every_router_and_after_a_fail_over() {
    for seed in 0..10 {
        let mut world = World::without_plan(seed, None, false).with_keys(seed);
        let kind = if seed % 2 == 0 { limits(3, 1).kind } else { FunctionKind::Replicated { min_scale: 3 } };
        world.catalog[0].config = Some(testing::sticky(config("f", 1, Limits { kind, ..limits(3, 1) })));
        world.catalog[0].settings = FunctionSettings { provisioned: 3, ..Default::default() };
        world.after(millis(12_000), Event::Fault(Fault::RestartExecutor(100)));
        for (index, at) in (8000..12_000).chain(20_000..24_000).step_by(50).enumerate() {
            let router = index % world.routers.len();
            world.after(millis(at), Event::Arrive { router, function: 0, work: millis(10), cancel_after: None });
        }
        world.run();
        assert_eq!(world.executors.len(), 2);
        let pods_of = |key| {
            let requests = world.requests.iter().enumerate().filter(|(_, it)| it.key == Some(StickyKey::of([key])));
            let pod_of = |request| world.pods.iter().find(|(_, pod)| pod.history.contains(&request)).unwrap().0;
            requests.map(|(request, _)| pod_of(request)).collect::<BTreeSet<_>>()
        };
        let pods: Vec<_> = (0..sticky::KEYS).map(pods_of).collect();
        assert!(pods.iter().all(|pods| pods.len() == 1), "seed {seed}: {pods:?}");
        assert!(pods.iter().any(|other| *other != pods[0]), "seed {seed}: all keys have one pod");
    }
}
