//! The reconciler's work for replicated functions follows what has changed, and ends when nothing does.

use tokio::time::Instant;

use super::*;
use crate::{
    catalog::{Replicas, Scaling},
    executor::backend::kubernetes::state::{Lists, Observed, ReplicaWrites, Watched, WatchedKind, Written},
};

fn replicated(name: &str, max: u32) -> Arc<Function> {
    let workload = Replicas {
        namespace: Namespace::new("default").unwrap(),
        content: Revision::new("1").unwrap(),
        labels: Default::default(),
        annotations: Default::default(),
        resources: Default::default(),
        metrics: Vec::new(),
        behavior: None,
        image: None,
    };
    Arc::new(Function {
        pod_policy: Default::default(),
        versioning: None,
        async_settings: None,
        config: testing::config(name, 1, testing::limits(1, 1)),
        code: Ok(contract::code(&environment("python", 0), "")),
        scaling: Some(Arc::new(Scaling { min: 0, max, workload: Some(workload) })),
    })
}

#[tokio::test]
async fn a_pass_looks_only_at_the_function_that_has_changed() {
    let unanswered = |_| std::future::pending::<Result<http::Response<kube::client::Body>, tower::BoxError>>();
    let client = kube::Client::new(tower::service_fn(unanswered), "default");
    let ctx = Arc::new(Context::new(client, config(), &[7; 32]).unwrap());
    let namespace = Namespace::new("default").unwrap();
    let pass = || {
        ctx.update(&namespace, |state| {
            let visited: Vec<_> = state.unsettled.iter().cloned().collect();
            replicas::reconcile(&ctx, &namespace, state, &Lists::default());
            visited
        })
    };
    for number in 0..100 {
        drop(replicas::replicate(&ctx, replicated(&format!("f{number}"), 1)));
    }
    assert_eq!([pass().len(), pass().len()], [100, 0]);

    let name = ctx.config.installation.replicas_name(&testing::key("f7"));
    drop(replicas::replicate(&ctx, replicated("f7", 2)));
    assert_eq!(pass(), [&*name]);
    ctx.update(&namespace, |state| state.observe(name.clone(), Observed::Service("edited".into())));
    assert_eq!(pass(), [&*name]);
    ctx.update(&namespace, |state| state.forget(WatchedKind::Deployment, &name));
    assert_eq!([pass().len(), pass().len()], [1, 0]);
}

#[tokio::test]
async fn a_service_and_an_autoscaler_are_written_again_only_if_they_differ_or_cannot_be_watched() {
    let [service, autoscaler, edited] = ["service", "autoscaler", "edited"].map(String::from);
    let mut writes = ReplicaWrites::default();
    let now = Instant::now();
    writes.finish(Ok(Written { deployment: None, fingerprints: Some([service.clone(), autoscaler.clone()]) }));
    let due_at = |fingerprints| writes.due_at(Watched { deployment: None, fingerprints }, now);
    assert_eq!(due_at(Some([Some(&service), Some(&autoscaler)])), None);
    let soon = due_at(Some([Some(&edited), Some(&autoscaler)])).unwrap();
    assert_eq!(due_at(Some([Some(&service), None])), Some(soon));
    assert_eq!(due_at(None).unwrap() - soon, Duration::from_secs(298));
}
