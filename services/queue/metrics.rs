//! Exports the queue's metrics, which are read from its counts at each scrape.

use std::fmt;

use jiff::Timestamp;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use super::{Queue, backlogs::Totals};
use crate::{
    contract::{Key, QueueInfo, server::QueueApi},
    telemetry::metrics::{Families, FunctionLabels},
};

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("queue metrics")
    }
}

impl Collector for Queue {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let status = self.status();
        let Some(store) = status.store else { return Ok(()) };
        let mut page = Families(encoder);
        page.gauge("tapline_store_up", "Whether the store can be used.", store.error.is_none().into())?;
        page.gauge("tapline_store_bytes", "The size of the unfinished calls and dead letters.", store.bytes as usize)?;
        page.gauge("tapline_store_max_bytes", "The limit on that size.", store.max_bytes as usize)?;

        let queues = || status.queues.iter().map(|queue| (FunctionLabels(&queue.function), queue));
        let calls = queues().flat_map(|(labels, queue)| {
            [("waiting", queue.waiting), ("running", queue.running)]
                .map(|(state, count)| ((labels, [("state", state)]), count as f64))
        });
        page.gauges("tapline_async_calls", "Unfinished asynchronous calls, by state.", calls)?;
        let mut gauge = |name, help, value: fn(&QueueInfo) -> f64| {
            page.gauges(name, help, queues().map(|(labels, queue)| (labels, value(queue))))
        };
        gauge("tapline_async_dead_letters", "Dead letters that are kept.", |queue| queue.dead_letters as f64)?;
        gauge("tapline_async_oldest_seconds", "Age of the oldest unfinished call.", |queue| {
            queue.oldest.map_or(0.0, |oldest| oldest.duration_until(Timestamp::now()).as_secs_f64().max(0.0))
        })?;

        let totals: Vec<(Key, Totals)> =
            self.0.state.lock().backlogs.of.iter().map(|(function, it)| (function.clone(), it.totals)).collect();
        let totals = || totals.iter().map(|(function, totals)| (FunctionLabels(function), totals));
        let accepted = totals().map(|(labels, totals)| (labels, totals.accepted));
        page.counters("tapline_async_accepted", "Asynchronous calls that were stored.", accepted)?;
        let finished = totals().flat_map(|(labels, totals)| {
            [("succeeded", totals.succeeded), ("dead", totals.died)]
                .map(|(outcome, count)| ((labels, [("outcome", outcome)]), count))
        });
        page.counters("tapline_async_finished", "Asynchronous calls that have ended, by outcome.", finished)
    }
}
