//! Generates a run's functions, requests and faults from its seed, and injects the faults.

use std::time::Duration;

use super::world::{Event, World, millis};
use crate::{
    contract::{FunctionKind, KeepAliveMode, Limits, PoolLimits},
    executor::{ledger::FunctionSettings, policy::Policies},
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
    /// A new router starts, and gets requests of its own.
    AddRouter,
    /// The router ends, but its connection is not closed, and only its pod's status shows it.
    KillRouterSilently(usize),
    /// Its pod's status shows an earlier process that has ended.
    StaleRouterStatus(usize),
    /// It reaches no executor that leads, for a while.
    Partition(usize, u64),
    FreezeRouter(usize, u64),
    RestartExecutor(u64),
    FreezeExecutor(u64),
    /// No executor reaches the API server.
    ApiOutage(u64),
    /// Only the leader is cut off from the API server, so another is elected.
    CutOffLeader(u64),
    /// To this many replicas, and later back to the fewest.
    Autoscale(usize, u32),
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
        let limits = Limits { idle_timeout, function_timeout, ..pooled(PoolLimits { once_only, retain_pods, ..pool }) };
        if self.has_replicas && self.rng.u8(..4) > 0 {
            let kind = FunctionKind::Replicated { min_scale: retain_pods };
            return Limits { kind, specialization_timeout: 2 * LONGEST_START, ..limits };
        }
        limits
    }

    pub fn random_settings(&mut self) -> FunctionSettings {
        let policies = Policies {
            waits_for_slots: self.rng.u8(..3) > 0,
            keep_alive: if self.rng.u8(..4) == 0 { KeepAliveMode::Learned } else { KeepAliveMode::Fixed },
            cold_start_cost: millis(self.pick([0, 200_000])),
        };
        FunctionSettings { environment: None, policies, provisioned: self.pick([0, 0, 0, 0, 0, 0, 1, 2]) }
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
        self.pod_limit = (self.rng.u8(..6) == 0).then(|| self.rng.usize(1..4));
        self.is_fault_free = faults == 0 && self.pod_limit.is_none();
        self.can_pool_be_empty = faults > 0;
        if faults > 0 && self.rng.u8(..3) == 0 {
            return self.plan_expired_term(faults);
        }
        for _ in 0..faults {
            let at = self.rng.u64(500..ACTIVE_MILLIS);
            let fault = self.random_fault();
            self.after(millis(at), Event::Fault(fault));
        }
    }

    /// Two executors could lend the same slot only if several faults overlap while every router wants it. Among random
    /// faults that is too rare, so this plan aims for it.
    pub fn plan_expired_term(&mut self, faults: u32) {
        let gap = self.pick([150, 500, 1500]);
        for at in (500..ACTIVE_MILLIS).step_by(gap) {
            let router = self.rng.usize(..self.routers.len());
            let work = millis(self.pick([30, 400, 1800]));
            self.after(millis(at), Event::Arrive { router, function: 0, work, cancel_after: None });
        }
        let expires_at = self.rng.u64(3000..8000);
        let first = self.pick([Fault::CutOffLeader(20_000), Fault::ApiOutage(4000), Fault::ApiOutage(12_000)]);
        self.after(millis(expires_at), Event::Fault(first));
        for _ in 0..faults {
            let router = self.rng.usize(..self.routers.len());
            let duration = self.pick([1500, 4000, 12_000]);
            let fault = self.pick([
                Fault::CutOffLeader(20_000),
                Fault::ApiOutage(duration),
                Fault::Partition(router, duration),
                Fault::Partition(router, duration),
                Fault::AddRouter,
                Fault::KillRouter(router),
                Fault::StopRouter(router),
                Fault::BreakConnection(router),
                Fault::RestartExecutor(100),
            ]);
            let at = expires_at + self.rng.u64(..10_000);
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
            Fault::KillRouterSilently(router),
            Fault::StaleRouterStatus(router),
            Fault::Partition(router, duration),
            Fault::ApiOutage(duration),
            Fault::CutOffLeader(duration),
            Fault::Autoscale(function, 3),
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
            Fault::KillRouterSilently(router) => {
                self.cut(router, true);
                self.replace_router(router, false);
                let lag = millis(self.pick([10, 1000, 3000]));
                self.after(lag, Event::RouterPodEnded(router));
            }
            Fault::AddRouter => {
                let router = self.routers.len();
                let new = self.new_router(router, 0);
                self.routers.push(new);
                self.routers[router].partitioned_until = self.now + millis(self.pick([0, 4000, 12_000]));
                for at in (500..5000).step_by(400) {
                    self.after(
                        millis(at),
                        Event::Arrive { router, function: 0, work: millis(1000), cancel_after: None },
                    );
                }
            }
            Fault::StaleRouterStatus(router) => self.after(Duration::ZERO, Event::RouterPodEnded(router)),
            Fault::Partition(router, duration) => {
                self.routers[router].partitioned_until = self.now + millis(duration);
                if self.routers[router].connection.map(|it| self.connections[it].executor) == self.leader() {
                    self.cut(router, false);
                }
            }
            Fault::ApiOutage(duration) => {
                self.api_down_until = self.api_down_until.max(self.now + millis(duration));
                self.expire_term(millis(duration));
            }
            Fault::CutOffLeader(duration) => {
                self.expire_term(millis(duration));
                let wait = millis(self.pick([1, 2000, 6000]));
                self.after(wait, Event::Elect);
            }
            Fault::Autoscale(function, replicas) => {
                self.autoscale(function, replicas);
                if replicas > 1 {
                    self.after(millis(4000), Event::Fault(Fault::Autoscale(function, 1)));
                }
            }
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
