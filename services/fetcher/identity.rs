//! The keys with which the executor and a pod's fetcher authenticate each other, and the pod's proof to a router.
//!
//! The executor calls the fetcher over TLS 1.3, with a pinned raw public key (RFC 7250) at each end. The executor's key
//! is in the fetcher's arguments. The fetcher's is derived from its pod's uid: 122 random bits that the fetcher has from
//! the kubelet and the executor from the API server, and that neither ever sends to an unauthenticated peer.

use std::sync::Arc;

use anyhow::{Context, ensure};
use ring::hmac;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
    client::{
        AlwaysResolvesClientRawPublicKeys, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::verify_tls13_signature_with_raw_key,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime},
    server::{
        AlwaysResolvesServerRawPublicKeys,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};

use crate::{
    contract::{Uid, tls::provider},
    crypto::derive,
};

/// The labels for deriving keys from a pod's uid. Running pods depend on them, so they must never change.
const TLS_KEY_LABEL: &str = "tapline-v1:fetcher";
const PROOF_KEY_LABEL: &str = "tapline-v1:witness";
pub(super) const SEED_BYTES: usize = 32;
/// What comes before an Ed25519 seed in PKCS #8, and before its public key in a SubjectPublicKeyInfo (RFC 8410).
const PRIVATE_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// An Ed25519 public key.
#[derive(Clone, Debug)]
pub(crate) struct PublicKey(pub(super) [u8; 32]);

impl PublicKey {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        hex::FromHex::from_hex(text).map(Self).context("expected 64 hexadecimal digits")
    }

    fn der(&self) -> Vec<u8> {
        [PUBLIC_PREFIX, &self.0].concat()
    }
}

pub(super) struct KeyPair {
    pub public: PublicKey,
    key: Arc<CertifiedKey>,
}

impl KeyPair {
    pub fn from_seed(seed: &[u8]) -> anyhow::Result<Self> {
        ensure!(seed.len() == SEED_BYTES, "the key has {} bytes, and must have {SEED_BYTES}", seed.len());
        let private = PrivatePkcs8KeyDer::from([PRIVATE_PREFIX, seed].concat());
        let signer = provider().key_provider.load_private_key(private.into())?;
        let der = signer.public_key().context("the key has no public half")?.to_vec();
        let public = PublicKey(der.strip_prefix(PUBLIC_PREFIX).context("the key is not Ed25519")?.try_into()?);
        Ok(Self { public, key: Arc::new(CertifiedKey::new(vec![der.into()], signer)) })
    }

    fn of_pod(pod: &Uid) -> anyhow::Result<Self> {
        Self::from_seed(&derive(pod.as_str().as_bytes(), TLS_KEY_LABEL))
    }
}

/// The answer to a router's challenge: an HMAC that proves knowledge of the pod's uid without revealing it.
pub(crate) fn identity_proof(pod: &Uid, challenge: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &derive(pod.as_str().as_bytes(), PROOF_KEY_LABEL));
    hex::encode(hmac::sign(&key, challenge.as_bytes()))
}

pub(super) fn client_config(loader: &KeyPair, pod: &Uid) -> anyhow::Result<ClientConfig> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(PinnedKey(KeyPair::of_pod(pod)?.public)))
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(loader.key.clone())));
    config.resumption = Resumption::disabled();
    Ok(config)
}

pub(super) fn server_config(loader: PublicKey, pod: &Uid) -> anyhow::Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::new(PinnedKey(loader)))
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(KeyPair::of_pod(pod)?.key)));
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

/// A verifier that accepts only the peer which holds this key.
#[derive(Debug)]
struct PinnedKey(PublicKey);

type Verified = Result<HandshakeSignatureValid, Error>;

impl PinnedKey {
    fn check_key(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        if **presented == *self.0.der() { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// The methods that rustls asks of both kinds of verifier.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Verified {
            Err(Error::General("TLS 1.2 is not offered".into()))
        }

        fn verify_tls13_signature(&self, text: &[u8], _: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Verified {
            let algorithms = provider().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(text, &self.0.der().into(), by, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for PinnedKey {
    signature_checks!();

    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(key).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for PinnedKey {
    signature_checks!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(key).map(|()| ClientCertVerified::assertion())
    }
}
