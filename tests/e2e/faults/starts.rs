//! Something goes away while a pod is loading.

use rustix::process::{Signal, kill_process};

use super::{Scene, one_slot};
use crate::harness::{Function, Pid, Wire, eventually};

/// Waits for the function's load of this number, counted from 1.
async fn load(scene: &Scene, name: &str, number: usize) -> Pid {
    eventually("a load", async || scene.stage.probe.pods(name).get(number - 1).copied()).await
}

#[tokio::test]
async fn a_pod_whose_caller_or_router_left_is_reaped() {
    let [left, lost] = ["left", "lost"].map(|name| one_slot(name).with("idletimeout", 1).code("load_gate", "load"));
    let mut scene = Scene::start(&[&left, &lost]).await;
    let callers = [scene.near.get(&left.path()).start(), scene.near.get(&left.path()).start()];
    let request = format!("GET {} HTTP/1.1\r\nHost: test\r\n\r\n", lost.path());
    let _stranded = Wire::open(scene.far.router_address(), &request).await;
    load(&scene, "left", 1).await;
    load(&scene, "lost", 1).await;

    for caller in callers {
        caller.hang_up().await;
    }
    scene.far.process.kill().await;
    for name in ["left", "lost"] {
        scene.executor.until_function(name, "no waiter", |listed| listed.waiters == 0).await;
    }
    scene.stage.probe.open("load");
    for name in ["left", "lost"] {
        scene.settles_at(name, 0, 0).await;
        assert_eq!((scene.stage.probe.pods(name).len(), scene.stage.probe.calls(name).len()), (1, 0));
    }
}

#[tokio::test]
async fn pods_of_three_generations_go_with_their_function() {
    let function = Function::new("f");
    let scene = Scene::start(&[&function]).await;
    let probe = &scene.stage.probe;
    let path = function.path();
    let mut held = Vec::new();
    for (generation, next) in [(1, function.clone()), (2, function.clone().code("load_gate", "never"))] {
        held.push(scene.near.get(&format!("{path}?hold=end")).start());
        probe.arrival("f", generation as usize).await;
        scene.stage.specs.apply(&next.code("version", generation + 1));
        scene.executor.until_function("f", "its pods draining", |it| it.draining_pods == generation).await;
    }
    let waiter = scene.near.get(&path).start();
    let loading = load(&scene, "f", 3).await;

    scene.stage.specs.delete(&function);
    assert_eq!(waiter.reply().await.status, 404);
    loading.ended().await;
    probe.open("end");
    for request in held {
        request.reply().await.seen().pod.ended().await;
    }
    assert_eq!(probe.pods("f").len(), 3);
}

#[tokio::test]
async fn a_burst_stays_within_its_limits_when_a_loading_pod_dies() {
    let function = Function::new("f").with("concurrency", 3).with("requestsPerPod", 10).code("load_gate", "load");
    let scene = Scene::start(&[&function]).await;
    let probe = &scene.stage.probe;
    let target = format!("{}?hold=full", function.path());
    let burst: Vec<_> = [&scene.far, &scene.near].repeat(15).iter().map(|it| it.post(&target).start()).collect();
    scene.executor.until_function("f", "thirty waiters", |listed| listed.waiters == 30).await;

    let doomed = load(&scene, "f", 2).await;
    kill_process(rustix::process::Pid::from_raw(doomed.0).unwrap(), Signal::KILL).unwrap();
    scene.executor.until_function("f", "an error", |listed| listed.last_error.is_some()).await;
    probe.open("load");
    probe.arrival("f", 30).await;
    probe.open("full");
    for call in burst {
        call.reply().await.ok();
    }
    assert_eq!((probe.pods("f").len(), probe.most_at_once("f"), probe.calls("f").len()), (4, 10, 30));
}

#[tokio::test]
async fn a_cold_post_outlasts_a_change_of_image_and_runs_once() {
    let function = one_slot("f").code("load_gate", "load");
    let scene = Scene::start(&[&function]).await;
    let cold = scene.near.post(&format!("{}?status=503", function.path())).start();
    let old = load(&scene, "f", 1).await;

    let mut environment = function.environment_object();
    environment["spec"]["runtime"]["image"] = "ghcr.io/fission/probe-env:2".into();
    scene.stage.specs.write_objects("env-default-probe", &[environment]);
    let new = load(&scene, "f", 2).await;
    scene.stage.probe.open("load");
    let reply = cold.reply().await;
    assert_eq!((reply.status, &reply.json()["pod"]), (503, &new.0.into()));
    old.ended().await;
    assert_eq!(scene.stage.probe.calls("f").len(), 1);
}
