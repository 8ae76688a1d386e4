//! Mutual TLS on the gRPC port. One CA signs every certificate, and a DNS name in each gives its holder's role.
//!
//! `public` is the ordinary TLS of the router's public port, which reads its files in the same way.

mod folder;
mod public;

use std::{fmt, io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use rustls::{
    ClientConfig, ContentType, InvalidMessage, ServerConfig,
    client::verify_server_name,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, DnsName, ServerName},
    server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier},
    version::TLS13,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use self::folder::{Credentials, Folder};
pub(crate) use self::{folder::Files, public::PublicAcceptor};

const ALPN: &[u8] = b"h2";
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const CHECK_TIMEOUT: Duration = Duration::from_millis(500);
const NO_ROLE: &str = "has none of the DNS names tapline-router, tapline-admin and tapline-executor";

/// The TLS primitives that all of Tapline uses.
#[allow(deprecated, reason = "ring builds with only a C compiler, at the price of post-quantum key exchange")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Whom a certificate was issued to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Router,
    Executor,
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Router => "tapline-router",
            Self::Executor => "tapline-executor",
            Self::Admin => "tapline-admin",
        }
    }

    fn server_name(self) -> ServerName<'static> {
        DnsName::try_from(self.name()).expect("a constant DNS name").into()
    }

    fn is_named_in(self, certificate: &CertificateDer<'_>) -> bool {
        ParsedCertificate::try_from(certificate)
            .is_ok_and(|parsed| verify_server_name(&parsed, &self.server_name()).is_ok())
    }

    /// A certificate with several of the names gets the least privileged of their roles.
    fn of(chain: &[CertificateDer<'_>]) -> Option<Self> {
        let own = chain.first()?;
        [Self::Router, Self::Executor, Self::Admin].into_iter().find(|role| role.is_named_in(own))
    }
}

/// The executor's side of the handshake.
#[derive(Clone)]
pub(crate) struct Acceptor(Arc<Folder<ServerConfig>>);

impl Acceptor {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        Folder::open(folder, server_config).map(Self)
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<(server::TlsStream<TcpStream>, Role)> {
        let stream = TlsAcceptor::from(self.0.current().await?).accept(socket).await?;
        let role = stream.get_ref().1.peer_certificates().and_then(Role::of);
        Ok((stream, role.ok_or_else(|| io::Error::other(format!("its certificate {NO_ROLE}")))?))
    }
}

fn server_config(Credentials { chain, key, roots }: Credentials) -> anyhow::Result<ServerConfig> {
    let is_executor = chain.first().is_some_and(|own| Role::Executor.is_named_in(own));
    ensure!(is_executor, "tls.crt lacks the DNS name {}", Role::Executor.name());
    let provider = provider();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)
        .context("tls.key does not go with tls.crt")?;
    config.alpn_protocols = vec![ALPN.to_vec()];
    // A resumed session would skip the check that a certificate has not expired.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// The client's side of the handshake.
#[derive(Clone)]
pub(crate) struct Connector(ClientSettings);

#[derive(Clone)]
enum ClientSettings {
    Reread(Arc<Folder<ClientConfig>>),
    Fixed(Arc<ClientConfig>),
}

impl Connector {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        Folder::open(folder, client_config).map(ClientSettings::Reread).map(Self)
    }

    /// For a key that must not be written to disk.
    pub fn from_files(files: &Files) -> anyhow::Result<Self> {
        Ok(Self(ClientSettings::Fixed(client_config(folder::parse(files)?)?.into())))
    }

    /// Expects the executor's name whatever was dialled, so a pod's address or a forwarded port works too.
    pub async fn connect(&self, socket: TcpStream) -> io::Result<client::TlsStream<TcpStream>> {
        let connector = TlsConnector::from(match &self.0 {
            ClientSettings::Reread(folder) => folder.current().await?,
            ClientSettings::Fixed(config) => config.clone(),
        });
        let handshake = async {
            let mut stream = connector.connect(Role::Executor.server_name(), socket).await?;
            // A TLS 1.3 server refuses our certificate only after the handshake, so wait for its first message.
            stream.fill_buf().await?;
            Ok(stream)
        };
        handshake.await.map_err(|error: io::Error| match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => {
                io::Error::other("it does not serve TLS: leave out --tls, or start the executor with --tls DIR")
            }
            _ => io::Error::other(format!("the TLS handshake failed: {error}")),
        })
    }
}

/// Whether the port answers plaintext with a TLS alert. To an HTTP/2 client, that is only a malformed frame.
pub(super) async fn is_served_at(address: SocketAddr) -> bool {
    let first_byte = async {
        let mut socket = TcpStream::connect(address).await?;
        socket.write_all(HTTP2_PREFACE).await?;
        socket.read_u8().await
    };
    matches!(timeout(CHECK_TIMEOUT, first_byte).await, Ok(Ok(byte)) if byte == u8::from(ContentType::Alert))
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").finish_non_exhaustive()
    }
}

fn client_config(Credentials { chain, key, roots }: Credentials) -> anyhow::Result<ClientConfig> {
    ensure!(Role::of(&chain).is_some(), "tls.crt {NO_ROLE}");
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)
        .context("tls.key does not go with tls.crt")?;
    config.alpn_protocols = vec![ALPN.to_vec()];
    Ok(config)
}
