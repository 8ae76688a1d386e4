//! Tests of the driver through real gRPC, mostly of how it survives panics.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{self, BoxFuture},
    stream::BoxStream,
};
use tokio::net::TcpListener;

use super::{
    Executor,
    backend::{Backend, RunningPods, StartError, StartHooks, StartedPod},
};
use crate::{
    catalog::{Change, Code, Environment, Function, NoCode},
    contract::{
        Acquire, Client, Error, FunctionConfig, Hello, Key, LeaseEvent, PodName, RouteUpdate, RouterId, ToRouter,
        server::{self, Call, ExecutorApi, SessionGuard, SlotGuard},
    },
    testing::{code, config, limits, meta},
};

/// Counts down, and panics while there was something left.
fn panic_if_armed(fuse: &AtomicU32) {
    assert!(fuse.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_err(), "an injected panic");
}

#[derive(Default)]
struct Pods {
    started: AtomicU32,
    panics: AtomicU32,
    /// How often the list of routers has been stored. The first write cannot drop the router `lost`.
    router_writes: tokio::sync::watch::Sender<u32>,
}

impl Backend for Pods {
    fn set_environment(&self, _: Arc<Environment>) {}
    fn remove_environment(&self, _: &Key) {}
    fn retire(&self, _: &PodName, _: Duration) {}

    fn start(
        &self,
        _: Arc<FunctionConfig>,
        _: Code,
        _: StartHooks,
    ) -> BoxFuture<'static, Result<StartedPod, StartError>> {
        panic_if_armed(&self.panics);
        let name = PodName::new(format!("pod-{}", self.started.fetch_add(1, SeqCst))).unwrap();
        future::ok(StartedPod {
            name,
            endpoint: SocketAddr::from(([127, 0, 0, 1], 1)).into(),
            gone: future::pending().boxed(),
        })
        .boxed()
    }

    fn catalog_lag(&self) -> Duration {
        Duration::from_secs(3600)
    }

    fn running_pods(&self) -> BoxFuture<'static, RunningPods> {
        future::pending().boxed()
    }

    fn store_routers(&self, mut routers: BTreeSet<RouterId>) -> BoxFuture<'static, anyhow::Result<BTreeSet<RouterId>>> {
        if *self.router_writes.borrow() == 0 {
            routers.insert(RouterId::new("lost").unwrap());
        }
        self.router_writes.send_modify(|count| *count += 1);
        future::ok(routers).boxed()
    }

    fn shutdown(&self) -> BoxFuture<'static, ()> {
        future::ready(()).boxed()
    }
}

/// Panics where Fission did: after the slot is taken, and before the caller hears of it.
struct Faulty {
    executor: Executor,
    panics: AtomicU32,
}

impl ExecutorApi for Arc<Faulty> {
    fn acquire(&self, acquire: Acquire, peer: Option<SocketAddr>) -> Result<Call<dyn SlotGuard, LeaseEvent>, Error> {
        let call = self.executor.acquire(acquire, peer)?;
        panic_if_armed(&self.panics);
        Ok(call)
    }

    fn hello(&self, hello: Hello) -> Result<Call<dyn SessionGuard, ToRouter>, Error> {
        self.executor.hello(hello)
    }

    fn watch_routes(&self) -> BoxStream<'static, RouteUpdate> {
        self.executor.watch_routes()
    }

    fn term(&self) -> crate::contract::TermStatus {
        self.executor.term()
    }
}

fn open_gate<Api: Clone + Send + Sync + 'static>(api: &Api) -> server::Gate<Api> {
    let api = api.clone();
    Arc::new(move || Ok(api.clone()))
}

async fn serve(concurrency: u32) -> (Client, Arc<Pods>, Arc<Faulty>) {
    let pods = Arc::new(Pods::default());
    let executor = Executor::new(pods.clone());
    let function = Function {
        config: config("f", 1, limits(concurrency, 1)),
        code: Ok(code()),
        scaling: None,
        pod_policy: Default::default(),
        versioning: None,
        async_settings: None,
    };
    executor.driver.apply(vec![Change::Function(Arc::new(function))]).await;
    let faulty = Arc::new(Faulty { executor: executor.clone(), panics: AtomicU32::new(0) });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = listener.local_addr().unwrap().to_string();
    tokio::spawn(server::serve(
        server::Listener::new(listener, None),
        open_gate(&faulty),
        open_gate(&executor),
        open_gate(&executor.queue),
    ));
    tokio::spawn(async move { executor.driver.run_timers().await });
    (Client::connect(&url).await.unwrap(), pods, faulty)
}

#[tokio::test]
async fn a_panic_between_taking_a_slot_and_granting_it_strands_nothing() {
    let (client, pods, faulty) = serve(500).await;
    client.lease(&meta("f", 1)).await.unwrap().release().await;

    faulty.panics.store(10, SeqCst);
    for _ in 0..10 {
        client.lease(&meta("f", 1)).await.unwrap_err();
        assert_eq!(client.leases().await.unwrap(), []);
    }
    assert_eq!(client.lease(&meta("f", 1)).await.unwrap().pod(), "pod-0");
    assert_eq!(pods.started.load(SeqCst), 1);
}

#[tokio::test]
async fn a_panic_in_the_back_end_fails_the_start_and_frees_its_place() {
    let (client, pods, _) = serve(1).await;
    pods.panics.store(1, SeqCst);
    assert!(matches!(client.lease(&meta("f", 1)).await, Err(Error::NoPod(cause)) if cause.contains("panicked")));
    let recovered = async { while client.lease(&meta("f", 1)).await.is_err() {} };
    tokio::time::timeout(Duration::from_secs(30), recovered).await.unwrap();
}

#[tokio::test]
async fn a_call_waits_for_an_environment_that_is_just_behind_its_function() {
    let (client, _, faulty) = serve(1).await;
    let set = async |generation, code| {
        let function = Function {
            config: config("f", generation, limits(1, 1)),
            code,
            scaling: None,
            pod_policy: Default::default(),
            versioning: None,
            async_settings: None,
        };
        faulty.executor.driver.apply(vec![Change::Function(Arc::new(function))]).await;
    };
    set(2, Err(NoCode::Broken("Environment default/python does not exist".into()))).await;
    let arrive = async {
        while client.functions().await.unwrap()[0].starting_pods == 0 {}
        set(3, Ok(code())).await;
    };
    let asked = meta("f", 2);
    assert_eq!(tokio::join!(client.lease(&asked), arrive).0.unwrap().pod(), "pod-0");
}

#[tokio::test]
async fn a_large_batch_of_changes_lets_other_work_run() {
    let executor = Executor::new(Arc::new(Pods::default()));
    let changes = vec![crate::testing::key("f"); 1000].into_iter().map(Change::FunctionRemoved).collect();
    assert!(executor.driver.apply(changes).now_or_never().is_none());
}

#[tokio::test]
async fn a_router_that_could_not_be_dropped_from_the_stored_list_is_dropped_later() {
    let pods = Arc::new(Pods::default());
    let executor = Executor::new(pods.clone());
    let mut writes = pods.router_writes.subscribe();
    let second_write = tokio::time::timeout(Duration::from_secs(120), writes.wait_for(|count| *count == 2));
    tokio::select! {
        never = executor.driver.store_routers([RouterId::new("lost").unwrap()].into()) => match never {},
        written = second_write => assert!(written.is_ok()),
    }
}

#[tokio::test]
async fn a_crash_is_remembered_until_the_next_revision() {
    let driver = Executor::new(Arc::new(Pods::default())).driver;
    let apply = async |generation| {
        let function = Function {
            config: config("f", generation, limits(1, 1)),
            code: Ok(code()),
            scaling: None,
            pod_policy: Default::default(),
            versioning: None,
            async_settings: None,
        };
        driver.apply(vec![Change::Function(Arc::new(function))]).await;
    };
    let key = meta("f", 1).key().clone();
    apply(1).await;
    driver.state.lock().functions.get_mut(&key).unwrap().last_crash = Some("OOMKilled".into());
    apply(1).await;
    assert_eq!(driver.state.lock().functions[&key].last_crash.as_deref(), Some("OOMKilled"));
    apply(2).await;
    assert_eq!(driver.state.lock().functions[&key].last_crash, None);
}
