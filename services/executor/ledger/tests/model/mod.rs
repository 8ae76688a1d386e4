//! Checks random histories against invariants 1 to 4 and 6, with a model that sees only inputs and commands.

mod oracle;
mod world;

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use self::world::World;
use super::{Limits, PoolLimits, millis, pool, pooled, seconds};

const FUNCTIONS: [&str; 2] = ["f", "g"];
const ROUTERS: [&str; 3] = ["a", "b", "c"];

/// A `Pick` chooses among whatever the step can apply to at that moment.
type Pick = usize;

#[derive(Clone, Debug)]
enum Step {
    Acquire {
        function: usize,
        router: Option<usize>,
    },
    /// A request ends. A router keeps the lease unless it is wanted or recalled.
    Finish(Pick),
    /// A router sends a request on a kept lease, which the ledger does not see.
    Reuse(Pick),
    /// A holder lets go of an idle lease or a wait. The release travels until `Deliver`.
    Release(Pick),
    Deliver(Pick),
    BreakStream(Pick),
    Answer(usize),
    Fault(Pick),
    Hello(usize),
    BreakSession(usize),
    /// The router says nothing until its next hello.
    Freeze(usize),
    Began(Pick),
    Started(Pick),
    StartFailed(Pick),
    PodDied(Pick),
    Update(usize, Limits),
    Delete(usize),
    Wait(u64),
    PauseExecutor,
}

fn any_limits() -> impl Strategy<Value = Limits> {
    (1..5_u32, 1..4_u32, prop::bool::weighted(0.15), 0..2_u32, select(&[0, 300, 20_000][..]), 30..60_u64).prop_map(
        |(concurrency, slots, once_only, retain_pods, idle, timeout)| Limits {
            idle_timeout: millis(idle),
            function_timeout: seconds(timeout),
            ..pooled(PoolLimits { once_only, retain_pods, ..pool(concurrency, if once_only { 1 } else { slots }) })
        },
    )
}

fn any_step() -> impl Strategy<Value = Step> {
    let function = || 0..FUNCTIONS.len();
    let router = || 0..ROUTERS.len();
    let pick = || 0..64_usize;
    prop_oneof![
        24 => (function(), prop::option::weighted(0.8, router()))
            .prop_map(|(function, router)| Step::Acquire { function, router }),
        16 => pick().prop_map(Step::Finish),
        4 => pick().prop_map(Step::Reuse),
        4 => pick().prop_map(Step::Release),
        10 => pick().prop_map(Step::Deliver),
        1 => pick().prop_map(Step::BreakStream),
        14 => router().prop_map(Step::Answer),
        1 => pick().prop_map(Step::Fault),
        5 => router().prop_map(Step::Hello),
        1 => router().prop_map(Step::BreakSession),
        1 => router().prop_map(Step::Freeze),
        8 => pick().prop_map(Step::Began),
        14 => pick().prop_map(Step::Started),
        1 => pick().prop_map(Step::StartFailed),
        1 => pick().prop_map(Step::PodDied),
        4 => (function(), any_limits()).prop_map(|(function, limits)| Step::Update(function, limits)),
        1 => prop_oneof![function().prop_map(Step::Delete), Just(Step::PauseExecutor)],
        8 => select(&[1, 24, 25, 100, 249, 250, 1000, 11_000][..]).prop_map(Step::Wait),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 192, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_history_keeps_the_invariants_and_drains_to_nothing(
        limits in [any_limits(), any_limits()],
        steps in vec(any_step(), 0..250),
    ) {
        let mut world = World::new(limits);
        steps.into_iter().for_each(|step| world.take(step));
        world.drain_everything();
    }
}
