//! TLS that accepts what kubectl accepts.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, anyhow, ensure};
use parking_lot::Mutex;
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme, WantsVerifier,
    client::{
        ResolvesClientCert, Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};

use crate::credentials::{Access, ClientCertificate};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(crypto::aws_lc_rs::default_provider()));

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

fn builder() -> anyhow::Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    Ok(ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?)
}

pub fn for_proxy() -> anyhow::Result<ClientConfig> {
    Ok(builder()?.with_root_certificates(SYSTEM_ROOTS.clone()).with_no_client_auth())
}

pub fn for_server(access: &Access, certificate: Arc<CurrentCertificate>) -> anyhow::Result<ClientConfig> {
    let pinned =
        access.authority_pem.as_deref().map(|pem| certificates(pem, "the certificate authority")).transpose()?;
    let roots = match &pinned {
        _ if access.insecure => None,
        None => Some(SYSTEM_ROOTS.clone()),
        Some(pinned) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(pinned.iter().cloned());
            Some(Arc::new(roots))
        }
    };
    let chains = roots.map(|roots| WebPkiServerVerifier::builder_with_provider(roots, PROVIDER.clone()).build());
    let chains = chains.transpose().context("there is no usable certificate authority")?;
    let verifier = Arc::new(Verifier { pinned: pinned.unwrap_or_default(), chains });
    let mut config =
        builder()?.dangerous().with_custom_certificate_verifier(verifier).with_client_cert_resolver(certificate);
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    // A resumed session would keep the client certificate that a plugin has since replaced.
    config.resumption = Resumption::disabled();
    Ok(config)
}

fn certificates(pem: &[u8], what: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).map_while(Result::ok).collect();
    ensure!(!found.is_empty(), "{what} is not a PEM certificate");
    Ok(found)
}

#[derive(Debug)]
struct Verifier {
    pinned: Vec<CertificateDer<'static>>,
    /// `None` under `insecure-skip-tls-verify`.
    chains: Option<Arc<WebPkiServerVerifier>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };
        // Go lets a server present the trusted certificate itself, even a CA's. webpki does not.
        let in_date = || x509_parser::parse_x509_certificate(leaf).is_ok_and(|(_, leaf)| leaf.validity().is_valid());
        if self.pinned.contains(leaf) && in_date() {
            verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
            return Ok(ServerCertVerified::assertion());
        }
        chains.verify_server_cert(leaf, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

/// The client certificate for new sockets, which a plugin may replace.
#[derive(Debug)]
pub struct CurrentCertificate(Mutex<Option<Arc<CertifiedKey>>>);

impl CurrentCertificate {
    pub fn new(certificate: Option<&ClientCertificate>) -> anyhow::Result<Self> {
        Ok(Self(Mutex::new(certificate.map(load).transpose()?)))
    }

    /// Returns whether this is another certificate than before.
    pub fn replace(&self, certificate: &ClientCertificate) -> anyhow::Result<bool> {
        let next = load(certificate)?;
        Ok(self.0.lock().replace(next.clone()).is_none_or(|previous| previous.cert != next.cert))
    }
}

fn load(certificate: &ClientCertificate) -> anyhow::Result<Arc<CertifiedKey>> {
    let key = PrivateKeyDer::from_pem_slice(&certificate.key_pem)
        .map_err(|_| anyhow!("the client key is not an unencrypted PEM key (PKCS#1, SEC1 or PKCS#8)"))?;
    let key = PROVIDER.key_provider.load_private_key(key).context("the client key is of an unsupported kind")?;
    let pair = CertifiedKey::new(certificates(&certificate.chain_pem, "the client certificate")?, key);
    // Any other error comes from an X.509 v1 certificate, which webpki cannot read but servers accept.
    let mismatch = matches!(pair.keys_match(), Err(Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)));
    ensure!(!mismatch, "the client key does not belong to the client certificate");
    Ok(Arc::new(pair))
}

impl ResolvesClientCert for CurrentCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.lock().clone()
    }

    fn has_certs(&self) -> bool {
        self.0.lock().is_some()
    }
}
