//! TLS that accepts what kubectl accepts.

mod client_key;
mod refusal;

use std::sync::{Arc, LazyLock};

use anyhow::Context;
use parking_lot::Mutex;
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme, WantsVerifier,
    client::{
        ResolvesClientCert, Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::CertifiedKey,
};

use self::refusal::Refusal;
use crate::credentials::{Access, ClientCertificate, pem::certificates};

pub use self::{
    client_key::load_certificate,
    refusal::{UNKNOWN_AUTHORITY, of_handshake as explain_handshake},
};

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
    Ok(builder()?
        .with_root_certificates(SYSTEM_ROOTS.clone())
        .with_no_client_auth())
}

pub fn for_server(access: &Access, certificate: Arc<CurrentCertificate>) -> anyhow::Result<ClientConfig> {
    let pinned = access
        .authority_pem
        .as_deref()
        .map(|pem| certificates(pem, "the certificate authority"))
        .transpose()?;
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
    let verifier = Arc::new(Verifier {
        pinned: pinned.unwrap_or_default(),
        chains,
    });
    let mut config = builder()?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_client_cert_resolver(certificate);
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    // A resumed session would keep the client certificate that a plugin has since replaced.
    config.resumption = Resumption::disabled();
    Ok(config)
}

#[derive(Debug)]
struct Verifier {
    pinned: Vec<CertificateDer<'static>>,
    /// `None` under `insecure-skip-tls-verify`. The handshake's signature is then not checked either: it proves
    /// nothing where any key will do, and webpki cannot read the key of an X.509 v1 certificate.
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
        if let Some(weakness) = refusal::weakness(leaf) {
            return Err(Refusal(format!("the server's certificate {weakness}")).into());
        }
        let Some(chains) = &self.chains else {
            return Ok(ServerCertVerified::assertion());
        };
        // Go lets a server present the trusted certificate itself, even a CA's. webpki does not.
        let in_date = || x509_parser::parse_x509_certificate(leaf).is_ok_and(|(_, leaf)| leaf.validity().is_valid());
        let verified = if self.pinned.contains(leaf) && in_date() {
            let named = ParsedCertificate::try_from(leaf).and_then(|leaf| verify_server_name(&leaf, name));
            named.map(|()| ServerCertVerified::assertion())
        } else {
            chains.verify_server_cert(leaf, intermediates, name, ocsp, now)
        };
        verified.map_err(|error| refusal::of_chain(error, leaf, intermediates.iter().chain(&self.pinned)))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.chains.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.chains.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

/// The client certificate for new sockets, which a plugin may replace.
#[derive(Debug)]
pub struct CurrentCertificate(Mutex<Presented>);

#[derive(Debug)]
struct Presented {
    generation: u64,
    pair: Option<Arc<CertifiedKey>>,
}

impl CurrentCertificate {
    pub fn new(certificate: Option<&ClientCertificate>) -> anyhow::Result<Self> {
        let pair = certificate.map(load_certificate).transpose()?;
        Ok(Self(Mutex::new(Presented { generation: 0, pair })))
    }

    /// Presents `pair` from now on, unless a later generation is there already.
    pub fn advance(&self, generation: u64, pair: Option<&Arc<CertifiedKey>>) {
        let mut presented = self.0.lock();
        if generation > presented.generation {
            *presented = Presented {
                generation,
                pair: pair.cloned(),
            };
        }
    }
}

impl ResolvesClientCert for CurrentCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.lock().pair.clone()
    }

    fn has_certs(&self) -> bool {
        self.0.lock().pair.is_some()
    }
}
