//! Measures a process's tasks, file descriptors and heap, to detect leaks.

use std::{fs, time::Duration};

use tokio::time::sleep;

use crate::harness::{Service, eventually};

const BETWEEN_READINGS: Duration = Duration::from_millis(100);

/// Memory that the process has allocated, without the pages of its binary.
pub fn heap_kib(service: &Service) -> u64 {
    service.process.memory_kib("RssAnon")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResourceUsage {
    tasks: usize,
    descriptors: usize,
}

impl ResourceUsage {
    async fn read(service: &Service) -> Self {
        sleep(BETWEEN_READINGS).await;
        let descriptors = fs::read_dir(format!("/proc/{}/fd", service.process.pid().0)).unwrap().count();
        Self { descriptors, tasks: service.gauge("tapline_tasks").await }
    }

    pub async fn when_stable(service: &Service) -> Self {
        eventually("three equal readings", async || {
            let first = Self::read(service).await;
            (Self::read(service).await == first && Self::read(service).await == first).then_some(first)
        })
        .await
    }

    pub async fn until_restored(self, service: &Service) {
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
