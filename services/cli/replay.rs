//! `tapline replay`: runs a trace in the format of the Azure Functions data set through the ledger, for the benchmark
//! of the keep-alive policies. It prints the totals as JSON.

use std::{
    fs,
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::Args;
use serde_json::json;

use super::{flags::duration, policies::Policies, process};
use crate::{
    contract::{
        FunctionConfig, FunctionKind, FunctionMeta, Generation, KeepAliveMode, Limits, Name, Namespace, PoolLimits,
        ResourceVersion, Revision, Uid,
    },
    executor::{
        ledger::FunctionSettings,
        policy,
        replay::{self, Outcome},
    },
};

const MINUTE: Duration = Duration::from_secs(60);
const USUAL_RUN_TIME: Duration = Duration::from_millis(100);
const MAX_CALLS_PER_FUNCTION: u64 = 100_000_000;

#[derive(Args)]
pub(super) struct Replay {
    /// A CSV file with a row for each function, and its calls in columns named 1, 2, ... or minute_1, minute_2, ...
    calls: PathBuf,
    /// A CSV file with the same rows, and each function's run time in milliseconds in the column Average
    run_times: Option<PathBuf>,
    #[command(flatten)]
    policies: Policies,
    /// The fixed time
    #[arg(long, env = "TAPLINE_IDLE_TIMEOUT", default_value = "2m", value_parser = duration)]
    idle_timeout: Duration,
    /// How long each pod takes to start
    #[arg(long, env = "TAPLINE_START_TIME", default_value = "1s", value_parser = duration)]
    start_time: Duration,
    /// The most pods of each function
    #[arg(long, env = "TAPLINE_CONCURRENCY", default_value = "500")]
    concurrency: NonZeroU32,
    /// Place each minute's calls at random, with this seed, and not evenly
    #[arg(long, env = "TAPLINE_SEED")]
    seed: Option<u64>,
}

impl Replay {
    pub fn execute(self) -> anyhow::Result<()> {
        let functions = read_columns(&self.calls, |name| name.trim_start_matches("minute_").parse::<u32>().is_ok())?;
        let run_times =
            self.run_times.as_deref().map(|path| read_columns(path, |name| name == "Average")).transpose()?;
        ensure!(
            run_times.as_ref().is_none_or(|rows| rows.len() == functions.len()),
            "the two files differ in their number of rows"
        );
        let mut random = self.seed.map(fastrand::Rng::with_seed);
        let mut total = Outcome::default();
        for (row, minutes) in functions.iter().enumerate() {
            let is_within_limit = minutes.iter().map(|calls| u64::from(*calls)).sum::<u64>() <= MAX_CALLS_PER_FUNCTION;
            ensure!(
                is_within_limit,
                "{}: function {} has over {MAX_CALLS_PER_FUNCTION} calls",
                self.calls.display(),
                row + 1
            );
            let millis = run_times.as_ref().and_then(|rows| rows.get(row)?.first());
            let replay = replay::Replay {
                config: self.config()?,
                settings: self.settings(),
                calls: &arrivals(minutes, random.as_mut()),
                run_time: millis.map_or(USUAL_RUN_TIME, |millis| Duration::from_millis((*millis).into())),
                start_time: self.start_time,
                length: MINUTE * u32::try_from(minutes.len())?,
            };
            let outcome = replay.run()?;
            total.cold_starts += outcome.cold_starts;
            total.starts += outcome.starts;
            total.idle_time += outcome.idle_time;
        }
        let report =
            json!({"coldStarts": total.cold_starts, "starts": total.starts, "idleSeconds": total.idle_time.as_secs()});
        process::print(format!("{report}\n")).map(drop)
    }

    fn settings(&self) -> FunctionSettings {
        let policy::PolicyDefaults { waits_for_slots, learns_keep_alive, cold_start_cost, .. } = self.policies.get();
        let keep_alive = if learns_keep_alive { KeepAliveMode::Learned } else { KeepAliveMode::Fixed };
        FunctionSettings {
            policies: policy::Policies { waits_for_slots, keep_alive, cold_start_cost },
            ..Default::default()
        }
    }

    fn config(&self) -> anyhow::Result<Arc<FunctionConfig>> {
        let pool = PoolLimits {
            concurrency: self.concurrency,
            requests_per_pod: NonZeroU32::MIN,
            once_only: false,
            retain_pods: 0,
        };
        let limits = Limits {
            kind: FunctionKind::Pooled(pool),
            idle_timeout: self.idle_timeout,
            function_timeout: MINUTE,
            specialization_timeout: MINUTE,
            streaming: None,
        };
        let name = "replayed";
        let meta = FunctionMeta::new(
            Namespace::new(name)?,
            Name::new(name)?,
            Uid::new(name)?,
            ResourceVersion::new(name)?,
            Generation::new(1)?,
        );
        Ok(Arc::new(FunctionConfig { meta, revision: Revision::new(name)?, limits, sticky: None }))
    }
}

/// Reads the chosen columns of each row, as whole numbers. The data set quotes no field.
fn read_columns(path: &Path, is_chosen: impl Fn(&str) -> bool) -> anyhow::Result<Vec<Vec<u32>>> {
    let file = path.display();
    let bytes = fs::read(path).with_context(|| format!("cannot read {file}"))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let header: Vec<_> = lines.next().map_or("", |(line, _)| line).split(',').map(str::trim).collect();
    ensure!(
        header.iter().any(|name| is_chosen(name)),
        "{file}: its first line names none of the columns that --help describes"
    );
    let row = |(line, number): (&str, usize)| {
        ensure!(
            line.split(',').count() == header.len(),
            "{file}: line {number} has another number of columns than the first"
        );
        let cells = header.iter().zip(line.split(',')).filter(|(name, _)| is_chosen(name));
        let whole = |cell: &str| cell.trim().parse::<f64>().ok().filter(|it| *it >= 0.0).map(|it| it.round() as u32);
        cells
            .map(|(name, cell)| {
                whole(cell).with_context(|| format!("{file}: line {number} has no count or time in column {name}"))
            })
            .collect()
    };
    lines.map(row).collect()
}

/// The trace says only how many calls each minute had.
fn arrivals(minutes: &[u32], mut random: Option<&mut fastrand::Rng>) -> Vec<Duration> {
    let mut arrivals = Vec::new();
    for (calls, minute) in minutes.iter().zip(0..) {
        for call in 0..*calls {
            let share = random.as_mut().map_or((f64::from(call) + 0.5) / f64::from(*calls), |random| random.f64());
            arrivals.push(MINUTE * minute + MINUTE.mul_f64(share));
        }
    }
    arrivals.sort_unstable();
    arrivals
}
