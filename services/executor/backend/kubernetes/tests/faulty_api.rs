//! Sits between a back end and the API server, to record its calls and to make some fail.

use std::sync::Arc;

use http::{Request, Response};
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::json;

#[derive(Clone, Copy)]
pub(super) enum Fault {
    /// Answers with this status, and the API server sees nothing.
    Refuse(u16),
    LoseReply,
    /// The API server acts, but no reply ever comes.
    Hang,
}

#[derive(Clone, Default)]
pub(super) struct FaultyApi(Arc<Mutex<Calls>>);

#[derive(Default)]
struct Calls {
    /// Such as `PATCH /api/v1/namespaces/default/pods/a`.
    calls: Vec<String>,
    faults: Vec<(String, Fault, usize)>,
}

impl FaultyApi {
    /// Makes the next so many calls that begin with `prefix` fail, after any faults set before.
    pub fn inject(&self, prefix: &str, fault: Fault, times: usize) {
        self.0.lock().faults.push((prefix.into(), fault, times));
    }

    pub fn clear(&self) {
        self.0.lock().faults.clear();
    }

    pub fn count(&self, prefix: &str) -> usize {
        self.0.lock().calls.iter().filter(|call| call.starts_with(prefix)).count()
    }

    fn record(&self, call: String) -> Option<Fault> {
        let mut recorded = self.0.lock();
        recorded.calls.push(call.clone());
        let (_, fault, times) = recorded.faults.iter_mut().find(|(prefix, _, n)| *n > 0 && call.starts_with(prefix))?;
        *times -= 1;
        Some(*fault)
    }

    pub fn around(&self, client: kube::Client) -> kube::Client {
        let api = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let client = client.clone();
            let fault = api.record(format!("{} {}", request.method(), request.uri().path()));
            async move {
                if let Some(Fault::Refuse(code)) = fault {
                    let status = json!({"kind": "Status", "status": "Failure", "code": code, "message": "injected"});
                    return Ok(Response::builder().status(code).body(Body::from(status.to_string().into_bytes()))?);
                }
                let response = client.send(request).await?;
                match fault {
                    Some(Fault::LoseReply) => Err(tower::BoxError::from("the reply was lost")),
                    Some(Fault::Hang) => std::future::pending().await,
                    _ => Ok(response),
                }
            }
        });
        kube::Client::new(service, "default")
    }
}
