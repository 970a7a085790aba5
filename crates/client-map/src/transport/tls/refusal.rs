//! Why a handshake was refused, in words. rustls gives the names of its variants.

use rustls::{AlertDescription, CertificateError, Error, pki_types::CertificateDer};
use x509_parser::{
    certificate::X509Certificate,
    oid_registry::{OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA},
    public_key::PublicKey,
    x509::X509Version,
};

const SHORTEST_RSA_KEY: usize = 2048;

/// Travels inside rustls's error.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Other(rustls::OtherError(std::sync::Arc::new(refusal)))
    }
}

fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    x509_parser::parse_x509_certificate(certificate)
        .ok()
        .map(|(_, parsed)| parsed)
}

/// Completes the sentence "the certificate …", if its key is too short.
pub fn weakness(certificate: &CertificateDer<'_>) -> Option<String> {
    let parsed = parse(certificate)?;
    let Ok(PublicKey::RSA(key)) = parsed.public_key().parsed() else {
        return None;
    };
    let bits = key.modulus.iter().skip_while(|byte| **byte == 0).count() * 8;
    (bits < SHORTEST_RSA_KEY)
        .then(|| format!("has an RSA key of {bits} bits, which is too weak: seedlet needs {SHORTEST_RSA_KEY} or more"))
}

/// Looks for what is wrong with a chain that did not verify. `issuers` are those sent and those trusted.
pub fn of_chain<'a>(
    error: Error,
    leaf: &CertificateDer<'_>,
    issuers: impl Iterator<Item = &'a CertificateDer<'a>>,
) -> Error {
    let Some(parsed) = parse(leaf) else { return error };
    let mut its_issuers = issuers.filter(|issuer| parse(issuer).is_some_and(|it| it.subject() == parsed.issuer()));
    let why = if parsed.version() != X509Version::V3 {
        "is X.509 v1, and so names no host; issue it as v3 with a subject alternative name".into()
    } else if [OID_PKCS1_SHA1WITHRSA, OID_PKCS1_MD5WITHRSAENC].contains(&parsed.signature_algorithm.algorithm) {
        "is signed with SHA-1 or MD5, which is too weak".into()
    } else if let Some(weakness) = its_issuers.find_map(weakness) {
        format!("is signed by an authority that {weakness}")
    } else if parsed.is_ca() && matches!(error, Error::InvalidCertificate(CertificateError::Other(_))) {
        "is that of an authority (CA:TRUE), which is accepted only if the kubeconfig trusts this very certificate"
            .into()
    } else if format!("{error:?}").contains("CriticalExtension") {
        "or its issuer has an extension that is marked critical, and that seedlet does not know; \
         issue it without that mark"
            .into()
    } else {
        return error;
    };
    Refusal(format!("the server's certificate {why}")).into()
}

pub const UNKNOWN_AUTHORITY: &str = "the server's certificate is not signed by an authority that we trust";

pub fn of_handshake(error: std::io::Error) -> anyhow::Error {
    let words = match error.get_ref().and_then(|cause| cause.downcast_ref::<Error>()) {
        Some(Error::Other(refusal)) => return anyhow::anyhow!("{refusal}"),
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)) => {
            UNKNOWN_AUTHORITY
        }
        Some(
            Error::PeerIncompatible(_)
            | Error::AlertReceived(AlertDescription::HandshakeFailure | AlertDescription::ProtocolVersion),
        ) => "the server and seedlet have no TLS in common: seedlet needs 1.3, or 1.2 with ECDHE and GCM or ChaCha20",
        Some(Error::InvalidMessage(_)) => "the server does not answer in TLS; should its address start with http://?",
        _ => return error.into(),
    };
    anyhow::Error::new(error).context(words)
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, IsCa, KeyPair};
    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::UnixTime,
    };

    use super::*;

    #[test]
    fn a_critical_extension_that_we_do_not_know_is_said_in_words() -> anyhow::Result<()> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let mut unknown = CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 32473, 1], vec![5, 0]);
        unknown.set_criticality(true);
        let mut leaf = CertificateParams::new(["localhost".into()])?;
        leaf.custom_extensions.push(unknown);
        let leaf = leaf.signed_by(&KeyPair::generate()?, &authority)?;

        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone())?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.into()).build()?;
        let outcome = verifier.verify_server_cert(leaf.der(), &[], &"localhost".try_into()?, &[], UnixTime::now());
        let refusal = of_chain(outcome.unwrap_err(), leaf.der(), std::iter::empty());
        let said = of_handshake(std::io::Error::other(refusal)).to_string();
        assert!(said.contains("an extension that is marked critical"), "{said}");
        Ok(())
    }
}
