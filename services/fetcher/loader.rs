//! The executor's client for a pod's fetcher. It asks the fetcher to specialize the pod, and says when it has drained.

use std::{
    io,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{anyhow, ensure};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};
use reqwest::{Response, Url};
use ring::rand::{SecureRandom, SystemRandom};
use tracing::{field, info_span};

use super::{
    identity::{self, KeyPair, SEED_BYTES},
    protocol::{
        self, DRAINED_PATH, FETCH_MICROS, FUNCTION_FAILED, SIGNATURE_HEADERS, SPECIALIZE_PATH, SpecializeError,
        UNREADABLE_REQUEST,
    },
    runtime::leading_text,
};
use crate::{
    catalog::{Archive, Code},
    contract::{FetcherEndpoint, FunctionMeta, Namespace},
    net,
    signature::{CanonicalRequest, Signer},
    telemetry::traces,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
/// Retries after 50 and 250 ms. That is safe because a fetcher gives a repeated request the first one's answer.
const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_factor(5.0).with_max_times(2);

/// Loads functions into pods. A fetcher obeys only the loader whose public key is in its `--loader-key` flag.
pub(crate) struct Loader {
    keys: KeyPair,
    /// Signs downloads from Fission's storagesvc.
    signer: Option<Signer>,
    storage_namespace: Namespace,
    insecure_registries: Vec<String>,
}

impl Loader {
    /// Generates a private key for [`Loader::new`].
    pub fn new_key() -> anyhow::Result<Vec<u8>> {
        let mut key = vec![0; SEED_BYTES];
        SystemRandom::new().fill(&mut key).map_err(|_| anyhow!("the system gives no random numbers"))?;
        Ok(key)
    }

    /// `storage_secret` is Fission's master secret, which never leaves this process.
    pub fn new(key: &[u8], storage_secret: Option<Vec<u8>>) -> anyhow::Result<Self> {
        Ok(Self {
            keys: KeyPair::from_seed(key)?,
            signer: storage_secret.filter(|secret| !secret.is_empty()).map(|secret| Signer::new(&secret, "storagesvc")),
            storage_namespace: Namespace::new("fission")?,
            insecure_registries: Vec::new(),
        })
    }

    /// Sets the namespace in which storagesvc runs. The default is `fission`.
    pub fn with_storage_in(self, storage_namespace: Namespace) -> Self {
        Self { storage_namespace, ..self }
    }

    /// Sets the registries that fetchers reach by plain HTTP.
    pub fn with_insecure_registries(self, insecure_registries: Vec<String>) -> Self {
        Self { insecure_registries, ..self }
    }

    /// The value for `tapline fetcher --loader-key`.
    pub fn public_key(&self) -> String {
        hex::encode(self.keys.public.0)
    }

    /// Has the fetcher specialize its pod. The caller sets the timeout. Dropping the future does not stop the fetcher.
    pub async fn load(
        &self,
        fetcher: &FetcherEndpoint,
        function: &FunctionMeta,
        code: &Code,
    ) -> Result<(), SpecializeError> {
        let mut code = code.clone();
        if let Archive::Oci(package) = &mut code.archive {
            let package = Arc::make_mut(package);
            package.access.allow_insecure(&package.image, &self.insecure_registries);
        }
        let request = protocol::encode(&fetcher.pod_uid, function, &code)
            .map_err(|error| SpecializeError::Function(format!("{error:#}")))?;
        let send = || self.send(fetcher, request.clone(), &code.archive);
        let problem = match send.retry(RETRIES).await {
            Ok((StatusCode::OK, _)) => return Ok(()),
            Ok((FUNCTION_FAILED, reason)) => return Err(SpecializeError::Function(reason)),
            Ok((status, reason)) => explain_refusal(status, &reason, &code),
            Err(error) => format!("{error:#}"),
        };
        Err(SpecializeError::Pod(format!("the fetcher at {}: {problem}", fetcher.address)))
    }

    /// Tells the fetcher that its pod has drained, so that the runtime's preStop hook returns.
    pub async fn report_drained(&self, fetcher: &FetcherEndpoint) -> anyhow::Result<()> {
        let status = self.post(fetcher, DRAINED_PATH, HeaderMap::new(), Bytes::new()).await?.status();
        ensure!(status == StatusCode::OK, "it answered {status}");
        Ok(())
    }

    /// Sends a specialize request once, and returns the status and the text of the answer.
    pub(super) async fn send(
        &self,
        fetcher: &FetcherEndpoint,
        request: Bytes,
        archive: &Archive,
    ) -> anyhow::Result<(StatusCode, String)> {
        let began = SystemTime::now();
        let span = info_span!("load", otel.name = field::Empty);
        let outcome = traces::FailUnlessEnded::new(&span, "it was given up");
        let mut headers = HeaderMap::new();
        if let Some(signer) = &self.signer
            && let Archive::Url { url, .. } = archive
        {
            headers = signed_headers(signer, url, &self.storage_namespace, SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
        }
        let response = self.post(fetcher, SPECIALIZE_PATH, headers, request).await?;
        let status = response.status();
        // The sidecar exports no spans, so the span of its fetch is made here from the time that it reports.
        match response.headers().get(FETCH_MICROS).and_then(|micros| micros.to_str().ok()?.parse().ok()) {
            Some(micros) => {
                let fetched = began + Duration::from_micros(micros).min(began.elapsed().unwrap_or_default());
                traces::set_times(&info_span!("fetch"), began, Some(fetched));
                traces::set_times(&span, fetched, None);
            }
            None if status == FUNCTION_FAILED => {
                span.record("otel.name", "fetch");
            }
            None => {}
        }
        let text = leading_text(response).await;
        outcome.end((status != StatusCode::OK).then_some(&text));
        Ok((status, text))
    }

    /// Each call builds its own client, because each pod has its own key.
    async fn post(
        &self,
        fetcher: &FetcherEndpoint,
        path: &str,
        headers: HeaderMap,
        body: Bytes,
    ) -> anyhow::Result<Response> {
        let tls = identity::client_config(&self.keys, &fetcher.pod_uid)?;
        let client = net::client().tls_backend_preconfigured(tls).connect_timeout(HANDSHAKE_TIMEOUT).build()?;
        let request = client.post(format!("https://{}{path}", fetcher.address)).headers(headers).body(body);
        request.send().await.map_err(explain)
    }
}

fn explain_refusal(status: StatusCode, reason: &str, code: &Code) -> String {
    let is_oci = matches!(code.archive, Archive::Oci(_));
    let has_mount_path = code.secrets.iter().chain(&code.config_maps).any(|mount| mount.path.is_some());
    let feature = has_mount_path.then_some("for a mountPath").or(is_oci.then_some("to pull an OCI package"));
    match feature.filter(|_| reason.contains(UNREADABLE_REQUEST)) {
        Some(feature) => {
            format!("it is too old {feature}; give --fetcher-image (pods.fetcher.image) the executor's version")
        }
        None => format!("{reason} ({status})"),
    }
}

/// Says at which step a call failed, followed by the root cause.
fn explain(error: reqwest::Error) -> anyhow::Error {
    let is_connect = error.is_connect();
    let is_timeout = error.is_timeout();
    let error = anyhow::Error::from(error);
    let cause = error.root_cause();
    // reqwest counts the TLS handshake as connecting. Only a failure of TCP itself has an OS error as its root cause.
    let is_os_error = cause.downcast_ref::<io::Error>().is_some_and(|cause| cause.raw_os_error().is_some());
    let step = match (is_connect, is_timeout, is_os_error) {
        (false, _, _) => "the request to it failed",
        (true, true, _) => "it does not answer",
        (true, false, true) => "cannot connect",
        (true, false, false) => "it did not prove to be this pod's",
    };
    anyhow!("{step}: {cause}")
}

/// Signs a download from storagesvc, as Fission demands from v1.23 on.
///
/// Returns no headers unless the URL names an archive of the storagesvc in `namespace`. A signature does not cover the
/// host, so any other server, such as a tenant's own Service called storagesvc, could replay it to the real one.
fn signed_headers(signer: &Signer, url: &str, namespace: &Namespace, unix_seconds: u64) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if let Some(url) = Url::parse(url).ok().filter(|url| is_archive_in(url, namespace)) {
        let target = url.query().map_or_else(|| url.path().to_owned(), |query| format!("{}?{query}", url.path()));
        let values = [unix_seconds.to_string(), signer.sign(&CanonicalRequest::new("GET", &target, b"", unix_seconds))];
        for (name, value) in SIGNATURE_HEADERS.into_iter().zip(values) {
            headers.insert(name, HeaderValue::try_from(value).expect("digits are printable"));
        }
    }
    headers
}

fn is_archive_in(url: &Url, namespace: &Namespace) -> bool {
    let domain = url.host_str().and_then(|host| host.strip_prefix("storagesvc.")?.strip_prefix(namespace.as_str()));
    url.path() == "/v1/archive" && matches!(domain, Some("" | ".svc" | ".svc.cluster.local"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        catalog::Mount,
        fetcher::testing::{data_set, environment, literal},
    };

    const MASTER: &[u8] = b"0123456789abcdef0123456789abcdef";

    #[test]
    fn a_fetcher_that_does_not_know_oci_packages_or_mount_paths_is_named_as_too_old() {
        let image = crate::oci::Reference::with_tag("r.example".into(), "a".into(), "1".into());
        let package =
            crate::catalog::OciPackage { image, sub_path: "".into(), pull_secrets: vec![], access: Default::default() };
        let plain = literal(environment("python"), "");
        let pulled = Code { archive: Archive::Oci(Arc::new(package)), ..plain.clone() };
        let mounted = Code { secrets: vec![Mount { path: Some("app".into()), ..data_set("db", "a", "b") }], ..plain };
        // Fetchers that are already running answer with these very words.
        let refusal = "the specialize request is not one that this version reads";
        for (code, feature) in [(pulled, "too old to pull"), (mounted, "too old for a mountPath")] {
            assert!(explain_refusal(StatusCode::CONFLICT, refusal, &code).contains(feature));
            assert_eq!(explain_refusal(StatusCode::CONFLICT, "busy", &code), "busy (409 Conflict)");
        }
    }

    #[test]
    fn only_an_archive_of_the_real_storagesvc_is_signed_for() {
        let signer = Signer::new(MASTER, "storagesvc");
        let namespace = Namespace::new("fission").unwrap();
        let expected = signer.sign(&CanonicalRequest::new("GET", "/v1/archive?id=%2Fa", b"", 61));
        for (start, is_signed) in [
            ("storagesvc.fission/v1/archive", true),
            ("storagesvc.fission.svc:80/v1/archive", true),
            ("storagesvc.fission.svc.cluster.local/v1/archive", true),
            ("storagesvc.fission/v1/archives", false),
            ("storagesvc/v1/archive", false),
            ("storagesvc.tenant/v1/archive", false),
            ("storagesvc.fission-tenant/v1/archive", false),
            ("storagesvc.fission.svc.example.com/v1/archive", false),
            ("storagesvc.fission@example.com/v1/archive", false),
        ] {
            let headers = signed_headers(&signer, &format!("http://{start}?id=%2Fa"), &namespace, 61);
            let values: Vec<_> = headers.values().collect();
            assert_eq!(values, if is_signed { vec!["61", &expected] } else { vec![] }, "{start}");
        }
    }
}
