//! Generates a run's functions, requests and faults from its seed, and injects the faults.

use std::time::Duration;

use super::world::{Event, World, millis};
use crate::{
    contract::{Limits, PoolLimits},
    testing::{pool, pooled},
};

pub const FUNCTIONS: [&str; 2] = ["f", "g"];
pub const QUEUE_TIMEOUT: Duration = Duration::from_secs(20);
pub const LONGEST_START: Duration = Duration::from_secs(3);
/// No request comes, and no fault begins, after this.
pub const ACTIVE_MILLIS: u64 = 25_000;
/// The longest that a message takes when the network is not congested.
pub const USUAL_DELAY_MILLIS: u64 = 5;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    BreakConnection(usize),
    /// It carries nothing more, and each end learns of that only by its pings.
    SilenceConnection(usize),
    /// Every message takes long, for a while.
    Congest(u64),
    KillRouter(usize),
    StopRouter(usize),
    FreezeRouter(usize, u64),
    RestartExecutor(u64),
    FreezeExecutor(u64),
    KillPod,
    HangPod,
    BreakCode(usize),
    Update(usize),
    /// It changes every 200 ms, this many times.
    KeepUpdating(usize, u32),
    /// Only its resource version changes.
    Touch(usize),
    Delete(usize),
}

impl World {
    pub fn random_limits(&mut self) -> Limits {
        let once_only = self.rng.u8(..8) == 0;
        let retain_pods = self.rng.u32(..4) / 3;
        let idle_timeout = millis(self.pick([0, 300, 3000, 8000]));
        let function_timeout = millis(self.pick([2000, 15_000]));
        let pool = pool(self.rng.u32(1..4), if once_only { 1 } else { self.rng.u32(1..4) });
        Limits { idle_timeout, function_timeout, ..pooled(PoolLimits { once_only, retain_pods, ..pool }) }
    }

    pub fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.usize(..N)]
    }

    pub fn plan(&mut self) {
        for _ in 0..self.rng.u32(2..7) {
            let mut at = self.rng.u64(500..ACTIVE_MILLIS - 5000);
            let gap = self.pick([1, 20, 200, 500]);
            let function = self.rng.usize(..FUNCTIONS.len());
            let work = self.pick([2, 30, 300]);
            for _ in 0..self.rng.u32(1..25) {
                at = (at + self.rng.u64(..=gap)).min(ACTIVE_MILLIS);
                let router = self.rng.usize(..self.routers.len());
                let work = if self.rng.u8(..40) == 0 { 1800 } else { self.rng.u64(1..=work) };
                let cancel_after = (self.rng.u8(..6) == 0).then(|| self.pick([0, 2, 10, 100, 1000]));
                self.after(millis(at), Event::Arrive { router, function, work: millis(work), cancel_after });
            }
        }
        let faults = self.pick([0, 0, 1, 2, 4, 10]);
        self.is_fault_free = faults == 0;
        for _ in 0..faults {
            let at = self.rng.u64(500..ACTIVE_MILLIS);
            let fault = self.random_fault();
            self.after(millis(at), Event::Fault(fault));
        }
    }

    fn random_fault(&mut self) -> Fault {
        let router = self.rng.usize(..self.routers.len());
        let function = self.rng.usize(..FUNCTIONS.len());
        let duration = self.pick([100, 1500, 4000, 9000, 12_000]);
        self.pick([
            Fault::BreakConnection(router),
            Fault::SilenceConnection(router),
            Fault::Congest(duration),
            Fault::KillRouter(router),
            Fault::StopRouter(router),
            Fault::FreezeRouter(router, duration),
            Fault::RestartExecutor(duration),
            Fault::FreezeExecutor(duration),
            Fault::KillPod,
            Fault::HangPod,
            Fault::BreakCode(function),
            Fault::Update(function),
            Fault::KeepUpdating(function, 40),
            Fault::Touch(function),
            Fault::Delete(function),
        ])
    }

    pub fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::BreakConnection(router) => self.cut(router, false),
            Fault::SilenceConnection(router) => self.cut(router, true),
            Fault::Congest(duration) => self.congested_until = self.now + millis(duration),
            Fault::KillRouter(router) => self.replace_router(router, false),
            Fault::StopRouter(router) => self.replace_router(router, true),
            Fault::FreezeRouter(router, duration) => self.freeze_router(router, millis(duration)),
            Fault::RestartExecutor(duration) => self.kill_executor(millis(duration)),
            Fault::FreezeExecutor(duration) => self.freeze_executor(millis(duration)),
            Fault::KillPod => self.random_pod().into_iter().for_each(|pod| self.kill_pod(&pod)),
            Fault::HangPod => self.random_pod().into_iter().for_each(|pod| self.hang_pod(&pod)),
            Fault::BreakCode(function) => self.update_function(function, false),
            Fault::Update(function) => self.update_function(function, true),
            Fault::KeepUpdating(function, times) => {
                for change in 0..times {
                    self.after(millis(200) * change, Event::Fault(Fault::Update(function)));
                }
            }
            Fault::Touch(function) => self.touch(function),
            Fault::Delete(function) => {
                self.catalog[function].config = None;
                self.after(Duration::ZERO, Event::CatalogChanged(function));
            }
        }
    }
}
