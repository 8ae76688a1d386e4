//! Asynchronous calls and timers.

mod calls;
mod dead_letters;
mod faults;
mod postgres;
mod timers;

use serde_json::Value;

pub use self::{
    postgres::Postgres,
    timers::{scheduled_second, time_trigger},
};
use crate::harness::{Call, Function, Reply, Service, eventually};

fn asynchronous(call: Call) -> Call {
    call.header("x-fission-invoke-mode", "Async")
}

/// Returns the path of the call's state.
#[track_caller]
fn location(reply: &Reply) -> String {
    assert_eq!(reply.status, 202, "{reply:?}");
    reply.header("location").unwrap().to_owned()
}

async fn enqueue(router: &Service, target: &str) -> String {
    location(&asynchronous(router.post(target)).body("job").await)
}

async fn until_state(router: &Service, location: &str, state: &str) -> Value {
    eventually(&format!("{location} to be {state}"), async || {
        let reply = router.get(location).await;
        (reply.status == 200).then(|| reply.json()).filter(|call| call["state"] == state)
    })
    .await
}

fn with_quick_retries(function: Function) -> Function {
    function.with("invocation.retry.backoffBase", "10ms")
}

async fn status(executor: &Service) -> Value {
    executor.ask_json(&["status"]).await.remove(0)
}
