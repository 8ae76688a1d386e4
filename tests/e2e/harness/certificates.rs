//! A certificate authority that writes folders like a mounted TLS Secret.

use std::{fs, path::Path};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, client::WantsClientCert};
use tempfile::TempDir;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, name: &str) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        self.issue_into(&folder, name);
        folder
    }

    pub fn issue_into(&self, folder: impl AsRef<Path>, name: &str) {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.0).unwrap();
        for (file, text) in [("tls.crt", certificate.pem()), ("tls.key", key.serialize_pem()), ("ca.crt", self.pem())] {
            fs::write(folder.as_ref().join(file), text).unwrap();
        }
    }

    /// The start of the settings of a client that trusts only this authority.
    pub fn client(&self) -> ConfigBuilder<ClientConfig, WantsClientCert> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[allow(deprecated, reason = "ring builds with only a C compiler, at the price of post-quantum key exchange")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots)
    }
}
