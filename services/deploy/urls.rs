//! Says where the deployed functions can be called.

use k8s_openapi::api::core::v1::Service;
use kube::{Api, ResourceExt, api::ListParams};

use super::{fields::text, kind::Kind, plan::Plan, routes::Route};
use crate::kubernetes::api;

const ROUTER_LABELS: &str = "app.kubernetes.io/name=tapline,app.kubernetes.io/component=router";
const FORWARDED_PORT: u16 = 8888;

/// How the user reaches the router.
struct Router {
    /// With no slash at its end. It is empty if it is not known.
    url: String,
    /// A line about what to do first.
    advice: String,
}

impl Plan<'_> {
    /// A line for each trigger, and for each function that has none.
    pub async fn urls(&self) -> String {
        let router = self.find_router().await;
        let mut rows = Vec::new();
        let mut routed = Vec::new();
        for step in self.steps_of(Kind::HttpTrigger) {
            let route = Route::of(&step.manifest.object);
            let reference = &step.manifest.spec()["functionref"];
            let weighted = reference["functionweights"].as_object().into_iter().flatten().map(|(name, _)| &**name);
            let names = weighted.chain([text(&reference["name"])]).filter(|name| !name.is_empty());
            let functions: Vec<_> = names.map(|name| format!("{}/{name}", step.manifest.id.namespace)).collect();
            let host = if route.host.is_empty() { String::new() } else { format!(" (Host: {})", route.host) };
            let url = format!("{}/{}{host}", router.url, route.path.trim_start_matches('/'));
            rows.push((Vec::from_iter(route.methods).join(","), url, functions.join(", ")));
            routed.extend(functions);
        }
        for id in self.steps.keys().filter(|id| id.kind == Kind::Function) {
            let function = format!("{}/{}", id.namespace, id.name);
            if !routed.contains(&function) {
                rows.push(("ANY".to_owned(), format!("{}/fission-function/{function}", router.url), function));
            }
        }
        let method_width = rows.iter().map(|row| row.0.len()).max().unwrap_or_default();
        let url_width = rows.iter().map(|row| row.1.len()).max().unwrap_or_default();
        let lines = rows.iter().map(|(methods, url, functions)| {
            format!("  {methods:method_width$}  {url:url_width$}  {functions}").replace(char::is_control, " ") + "\n"
        });
        if rows.is_empty() { String::new() } else { lines.collect::<String>() + &router.advice }
    }

    async fn find_router(&self) -> Router {
        if let Some(url) = &self.settings.router_url {
            return Router { url: url.trim_end_matches('/').to_owned(), advice: String::new() };
        }
        let services = Api::<Service>::all(self.cluster.client.clone());
        // Many developers may not list Services outside their namespace, which is no reason to fail.
        let listed = api::call(services.list(&ListParams::default().labels(ROUTER_LABELS))).await;
        let found = match listed.map(|list| list.items).as_deref() {
            Ok([only]) => Router::behind(only),
            _ => None,
        };
        let advice = "Pass --router-url to see these with the router's address.\n".to_owned();
        found.unwrap_or(Router { url: String::new(), advice })
    }
}

impl Router {
    fn behind(service: &Service) -> Option<Self> {
        let port = service.spec.as_ref()?.ports.as_ref()?.first()?;
        let scheme = if port.name.as_deref() == Some("https") { "https" } else { "http" };
        let port = port.port;
        if let Some(host) = external_host(service) {
            let is_usual = [("http", 80), ("https", 443)].contains(&(scheme, port));
            let port = if is_usual { String::new() } else { format!(":{port}") };
            return Some(Self { url: format!("{scheme}://{host}{port}"), advice: String::new() });
        }
        let namespace = service.namespace()?;
        let name = service.name_any();
        let command = format!("kubectl -n {namespace} port-forward service/{name} {FORWARDED_PORT}:{port}");
        Some(Self {
            url: format!("{scheme}://127.0.0.1:{FORWARDED_PORT}"),
            advice: format!("The router has no outside address. To reach it from here: {command}\n"),
        })
    }
}

fn external_host(service: &Service) -> Option<String> {
    let ingress = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?;
    let ip = ingress.ip.as_ref().map(|ip| if ip.contains(':') { format!("[{ip}]") } else { ip.clone() });
    ingress.hostname.clone().or(ip)
}
