//! What a process would pile up if it leaked.

use std::{fs, time::Duration};

use tokio::time::sleep;

use crate::harness::{Call, Service, eventually};

const BETWEEN_READINGS: Duration = Duration::from_millis(100);

pub async fn gauge(service: &Service, name: &str) -> usize {
    let page = Call::new(service.metrics_address(), "GET", "/metrics").await.ok();
    page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).expect(name)
}

/// Memory that the process has allocated, without the pages of its binary.
pub fn heap_kib(service: &Service) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", service.process.pid().0)).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vitals {
    tasks: usize,
    descriptors: usize,
}

impl Vitals {
    async fn read(service: &Service) -> Self {
        sleep(BETWEEN_READINGS).await;
        let descriptors = fs::read_dir(format!("/proc/{}/fd", service.process.pid().0)).unwrap().count();
        Self { descriptors, tasks: gauge(service, "tapline_tasks").await }
    }

    pub async fn at_rest(service: &Service) -> Self {
        eventually("three equal readings", async || {
            let first = Self::read(service).await;
            (Self::read(service).await == first && Self::read(service).await == first).then_some(first)
        })
        .await
    }

    pub async fn come_back(self, service: &Service) {
        let mut last = self;
        eventually(&format!("a return to {self:?}"), async || {
            let now = Self::read(service).await;
            if std::mem::replace(&mut last, now) != now {
                println!("{now:?}, from {self:?}");
            }
            (now.tasks <= self.tasks && now.descriptors <= self.descriptors).then_some(())
        })
        .await;
    }
}
