//! A pod as the API server last showed it.

use std::net::SocketAddr;

use rustix::process::Signal;
use serde_json::Value;

use super::condition;
use crate::harness::Pid;

#[derive(Clone)]
pub struct Pod(pub Value);

impl Pod {
    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap()
    }

    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.0["metadata"]["namespace"].as_str().unwrap(), self.name())
    }

    pub fn address(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.0["status"]["podIP"].as_str().unwrap().parse().unwrap(), port)
    }

    pub fn is_terminating(&self) -> bool {
        self.0["metadata"]["deletionTimestamp"].is_string()
    }

    pub fn is_ready(&self) -> bool {
        !self.is_terminating() && condition(&self.0, "Ready")["status"] == "True"
    }

    /// Null until the node has reported on it.
    pub fn container(&self, name: &str) -> &Value {
        let mut statuses = self.0["status"]["containerStatuses"].as_array().into_iter().flatten();
        statuses.find(|status| status["name"] == name).unwrap_or(&Value::Null)
    }

    /// The process that stands in for the container.
    pub fn pid(&self, container: &str) -> Pid {
        let id = self.container(container)["containerID"].as_str().unwrap();
        Pid(id.strip_prefix("process://").unwrap().parse().unwrap())
    }

    pub fn signal(&self, container: &str, signal: Signal) {
        self.pid(container).signal(signal);
    }
}

/// Pods are equal if they have the same uid, whatever else has changed.
impl PartialEq for Pod {
    fn eq(&self, other: &Self) -> bool {
        self.0["metadata"]["uid"] == other.0["metadata"]["uid"]
    }
}

impl std::fmt::Debug for Pod {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
