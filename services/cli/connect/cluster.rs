//! Finds the leading executor and the admin's certificate in a cluster, and forwards a local port to that executor.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Pod, Secret},
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tracing::warn;

use crate::{
    contract::tls::{Connector, Files},
    executor::election::leader_of,
    kubernetes::{api, config_of, labels},
    net,
};

const GIVE_TLS: &str = "give --tls DIR with a certificate for tapline-admin";

pub(super) struct Installation {
    client: Client,
    api_server: String,
    namespace: String,
    instance: String,
    lease: String,
    /// Why a port was last not forwarded. It is kept so that it is logged only once.
    last_problem: Mutex<String>,
}

pub(super) async fn is_configured() -> bool {
    config_of(None).await.is_ok()
}

impl Installation {
    /// Goes by the Lease of its election. There must be exactly one that matches.
    pub async fn find(
        context: Option<String>,
        namespace: Option<&str>,
        instance: Option<&str>,
    ) -> anyhow::Result<Self> {
        let config = config_of(context).await?;
        let api_server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = Client::try_from(config).context("cannot use the kubeconfig")?;
        let leases: Api<Lease> =
            namespace.map_or_else(|| Api::all(client.clone()), |it| Api::namespaced(client.clone(), it));
        let selector =
            instance.map_or_else(|| labels::INSTANCE.to_owned(), |name| format!("{}={name}", labels::INSTANCE));
        let found = match api::call(leases.list(&ListParams::default().labels(&selector))).await {
            Err(error) if error.code() == Some(api::FORBIDDEN) && namespace.is_none() => {
                bail!("{error}; name Tapline's namespace with --own-namespace")
            }
            listed => listed.with_context(|| format!("cannot list the Leases at {api_server}"))?.items,
        };
        let installation = |lease: &Lease| Self {
            client: client.clone(),
            api_server: api_server.clone(),
            namespace: lease.namespace().unwrap_or_default(),
            instance: labels::label(&lease.metadata, labels::INSTANCE).unwrap_or_default().to_owned(),
            lease: lease.name_any(),
            last_problem: Mutex::default(),
        };
        // An installation that was removed leaves a Lease that nobody holds.
        let (led, others): (Vec<_>, Vec<_>) = found.iter().partition(|lease| leader_of(lease).is_some());
        match if led.is_empty() { &others[..] } else { &led[..] } {
            [only] => Ok(installation(only)),
            [] => bail!("no Tapline executor has a Lease at {api_server}"),
            several => {
                let flags = |it: Self| format!("--own-namespace {} --instance {}", it.namespace, it.instance);
                let choices = Vec::from_iter(several.iter().map(|lease| flags(installation(lease))));
                bail!("there are several installations at {api_server}; give {}", choices.join(", or "))
            }
        }
    }

    fn api<K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Its pod's name, and its gRPC port.
    async fn leader(&self) -> anyhow::Result<(String, u16)> {
        let what = format!("Lease {}/{}", self.namespace, self.lease);
        let lease =
            api::call(self.api::<Lease>().get(&self.lease)).await.with_context(|| format!("cannot read {what}"))?;
        let (pod, port) = leader_of(&lease).with_context(|| format!("no executor holds {what} now"))?;
        Ok((pod.to_owned(), port))
    }

    /// `None` if the executor serves no TLS. The key is kept only in memory.
    pub async fn admin_certificate(&self) -> anyhow::Result<Option<Connector>> {
        let (name, _) = self.leader().await?;
        let pod = api::call(self.api::<Pod>().get(&name)).await;
        let pod = pod.with_context(|| format!("cannot read the leader's pod, {}/{name}", self.namespace))?;
        let mut arguments = pod.spec.iter().flat_map(|spec| &spec.containers).flat_map(|it| it.args.iter().flatten());
        if !arguments.any(|argument| argument.starts_with("--tls")) {
            return Ok(None);
        }
        let release = labels::label(&pod.metadata, "app.kubernetes.io/instance");
        let name =
            format!("{}-admin-tls", release.with_context(|| format!("the chart did not make {name}; {GIVE_TLS}"))?);
        let what = format!("Secret {}/{name}", self.namespace);
        let secret = api::call(self.api::<Secret>().get(&name)).await;
        let mut data =
            secret.map_err(|error| anyhow!("cannot read {what}: {error}; {GIVE_TLS}"))?.data.unwrap_or_default();
        let mut file =
            |name: &str| data.remove(name).map(|bytes| bytes.0).with_context(|| format!("{what} has no {name}"));
        let files = Files { chain: file("tls.crt")?, key: file("tls.key")?, ca: Some(file("ca.crt")?) };
        Connector::from_files(&files).map(Some).with_context(|| format!("{what} is unusable"))
    }

    /// Returns an address on loopback. Each connection to it goes to whichever executor leads then.
    pub async fn forward_port(self) -> anyhow::Result<SocketAddr> {
        // This names a missing right at once. Later it would show only as a connection that closes.
        self.connect().await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?;
        let address = listener.local_addr()?;
        let installation = Arc::new(self);
        tokio::spawn(async move {
            loop {
                tokio::spawn(installation.clone().relay(net::accept(&listener).await.0));
            }
        });
        Ok(address)
    }

    async fn connect(&self) -> anyhow::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        let (pod, port) = self.leader().await?;
        let forwarder = api::call(self.api::<Pod>().portforward(&pod, &[port])).await;
        let what = || format!("cannot forward port {port} of pod {}/{pod}", self.namespace);
        forwarder.with_context(what)?.take_stream(port).with_context(what)
    }

    async fn relay(self: Arc<Self>, mut socket: TcpStream) {
        match self.connect().await {
            // A connection that breaks is reported by the call that used it.
            Ok(mut pod) => drop(copy_bidirectional(&mut socket, &mut pod).await),
            Err(error) => {
                let problem = format!("{error:#}");
                if std::mem::replace(&mut *self.last_problem.lock(), problem.clone()) != problem {
                    warn!("{problem}");
                }
            }
        }
    }
}

impl fmt::Display for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} in the cluster at {}", self.namespace, self.instance, self.api_server)
    }
}
