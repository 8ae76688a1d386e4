//! Shows what the executor has learned about a function, and what the learned keep-alive saves.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    cli::output::table,
    contract::{KeepAliveCost, KeepAliveMode, PolicyInfo, WarmRange},
    executor::policy::rounded,
};

pub(super) fn json(info: &PolicyInfo) -> Value {
    let millis = |time: Duration| time.as_secs_f64() * 1000.0;
    let range = |range: &WarmRange| json!({"fromSeconds": range.from.as_secs(), "toSeconds": range.to.as_secs()});
    let cost = |cost: KeepAliveCost| json!({"coldStarts": cost.cold_starts, "idleSeconds": cost.idle_time.as_secs()});
    json!({
        "startPolicy": if info.waits_for_slots { "wait" } else { "eager" },
        "runMillis": info.run_time.map(millis),
        "startMillis": info.start_time.map(millis),
        "provisionedPods": info.provisioned_pods,
        "keepAlive": match info.keep_alive {
            KeepAliveMode::Fixed => "fixed",
            KeepAliveMode::Learned => "learned",
            KeepAliveMode::Specified => "specified",
        },
        "idleTimeoutSeconds": info.idle_timeout.as_secs(),
        "warmRanges": info.warm_ranges.iter().map(range).collect::<Value>(),
        "learnedCost": cost(info.learned_cost),
        "fixedCost": cost(info.fixed_cost),
    })
}

pub(super) fn details(info: &PolicyInfo) -> String {
    let time = |time: Option<Duration>| time.map_or_else(|| "an unknown time".to_owned(), rounded);
    let starts = if info.waits_for_slots { "when waiting would take longer" } else { "for every request that waits" };
    let starts = format!("{starts}; a request takes {}, and a start {}", time(info.run_time), time(info.start_time));
    let ranges = info.warm_ranges.iter().map(|range| format!("{} to {}", whole(range.from), whole(range.to)));
    let keep_alive = match info.keep_alive {
        KeepAliveMode::Learned if info.warm_ranges.is_empty() => "learned, from the first call on".to_owned(),
        KeepAliveMode::Learned => {
            format!("learned: ready from {} after a call", ranges.collect::<Vec<_>>().join(", and "))
        }
        KeepAliveMode::Fixed => whole(info.idle_timeout),
        KeepAliveMode::Specified => format!("{}, by its idletimeout", whole(info.idle_timeout)),
    };
    let rows = [
        Some(("new pods", starts)),
        (info.provisioned_pods > 0).then(|| ("provisioned pods", info.provisioned_pods.to_string())),
        Some(("keep-alive", keep_alive)),
        savings([info]).map(|text| ("savings", text)),
    ];
    table(["POLICY", "NOW"], rows.into_iter().flatten().map(|(name, text)| [name.to_owned(), text]))
}

/// One line for the functions whose keep-alive is learned, and one for those where it could be.
pub(super) fn summary<'a>(policies: impl Iterator<Item = &'a PolicyInfo> + Clone) -> String {
    let of_mode = |mode| savings(policies.clone().filter(move |info| info.keep_alive == mode));
    [KeepAliveMode::Learned, KeepAliveMode::Fixed]
        .into_iter()
        .filter_map(of_mode)
        .map(|text| format!("\n{text}\n"))
        .collect()
}

/// Compares the two ways of keeping pods, over functions of one mode. `None` while they do not differ in cold starts
/// and neither has kept a pod for a minute.
fn savings<'a>(policies: impl IntoIterator<Item = &'a PolicyInfo>) -> Option<String> {
    let mut learned = KeepAliveCost::default();
    let mut fixed = KeepAliveCost::default();
    let mut is_on = false;
    for info in policies {
        for (sum, cost) in [(&mut learned, info.learned_cost), (&mut fixed, info.fixed_cost)] {
            sum.cold_starts = sum.cold_starts.saturating_add(cost.cold_starts);
            sum.idle_time = sum.idle_time.saturating_add(cost.idle_time);
        }
        is_on = info.keep_alive == KeepAliveMode::Learned;
    }
    let has_news = learned.cold_starts != fixed.cold_starts || learned.idle_time.max(fixed.idle_time).as_secs() >= 60;
    let describe =
        |cost: KeepAliveCost| format!("{} cold starts and {} of idle pods", cost.cold_starts, whole(cost.idle_time));
    let verb = if is_on { "has cost" } else { "would have cost" };
    has_news.then(|| {
        format!("Learned keep-alive {verb} {}, against {} for the fixed time.", describe(learned), describe(fixed))
    })
}

fn whole(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs())).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_adds_up_what_the_policy_saves_and_what_it_would() {
        let cost =
            |cold_starts, minutes: u64| KeepAliveCost { cold_starts, idle_time: Duration::from_secs(minutes * 60) };
        let info = |keep_alive, learned_cost, fixed_cost| PolicyInfo {
            waits_for_slots: true,
            run_time: None,
            start_time: None,
            provisioned_pods: 0,
            keep_alive,
            idle_timeout: Duration::ZERO,
            warm_ranges: Vec::new(),
            learned_cost,
            fixed_cost,
        };
        let fixed = info(KeepAliveMode::Fixed, cost(1, 30), cost(6, 12));
        let unused = info(KeepAliveMode::Learned, cost(0, 0), cost(0, 0));
        let specified = info(KeepAliveMode::Specified, cost(9, 9), cost(99, 9));
        let expected = "\nLearned keep-alive would have cost 2 cold starts and 1h of idle pods, \
                        against 12 cold starts and 24m of idle pods for the fixed time.\n";
        assert_eq!(summary([&fixed, &unused, &specified, &fixed].into_iter()), expected);
    }
}
