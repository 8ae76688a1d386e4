//! Converts the messages of `traffic.proto` to and from their protobuf types.

use std::time::Duration;

use super::{
    decode_key, decode_trace, duration, encode_key, encode_trace, from_micros, micros, millis, pb, status::abridged,
    time,
};
use crate::contract::{
    BusyTime, FunctionTraffic, InvalidField, LatencyHistogram, Namespace, Percentiles, Phases, PodName, PodTime,
    RecentTraffic, RequestCounts, RequestInfo, TrafficPoint, TrafficSummary, Wait,
};

const MAX_REPORTED_REQUESTS: usize = 1000;
const MAX_TEXT_BYTES: usize = 256;

pub fn encode_report(report: FunctionTraffic) -> pb::FunctionTraffic {
    let FunctionTraffic { function, counts, ended, running, busy } = report;
    let Phases { total, queue, cold_start, run } = counts.times.map(|histogram| {
        let (micros, counts) = histogram.entries().unzip();
        Some(pb::Histogram { micros, counts })
    });
    pb::FunctionTraffic {
        function: encode_key(&function),
        requests: Some(counts.requests),
        errors: Some(counts.errors),
        peak_concurrency: Some(counts.peak_concurrency),
        total,
        queue,
        cold_start,
        run,
        ended: ended.into_iter().map(encode_request).collect(),
        running: running.into_iter().map(encode_request).collect(),
        busy: busy.into_iter().map(encode_busy).collect(),
    }
}

pub fn decode_report(report: pb::FunctionTraffic) -> Result<FunctionTraffic, InvalidField> {
    let requests =
        |all: Vec<_>| all.into_iter().take(MAX_REPORTED_REQUESTS).map(decode_request).collect::<Result<_, _>>();
    let times = Phases { total: &report.total, queue: &report.queue, cold_start: &report.cold_start, run: &report.run };
    Ok(FunctionTraffic {
        counts: RequestCounts {
            requests: report.requests(),
            errors: report.errors(),
            peak_concurrency: report.peak_concurrency(),
            times: times.map(|histogram| histogram.as_ref().map(decode_histogram).unwrap_or_default()),
        },
        function: decode_key(report.function)?,
        ended: requests(report.ended)?,
        running: requests(report.running)?,
        busy: report.busy.into_iter().map(decode_busy).collect::<Result<_, _>>()?,
    })
}

fn decode_histogram(pb::Histogram { micros, counts }: &pb::Histogram) -> LatencyHistogram {
    let mut histogram = LatencyHistogram::default();
    micros.iter().zip(counts).for_each(|(micros, count)| histogram.insert(*micros, *count));
    histogram
}

fn encode_request(request: RequestInfo) -> pb::RequestInfo {
    let unless_zero = |time: Duration| Some(micros(time)).filter(|micros| *micros > 0);
    pb::RequestInfo {
        id: request.id,
        start: request.start.into(),
        method: Some(request.method),
        route: request.route.as_deref().map(str::to_owned),
        status: request.status.map(u32::from),
        error: request.error.as_deref().map(abridged),
        pod: request.pod.map(|pod| pod.to_string()),
        has_pod_alone: request.has_pod_alone.then_some(true),
        queue_position: Some(request.wait.queue_position).filter(|position| *position > 0),
        total_micros: Some(micros(request.total)),
        wait_micros: unless_zero(request.wait.time),
        cold_start_micros: unless_zero(request.wait.cold_start),
        cold_start_offset_micros: unless_zero(request.wait.cold_start_offset),
        trace_id: encode_trace(request.trace_id),
        trace_exported: request.is_trace_exported.then_some(true),
    }
}

/// The executor keeps many of these, so each text is cut short.
fn decode_request(request: pb::RequestInfo) -> Result<RequestInfo, InvalidField> {
    let cut = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
    Ok(RequestInfo {
        id: cut(&request.id),
        start: time("start", Some(request.start))?,
        method: cut(request.method()),
        route: request.route.as_deref().map(|route| cut(route).into()),
        status: request.status.and_then(|status| status.try_into().ok()),
        error: request.error.as_deref().map(|error| abridged(error).into()),
        pod: request.pod.as_deref().map(PodName::new).transpose()?,
        has_pod_alone: request.has_pod_alone(),
        total: from_micros(request.total_micros()),
        wait: Wait {
            queue_position: request.queue_position(),
            time: from_micros(request.wait_micros()),
            cold_start: from_micros(request.cold_start_micros()),
            cold_start_offset: from_micros(request.cold_start_offset_micros()),
        },
        trace_id: decode_trace(request.trace_id.as_deref()),
        is_trace_exported: request.trace_exported(),
    })
}

fn encode_busy(BusyTime { pod, from, to, busy }: BusyTime) -> pb::BusyTime {
    pb::BusyTime { pod: pod.to_string(), from: from.into(), to: to.into(), busy_micros: Some(micros(busy)) }
}

fn decode_busy(busy: pb::BusyTime) -> Result<BusyTime, InvalidField> {
    Ok(BusyTime {
        pod: PodName::new(&busy.pod)?,
        from: time("from", Some(busy.from))?,
        to: time("to", Some(busy.to))?,
        busy: from_micros(busy.busy_micros()),
    })
}

fn encode_percentiles(Percentiles { p50, p99 }: &Percentiles) -> Option<pb::Percentiles> {
    Some(pb::Percentiles { p50_micros: Some(micros(*p50)), p99_micros: Some(micros(*p99)) })
}

fn decode_percentiles(percentiles: &Option<pb::Percentiles>) -> Percentiles {
    let percentiles = percentiles.unwrap_or_default();
    Percentiles { p50: from_micros(percentiles.p50_micros()), p99: from_micros(percentiles.p99_micros()) }
}

fn encode_pod_time(PodTime { busy, idle }: PodTime) -> pb::PodTime {
    // Thousands of pods reach the limit on other durations within days.
    let micros = |time: Duration| Some(time.as_micros().try_into().unwrap_or(u64::MAX));
    pb::PodTime { busy_micros: micros(busy), idle_micros: micros(idle) }
}

fn decode_pod_time(time: pb::PodTime) -> PodTime {
    PodTime { busy: Duration::from_micros(time.busy_micros()), idle: Duration::from_micros(time.idle_micros()) }
}

pub fn encode_summary(summary: TrafficSummary) -> pb::TrafficSummary {
    let Phases { total, queue, cold_start, run } = summary.times.map(encode_percentiles);
    pb::TrafficSummary {
        window_millis: Some(millis(summary.window)),
        requests: Some(summary.requests),
        errors: Some(summary.errors),
        total,
        queue,
        cold_start,
        run,
        last_error: summary.last_error.as_deref().map(abridged),
        peak_concurrency: Some(summary.peak_concurrency),
        new_pods: Some(summary.new_pods),
        pod_time: Some(encode_pod_time(summary.pod_time)),
    }
}

pub fn decode_summary(summary: &pb::TrafficSummary) -> TrafficSummary {
    let pb::TrafficSummary { total, queue, cold_start, run, .. } = *summary;
    TrafficSummary {
        window: duration(summary.window_millis()),
        requests: summary.requests(),
        errors: summary.errors(),
        times: Phases { total, queue, cold_start, run }.map(decode_percentiles),
        last_error: summary.last_error.as_deref().map(Into::into),
        peak_concurrency: summary.peak_concurrency(),
        new_pods: summary.new_pods(),
        pod_time: decode_pod_time(summary.pod_time.unwrap_or_default()),
    }
}

pub fn encode_recent(traffic: RecentTraffic) -> pb::GetTrafficResponse {
    let point = |point: TrafficPoint| pb::TrafficPoint {
        time: point.time.into(),
        requests: Some(point.requests),
        errors: Some(point.errors),
        total: encode_percentiles(&point.total),
    };
    pb::GetTrafficResponse {
        points: traffic.points.into_iter().map(point).collect(),
        requests: traffic.requests.into_iter().map(encode_request).collect(),
        busy: traffic.busy.into_iter().map(encode_busy).collect(),
        busy_since: traffic.busy_since.into(),
        leader_since: traffic.leader_since.into(),
        trace_url: traffic.trace_url,
    }
}

pub fn decode_recent(traffic: pb::GetTrafficResponse) -> Result<RecentTraffic, InvalidField> {
    let point = |point: pb::TrafficPoint| {
        let total = decode_percentiles(&point.total);
        Ok(TrafficPoint {
            time: time("time", Some(point.time))?,
            requests: point.requests(),
            errors: point.errors(),
            total,
        })
    };
    Ok(RecentTraffic {
        points: traffic.points.into_iter().map(point).collect::<Result<_, InvalidField>>()?,
        requests: traffic.requests.into_iter().map(decode_request).collect::<Result<_, _>>()?,
        busy: traffic.busy.into_iter().map(decode_busy).collect::<Result<_, _>>()?,
        busy_since: time("busy_since", Some(traffic.busy_since))?,
        leader_since: time("leader_since", Some(traffic.leader_since))?,
        trace_url: traffic.trace_url,
    })
}

pub fn encode_cost((namespace, time): (Namespace, PodTime)) -> pb::NamespaceCost {
    pb::NamespaceCost { namespace: namespace.to_string(), pod_time: encode_pod_time(time) }
}

pub fn decode_cost(cost: pb::NamespaceCost) -> Result<(Namespace, PodTime), InvalidField> {
    Ok((Namespace::new(cost.namespace)?, decode_pod_time(cost.pod_time)))
}
