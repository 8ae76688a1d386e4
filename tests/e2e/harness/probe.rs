//! The test's side of `probe_runtime.py`, a Fission runtime that records what it is asked to do.
//!
//! A test reads the recorded loads and requests from here. It can also make a request or a load wait at a named
//! *gate* (`?hold=NAME`, or `load_gate` in the function's code) until it calls `Probe::open`.

use std::{collections::BTreeSet, fs, path::Path};

use serde::Deserialize;
use tempfile::TempDir;

use super::{Pid, Reply, eventually, python, repository};

/// A request as a pod saw it.
#[derive(Clone, Debug, Deserialize)]
pub struct SeenRequest {
    pub pod: Pid,
    pub function: String,
    pub version: u32,
    /// Which of its pod's connections it came on, counted from 1.
    pub connection: u32,
    /// How many requests its pod was serving when it arrived, itself included.
    pub at_once: u32,
    pub method: String,
    pub target: String,
    headers: Vec<(String, String)>,
}

impl SeenRequest {
    /// Every value of a header, by its lower-case name.
    pub fn header(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter(|(each, _)| each == name).map(|(_, value)| value.as_str()).collect()
    }
}

impl Reply {
    /// Parses the reply of a probe function, which describes the request that it received.
    #[track_caller]
    pub fn seen(&self) -> SeenRequest {
        serde_json::from_str(&self.ok()).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event {
    Start { pod: Pid },
    Load { pod: Pid, function: String },
    Call(SeenRequest),
}

pub struct Probe {
    folder: TempDir,
}

impl Probe {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("journal"), "").unwrap();
        Self { folder }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A shell command that serves on `PORT`.
    pub fn command(&self) -> String {
        let script = repository().join("tests/e2e/harness/probe_runtime.py");
        let words = [python(), &script, self.folder.path()];
        let [python, script, folder] = words.map(|word| word.display().to_string().replace('\'', r"'\''"));
        format!("exec '{python}' -I -S -B '{script}' '{folder}'")
    }

    /// Opens a gate for good, so that the requests and loads that wait at it go on.
    pub fn open(&self, gate: &str) {
        fs::write(self.folder.path().join(format!("gate-{gate}")), "").unwrap();
    }

    /// Every process that was started, generic ones included.
    pub fn workers(&self) -> Vec<Pid> {
        self.journal(|event| if let Event::Start { pod } = event { Some(pod) } else { None })
    }

    /// The pod of each attempt to load the function, in order.
    pub fn pods(&self, name: &str) -> Vec<Pid> {
        self.journal(|event| match event {
            Event::Load { pod, function } if function == name => Some(pod),
            _ => None,
        })
    }

    /// Every request that reached the function, in order.
    pub fn calls(&self, name: &str) -> Vec<SeenRequest> {
        self.journal(|event| match event {
            Event::Call(seen) if seen.function == name => Some(seen),
            _ => None,
        })
    }

    pub fn most_at_once(&self, name: &str) -> u32 {
        self.calls(name).iter().map(|seen| seen.at_once).max().unwrap_or(0)
    }

    /// How many connections carried the function's requests.
    pub fn connections(&self, name: &str) -> usize {
        self.calls(name).iter().map(|seen| (seen.pod, seen.connection)).collect::<BTreeSet<_>>().len()
    }

    /// Waits until the function has had this many requests in all, and returns the last of them.
    pub async fn until_request(&self, name: &str, count: usize) -> SeenRequest {
        eventually(&format!("request {count} to reach {name}"), async || self.calls(name).into_iter().nth(count - 1))
            .await
    }

    fn journal<T>(&self, pick: impl Fn(Event) -> Option<T>) -> Vec<T> {
        let journal = fs::read_to_string(self.folder.path().join("journal")).unwrap();
        let whole_lines = journal.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).expect(line)).filter_map(pick).collect()
    }
}
