//! Uploads archives to Fission's storagesvc.

use std::{env, time::Duration};

use anyhow::{Context, bail, ensure};
use http::{Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::{Api, Client, Config, client::Body};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::time::timeout;

use super::PackageSettings;
use crate::{
    kubernetes::api::{self, FORBIDDEN},
    signature::{CanonicalRequest, SIGNATURE, Signer, TIMESTAMP},
};

/// Both the Service's name and the channel on which calls to it are signed.
const STORAGESVC: &str = "storagesvc";
const SECRET_VARIABLE: &str = "FISSION_INTERNAL_AUTH_SECRET";
const SECRET_NAME_VARIABLE: &str = "FISSION_INTERNAL_AUTH_SECRET_NAME";
const DEFAULT_SECRET_NAME: &str = "fission-internal-auth";
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_ANSWER_BYTES: usize = 64 << 10;
/// What Go escapes in a query.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) struct Storage {
    client: Client,
    /// The path of the API server's proxy to the Service. It is empty if `client` talks to storagesvc itself.
    prefix: String,
    namespace: String,
    signer: Option<Signer>,
}

#[derive(Deserialize)]
struct Uploaded {
    id: String,
}

impl Storage {
    pub async fn find(cluster: &Client, settings: &PackageSettings) -> anyhow::Result<Self> {
        let namespace = settings.fission_namespace.clone();
        let (client, prefix) = match &settings.storage_url {
            Some(url) => {
                (Client::try_from(Config::new(url.clone())).context("--storage-url is unusable")?, String::new())
            }
            None => {
                let service =
                    api::call(Api::<Service>::namespaced(cluster.clone(), &namespace).get_opt(STORAGESVC)).await;
                service?.with_context(|| {
                    format!("there is no Service {namespace}/{STORAGESVC} (see --fission-namespace)")
                })?;
                (cluster.clone(), format!("/api/v1/namespaces/{namespace}/services/{STORAGESVC}:80/proxy"))
            }
        };
        let signer = master_secret(cluster, &namespace).await?.map(|secret| Signer::new(&secret, STORAGESVC));
        Ok(Self { client, prefix, namespace, signer })
    }

    /// Returns the URL from which pods download the archive.
    pub async fn upload(&self, archive: &[u8]) -> anyhow::Result<String> {
        let boundary = format!("{:032x}", fastrand::u128(..));
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"uploadfile\"; filename=\"archive\"\r\n\
             Content-Type: application/octet-stream\r\n\r\n"
        );
        let body = [head.as_bytes(), archive, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        let request = Request::builder()
            .header(CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"))
            .header("x-file-size", archive.len());
        let answer = self.call(request, Method::POST, "/v1/archive", body).await?;
        let Uploaded { id } = serde_json::from_slice(answer.body()).context("storagesvc's answer has no id")?;

        let target = format!("/v1/archive?id={}", utf8_percent_encode(&id, ESCAPED));
        let answer = self.call(Request::builder(), Method::HEAD, &target, Vec::new()).await?;
        let header = |name| answer.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        Ok(if header("x-fission-storagetype") == "s3" {
            format!("https://{}.s3.amazonaws.com/{id}", header("x-fission-bucket"))
        } else {
            format!("http://{STORAGESVC}.{}{target}", self.namespace)
        })
    }

    async fn call(
        &self,
        mut request: http::request::Builder,
        method: Method,
        target: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<Response<bytes::Bytes>> {
        if let Some(signer) = &self.signer {
            let now = jiff::Timestamp::now().as_second().unsigned_abs();
            let signature = signer.sign(&CanonicalRequest::new(method.as_str(), target, &body, now));
            request = request.header(TIMESTAMP, now).header(SIGNATURE, signature);
        }
        let request = request.method(method).uri(format!("{}{target}", self.prefix)).body(Body::from(body))?;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
            anyhow::Ok(Response::from_parts(head, body.to_bytes()))
        };
        let answer = timeout(CALL_TIMEOUT, exchange).await.context("storagesvc did not answer in ten minutes")?;
        let answer = answer.context("cannot reach storagesvc")?;
        let status = answer.status();
        if status == StatusCode::UNAUTHORIZED {
            bail!("storagesvc refused the signature ({status}); set {SECRET_VARIABLE} to Fission's secret");
        }
        let advice = if self.prefix.is_empty() { "" } else { "; forward a port to it, and pass --storage-url" };
        let text = String::from_utf8_lossy(answer.body());
        ensure!(status.is_success(), "the call to storagesvc got {status}: {:?}{advice}", text.trim());
        Ok(answer)
    }
}

/// Returns `None` where there is none, as before Fission v1.23, and where the user may not read it.
async fn master_secret(cluster: &Client, namespace: &str) -> anyhow::Result<Option<Vec<u8>>> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    if let Some(secret) = variable(SECRET_VARIABLE) {
        return Ok(Some(secret.into_bytes()));
    }
    let name = variable(SECRET_NAME_VARIABLE).unwrap_or_else(|| DEFAULT_SECRET_NAME.to_owned());
    match api::call(Api::<Secret>::namespaced(cluster.clone(), namespace).get_opt(&name)).await {
        Err(error) if error.code() == Some(FORBIDDEN) => Ok(None),
        answer => {
            let secret = answer.with_context(|| format!("cannot read the Secret {namespace}/{name}"))?;
            Ok(secret.and_then(|secret| secret.data?.remove("secret")).map(|value| value.0))
        }
    }
}
