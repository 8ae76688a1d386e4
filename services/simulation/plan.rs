//! What a seed decides beforehand: the functions, the requests and the faults.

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
pub const ACTION: u64 = 25_000;
/// The longest that a message takes where nothing is wrong.
pub const USUAL_DELAY: u64 = 5;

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
    pub fn any_limits(&mut self) -> Limits {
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
            let mut at = self.rng.u64(500..ACTION - 5000);
            let gap = self.pick([1, 20, 200, 500]);
            let function = self.rng.usize(..FUNCTIONS.len());
            let work = self.pick([2, 30, 300]);
            for _ in 0..self.rng.u32(1..25) {
                at = (at + self.rng.u64(..=gap)).min(ACTION);
                let router = self.rng.usize(..self.routers.len());
                let work = if self.rng.u8(..40) == 0 { 1800 } else { self.rng.u64(1..=work) };
                let patience = (self.rng.u8(..6) == 0).then(|| self.pick([0, 2, 10, 100, 1000]));
                self.after(millis(at), Event::Arrive { router, function, work: millis(work), patience });
            }
        }
        let faults = self.pick([0, 0, 1, 2, 4, 10]);
        self.is_calm = faults == 0;
        for _ in 0..faults {
            let at = self.rng.u64(500..ACTION);
            let fault = self.any_fault();
            self.after(millis(at), Event::Fault(fault));
        }
    }

    fn any_fault(&mut self) -> Fault {
        let router = self.rng.usize(..self.routers.len());
        let function = self.rng.usize(..FUNCTIONS.len());
        let lasting = self.pick([100, 1500, 4000, 9000, 12_000]);
        self.pick([
            Fault::BreakConnection(router),
            Fault::SilenceConnection(router),
            Fault::Congest(lasting),
            Fault::KillRouter(router),
            Fault::StopRouter(router),
            Fault::FreezeRouter(router, lasting),
            Fault::RestartExecutor(lasting),
            Fault::FreezeExecutor(lasting),
            Fault::KillPod,
            Fault::HangPod,
            Fault::BreakCode(function),
            Fault::Update(function),
            Fault::KeepUpdating(function, 40),
            Fault::Touch(function),
            Fault::Delete(function),
        ])
    }

    pub fn strike(&mut self, fault: Fault) {
        match fault {
            Fault::BreakConnection(router) => self.cut(router, false),
            Fault::SilenceConnection(router) => self.cut(router, true),
            Fault::Congest(lasting) => self.congested_until = self.now + millis(lasting),
            Fault::KillRouter(router) => self.replace_router(router, false),
            Fault::StopRouter(router) => self.replace_router(router, true),
            Fault::FreezeRouter(router, lasting) => self.freeze_router(router, millis(lasting)),
            Fault::RestartExecutor(lasting) => self.kill_executor(millis(lasting)),
            Fault::FreezeExecutor(lasting) => self.freeze_executor(millis(lasting)),
            Fault::KillPod => self.any_pod().into_iter().for_each(|pod| self.kill_pod(&pod)),
            Fault::HangPod => self.any_pod().into_iter().for_each(|pod| self.hang_pod(&pod)),
            Fault::BreakCode(function) => self.revise(function, false),
            Fault::Update(function) => self.revise(function, true),
            Fault::KeepUpdating(function, times) => {
                for change in 0..times {
                    self.after(millis(200) * change, Event::Fault(Fault::Update(function)));
                }
            }
            Fault::Touch(function) => self.touch(function),
            Fault::Delete(function) => {
                self.catalog[function].route = None;
                self.after(Duration::ZERO, Event::CatalogChanged(function));
            }
        }
    }
}
