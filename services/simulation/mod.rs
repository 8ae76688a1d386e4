//! The real ledger and the real routers' slots, joined by a pretend network on a virtual clock.
//!
//! A seed picks the functions, the requests and the faults. `TAPLINE_SEEDS=0..100000` runs more of them, and
//! `TAPLINE_SEEDS=17` replays one and prints its history.

mod executor;
mod judge;
mod network;
mod plan;
mod pods;
mod router;
mod world;

use std::{env, ops::Range, panic, thread};

use self::{
    plan::{ACTION, Fault},
    router::Stage,
    world::{Event, World, millis},
};

/// A fault that is put in on purpose, where the ledger meets its driver, to show that the judge can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bug {
    /// The incident's first: a release names the wrong key, so it matches nothing and says nothing.
    ReleaseMisses,
    /// Its second: a panic after the slot is taken, with no guard to give it back, and the router tries again.
    PanicWithoutGuard,
    OneSlotTooMany,
    OnePodTooMany,
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("TAPLINE_SEEDS") else { return 0..150 };
    let number = |text: &str| text.parse::<u64>().expect("TAPLINE_SEEDS is a number, or a range such as 0..1000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

/// The number of requests that ran on a pod, or what the judge said.
fn verdict(seed: u64, bug: Option<Bug>, is_verbose: bool) -> Result<u64, String> {
    panic::catch_unwind(|| World::new(seed, bug, is_verbose).run()).map_err(|panic| {
        panic
            .downcast_ref::<String>()
            .cloned()
            .or(panic.downcast_ref::<&str>().map(|&it| it.into()))
            .unwrap_or_default()
    })
}

#[test]
fn no_history_breaks_an_invariant_and_each_drains_to_nothing() {
    let seeds = seeds();
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let is_replay = seeds.end - seeds.start == 1;
    let share = |first| {
        let run =
            |seed| verdict(seed, None, is_replay).map_err(|why| format!("replay with TAPLINE_SEEDS={seed}: {why}"));
        seeds.clone().skip(first).step_by(threads).map(run).sum::<Result<u64, String>>()
    };
    let requests: Result<u64, _> = thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        shares.into_iter().map(|share| share.join().unwrap()).sum()
    });
    let requests = requests.unwrap();
    println!("seeds {seeds:?}: {requests} requests ran");
    assert!(is_replay || requests > 0);
}

#[test]
fn a_function_that_changes_faster_than_it_loads_is_served_all_the_while() {
    for seed in 0..20 {
        let mut world = World::without_plan(seed, None, false);
        world.shortest_start = millis(1000);
        world.after(millis(500), Event::Fault(Fault::KeepUpdating(0, 150)));
        for (index, at) in (1000..ACTION).step_by(1000).enumerate() {
            let router = index % world.routers.len();
            world.after(millis(at), Event::Arrive { router, function: 0, work: millis(10), patience: None });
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
fn each_bug_that_is_put_back_is_caught() {
    for (bug, invariants) in [
        (Bug::ReleaseMisses, &["no leak"][..]),
        (Bug::PanicWithoutGuard, &["no leak", "reuse first"]),
        (Bug::OneSlotTooMany, &["exact: pod"]),
        (Bug::OnePodTooMany, &["exact: function"]),
    ] {
        let names_it = |why: String| invariants.iter().any(|invariant| why.starts_with(invariant));
        assert!((0..30).any(|seed| verdict(seed, Some(bug), false).is_err_and(names_it)), "{bug:?} went unnoticed");
    }
}
