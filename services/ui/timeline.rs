//! Puts each pod's life together from the history, the pods that exist now, and the times at which they were busy.

use std::{cmp::Reverse, time::SystemTime};

use serde_json::{Value, json};

use super::json::date;
use crate::{
    contract::{Event, EventKind, PodInfo, PodState, RecentTraffic},
    text::describe,
};

const MAX_PODS: usize = 20;

pub(super) struct Timeline<'a> {
    pub from: SystemTime,
    pub now: SystemTime,
    pub traffic: &'a RecentTraffic,
}

#[derive(Debug, PartialEq)]
struct Life {
    /// `None` for a start that has not ended, or has failed.
    name: Option<String>,
    state: &'static str,
    began: SystemTime,
    ready: SystemTime,
    /// `None` while it exists.
    ended: Option<SystemTime>,
    reasons: Vec<String>,
}

impl Life {
    fn of(event: &Event, state: &'static str) -> Self {
        let began = event.time.checked_sub(event.took.unwrap_or_default()).unwrap_or(event.time);
        Self { name: event.pod.clone(), state, began, ready: event.time, ended: None, reasons: Vec::new() }
    }
}

impl Timeline<'_> {
    pub fn json(&self, pods: &[PodInfo], events: &[Event], minutes: usize) -> Value {
        let mut lives = self.lives(pods, events);
        lives.retain(|life| life.ended.is_none_or(|ended| ended >= self.from));
        lives.sort_by_key(|life| (life.ended.is_some(), Reverse(life.began)));
        let omitted = lives.split_off(lives.len().min(MAX_PODS)).len();
        lives.sort_by_key(|life| life.began);
        let pod = |life: &Life| json!({"name": life.name, "state": life.state, "reasons": life.reasons, "spans": self.spans(life)});
        json!({
            "from": date(self.from),
            "to": date(self.now),
            "minutes": minutes,
            "pods": lives.iter().map(pod).collect::<Value>(),
            "morePods": omitted,
        })
    }

    fn lives(&self, pods: &[PodInfo], events: &[Event]) -> Vec<Life> {
        let mut lives = Vec::<Life>::new();
        for event in events {
            let verb = match event.kind {
                EventKind::Started => "Started",
                EventKind::Adopted => "Adopted",
                EventKind::Retired => "Gone",
                EventKind::StartFailed => "Failed",
                _ => continue,
            };
            let is_same = |life: &Life| life.name.is_some() && life.name == event.pod && life.ended.is_none();
            let life = match lives.iter().rposition(is_same) {
                Some(index) => &mut lives[index],
                None => lives
                    .push_mut(Life::of(event, if event.kind == EventKind::StartFailed { "failed" } else { "gone" })),
            };
            life.reasons.push(format!("{verb}: {}", describe(event)));
            life.ended = matches!(event.kind, EventKind::Retired | EventKind::StartFailed).then_some(event.time);
        }
        for pod in pods {
            let is_same = |life: &Life| life.name.is_some() && life.name == pod.pod && life.ended.is_none();
            let life = match lives.iter().rposition(is_same) {
                Some(index) => &mut lives[index],
                None => lives.push_mut(Life {
                    name: pod.pod.clone(),
                    state: "",
                    began: pod.since,
                    ready: if pod.state == PodState::Starting { self.now } else { pod.since },
                    ended: None,
                    reasons: vec![format!("Started: {}", pod.reason.text)],
                }),
            };
            life.state = match pod.state {
                PodState::Starting => "starting",
                PodState::Draining => "draining",
                _ if pod.busy_leases > 0 => "busy",
                _ => "idle",
            };
            life.reasons.extend(pod.drain_reason.as_ref().map(|reason| format!("Leaving: {}", reason.text)));
        }
        let is_lost = |life: &&mut Life| life.state == "gone" && life.ended.is_none();
        for life in lives.iter_mut().filter(is_lost) {
            life.ended = Some(self.traffic.leader_since.max(life.ready));
            life.reasons
                .extend((life.ready < self.traffic.leader_since).then(|| "Gone before this executor began".to_owned()));
        }
        lives
    }

    /// A later span is drawn over an earlier one.
    fn spans(&self, life: &Life) -> Value {
        let end = life.ended.unwrap_or(self.now);
        let recorded = self.traffic.busy_since.max(life.ready).min(end);
        let whole = [
            (if life.state == "failed" { "failed" } else { "starting" }, life.began, life.ready),
            ("serving", life.ready, recorded),
            ("idle", recorded, end),
        ];
        let busy = self.traffic.busy.iter().filter(|time| Some(time.pod.as_str()) == life.name.as_deref());
        let spans = whole.into_iter().filter(|(state, from, to)| from < to || *state == "failed");
        let spans = spans.chain(busy.map(|time| ("busy", time.from, time.to))).filter(|(_, _, to)| *to >= self.from);
        spans.map(|(state, from, to)| json!({"state": state, "from": date(from), "to": date(to)})).collect()
    }
}
