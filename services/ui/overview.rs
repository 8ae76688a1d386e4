//! The overview of all functions. It is searched, sorted and paged here, so the browser gets one screen of it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::health::{Health, Related, Summary};
use crate::contract::{Client, Error, Filter, FunctionInfo, Key, Namespace, PodTime, QueueStatus, WaiterInfo};

const ROWS_PER_PAGE: usize = 50;
const MAX_NEEDING_ATTENTION: usize = 8;
const MAX_NAMESPACES: usize = 20;
/// Viewers share a listing for this long, or for as long as it took if that is longer.
const MIN_AGE: Duration = Duration::from_millis(500);

/// The last listing of all functions, with the time until which it is used.
#[derive(Default)]
pub(super) struct Listings(Mutex<Option<(Instant, Arc<Overview>)>>);

pub(super) struct Overview {
    /// In order of health, and then of rate.
    functions: Vec<Summary>,
    /// The most expensive first.
    costs: Vec<(Namespace, PodTime)>,
    notes: Vec<String>,
}

impl Listings {
    pub async fn get(&self, client: &Client) -> Result<Arc<Overview>, Error> {
        let mut last = self.0.lock().await;
        let began = Instant::now();
        if let Some((_, overview)) = last.as_ref().filter(|(until, _)| began < *until) {
            return Ok(overview.clone());
        }
        let overview = Arc::new(Overview::fetch(client).await?);
        *last = Some((Instant::now() + began.elapsed().max(MIN_AGE), overview.clone()));
        Ok(overview)
    }
}

pub(super) fn related<'a>(waiters: &'a [WaiterInfo], queue: &'a QueueStatus) -> HashMap<Key, Related<'a>> {
    let mut related = HashMap::<Key, Related>::new();
    waiters.iter().for_each(|it| related.entry(it.function.key().clone()).or_default().waiters.push(it));
    queue.queues.iter().for_each(|it| related.entry(it.function.clone()).or_default().queue = Some(it));
    for timer in &queue.timers {
        timer
            .functions
            .iter()
            .for_each(|function| related.entry(function.unqualified()).or_default().timers.push(timer));
    }
    related
}

pub(super) fn notes(queue: &QueueStatus) -> Vec<String> {
    let note = queue
        .store
        .as_ref()
        .and_then(|store| Some(format!("{} cannot be used: {}", store.kind, store.error.as_ref()?)));
    Vec::from_iter(note)
}

impl Overview {
    async fn fetch(client: &Client) -> Result<Self, Error> {
        let all = Filter { versions: true, ..Filter::default() };
        let (functions, waiters, queue, mut costs) =
            tokio::try_join!(client.functions_in(&all), client.waiters(&all), client.queue_status(), client.costs())?;
        let mut related = related(&waiters, &queue);
        let summary = |info: &FunctionInfo| {
            let summary = Summary::of(info, &related.remove(info.meta.key()).unwrap_or_default());
            let is_unused_version =
                info.meta.version().is_some() && summary.health == Health::Idle && summary.pods == 0;
            (!is_unused_version).then_some(summary)
        };
        let mut functions = Vec::from_iter(functions.iter().filter_map(summary));
        functions.sort_by(|one, other| one.health.cmp(&other.health).then(other.rate.total_cmp(&one.rate)));
        costs.sort_by_key(|(_, time)| std::cmp::Reverse(time.busy + time.idle));
        Ok(Self { functions, costs, notes: notes(&queue) })
    }

    pub fn page(&self, search: &str, sort: &str, page: usize) -> Value {
        let search = search.trim().to_lowercase();
        let matches = |it: &&Summary| {
            search.is_empty() || format!("{}/{}", it.namespace, it.name).to_lowercase().contains(&search)
        };
        let mut rows = Vec::from_iter(self.functions.iter().filter(matches));
        let number = |row: &Summary| match sort {
            "rate" => Some(row.rate),
            "errors" => row.error_share,
            "p50" => row.p50,
            "p99" => row.p99,
            "pods" => Some(row.pods.into()),
            "waiting" => Some(row.waiting.into()),
            _ => None,
        };
        if sort == "name" {
            rows.sort_by_key(|row| (&row.namespace, &row.name));
        } else {
            rows.sort_by(|one, other| number(other).unwrap_or(-1.0).total_cmp(&number(one).unwrap_or(-1.0)));
        }
        let pages = rows.len().div_ceil(ROWS_PER_PAGE).max(1);
        let page = page.clamp(1, pages);

        let needing_attention = &self.functions[..self.functions.partition_point(|it| it.health <= Health::Warning)];
        let sum = |value: fn(&Summary) -> f64| self.functions.iter().map(value).fold(0.0, |sum, value| sum + value);
        let rate = sum(|it| it.rate);
        let cost = |(name, time): &(Namespace, PodTime)| json!({"name": name.as_str(), "busySeconds": time.busy.as_secs_f64(), "idleSeconds": time.idle.as_secs_f64()});
        json!({
            "totals": {
                "functions": self.functions.len(),
                "rate": rate,
                "errorShare": (rate > 0.0).then(|| sum(|it| it.rate * it.error_share.unwrap_or_default()) / rate),
                "pods": sum(|it| it.pods.into()),
                "waiting": sum(|it| it.waiting.into()),
                "needAttention": needing_attention.len(),
            },
            "attention": needing_attention[..needing_attention.len().min(MAX_NEEDING_ATTENTION)],
            "notes": self.notes,
            "rows": rows.chunks(ROWS_PER_PAGE).nth(page - 1).unwrap_or_default(),
            "page": page,
            "pages": pages,
            "matches": rows.len(),
            "namespaces": self.costs.iter().take(MAX_NAMESPACES).map(cost).collect::<Value>(),
        })
    }
}
