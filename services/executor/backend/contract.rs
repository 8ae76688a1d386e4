//! The tests that every back end must pass. Each runs [`check`] from its own tests.

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, join_all};
use tokio::time::{sleep, timeout};

use super::{Backend, RunningPod, StartError, StartedPod};
use crate::{
    catalog::{Code, Environment},
    contract::{Limits, PodName, Revision},
    testing,
};

pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);
const AT_ONCE: Duration = Duration::from_secs(1);
const NEVER_LOADS: &str = "import time\ntime.sleep(600)";

/// A back end that has inherited nothing, with an environment for Python.
pub struct Subject<'a> {
    pub backend: &'a dyn Backend,
    pub environment: Environment,
    /// How many pods have been given a function and still exist, counted directly and not from the back end's records.
    pub specialized: &'a (dyn Fn() -> BoxFuture<'a, usize> + Sync),
}

pub async fn check(mut subject: Subject<'_>) {
    for pool_size in [0, 1] {
        subject.change(|environment| environment.pool_size = pool_size);
        each_start_gets_a_pod_of_its_own_with_its_own_code(&subject).await;
    }
    code_that_does_not_load_is_named_and_leaves_no_pod(&subject).await;
    a_start_ends_within_its_time_limit_and_leaves_no_pod(&subject).await;
    a_dropped_start_leaves_no_pod(&subject).await;
    a_runtime_that_ends_is_reported(&subject).await;
    starting_and_terminating_pods_are_not_listed(&subject).await;
    a_specialized_pod_outlives_its_environment(&mut subject).await;
}

async fn each_start_gets_a_pod_of_its_own_with_its_own_code(subject: &Subject<'_>) {
    let words = ["one", "two", "three"];
    let pods = join_all(words.map(|word| subject.start(&answering(word), TEST_TIMEOUT))).await;
    for (word, pod) in words.into_iter().zip(pods) {
        let pod = pod.unwrap();
        assert_eq!(call(&pod).await.unwrap(), word);
        subject.retire(pod).await;
    }
    subject.until_specialized(0).await;
}

async fn code_that_does_not_load_is_named_and_leaves_no_pod(subject: &Subject<'_>) {
    let error = subject.start("raise ValueError('no such luck')", TEST_TIMEOUT).await.err().unwrap();
    assert!(matches!(&error, StartError::Load(cause) if cause.contains("no such luck")), "{error:?}");
    let error = subject.start("import os\nos._exit(3)", TEST_TIMEOUT).await.err().unwrap();
    assert!(matches!(&error, StartError::Load(_)), "{error:?}");
    subject.until_specialized(0).await;
}

async fn a_start_ends_within_its_time_limit_and_leaves_no_pod(subject: &Subject<'_>) {
    let error = timeout(TEST_TIMEOUT, subject.start(NEVER_LOADS, Duration::from_secs(2))).await.unwrap().err().unwrap();
    assert!(error.to_string().contains("within 2s"), "{error:?}");
    subject.until_specialized(0).await;
}

async fn a_dropped_start_leaves_no_pod(subject: &Subject<'_>) {
    tokio::select! {
        _ = subject.start(NEVER_LOADS, 2 * TEST_TIMEOUT) => panic!("the start ended"),
        () = subject.until_specialized(1) => {}
    }
    subject.until_specialized(0).await;
}

async fn a_runtime_that_ends_is_reported(subject: &Subject<'_>) {
    let pod = subject.start("import os\ndef main(): os._exit(3)", TEST_TIMEOUT).await.unwrap();
    assert!(call(&pod).await.is_err());
    let cause = timeout(TEST_TIMEOUT, pod.gone).await.unwrap();
    assert!(cause.contains("the runtime ended"), "{cause}");
    subject.until_specialized(0).await;
    subject.backend.retire(&pod.name, AT_ONCE);
    subject.backend.retire(&PodName::new("never-was").unwrap(), AT_ONCE);
}

async fn starting_and_terminating_pods_are_not_listed(subject: &Subject<'_>) {
    let counted = async || subject.backend.running_pods().await.pods;
    tokio::select! {
        _ = subject.start(NEVER_LOADS, 2 * TEST_TIMEOUT) => panic!("the start ended"),
        pods = async { subject.until_specialized(1).await; counted().await } => assert_eq!(pods, []),
    }
    subject.until_specialized(0).await;

    let pod = subject.start(&answering("here"), TEST_TIMEOUT).await.unwrap();
    let function_timeout = testing::limits(10, 1).function_timeout;
    let expected = RunningPod { name: pod.name.clone(), function: testing::key("hello"), function_timeout };
    assert_eq!(counted().await, [expected]);
    subject.backend.retire(&pod.name, AT_ONCE);
    assert_eq!(counted().await, []);
    subject.until_specialized(0).await;
}

async fn a_specialized_pod_outlives_its_environment(subject: &mut Subject<'_>) {
    let old = subject.start(&answering("old"), TEST_TIMEOUT).await.unwrap();
    let late = subject.start(&answering("late"), TEST_TIMEOUT);
    subject.change(|environment| environment.revision = Revision::new("next").unwrap());
    let new = subject.start(&answering("new"), TEST_TIMEOUT).await.unwrap();
    subject.backend.remove_environment(&subject.environment.key);
    for (word, pod) in [("late", late.await.unwrap()), ("old", old), ("new", new)] {
        assert_eq!(call(&pod).await.unwrap(), word);
        subject.retire(pod).await;
    }
    subject.until_specialized(0).await;
}

impl Subject<'_> {
    fn change(&mut self, change: impl FnOnce(&mut Environment)) {
        change(&mut self.environment);
        self.backend.set_environment(Arc::new(self.environment.clone()));
    }

    fn start(&self, python: &str, limit: Duration) -> BoxFuture<'static, Result<StartedPod, StartError>> {
        let config = testing::config("hello", 1, Limits { specialization_timeout: limit, ..testing::limits(10, 1) });
        self.backend.start(config, code(&self.environment, python), Default::default())
    }

    async fn retire(&self, pod: StartedPod) {
        self.backend.retire(&pod.name, AT_ONCE);
        timeout(TEST_TIMEOUT, pod.gone).await.unwrap();
    }

    async fn until_specialized(&self, count: usize) {
        until(&format!("{count} pods are specialized"), async || (self.specialized)().await == count).await;
    }
}

pub fn answering(word: &str) -> String {
    format!("def main(): return '{word}'")
}

pub fn code(environment: &Environment, python: &str) -> Code {
    crate::fetcher::testing::literal(environment.clone(), python.to_owned())
}

pub async fn call(pod: &StartedPod) -> std::io::Result<String> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let mut stream = tokio::net::TcpStream::connect(pod.endpoint.address).await?;
    let mut answer = String::new();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    stream.read_to_string(&mut answer).await?;
    Ok(answer.split_once("\r\n\r\n").ok_or(std::io::ErrorKind::UnexpectedEof)?.1.into())
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let met = async {
        while !condition().await {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(TEST_TIMEOUT, met).await.unwrap_or_else(|_| panic!("waited in vain until {what}"));
}
