//! Certificates and keys from PEM, read as Go reads them.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rustls::{
    Error, InconsistentKeys,
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::CertifiedKey,
};

use super::{PROVIDER, refusal::weakness};
use crate::credentials::ClientCertificate;

/// Skips the blocks that are damaged, and any text between blocks.
fn blocks(text: &[u8]) -> impl Iterator<Item = pem::Pem> {
    let starts = Vec::from_iter(memchr::memmem::find_iter(text, b"-----BEGIN "));
    let ends = starts.clone().into_iter().skip(1).chain([text.len()]);
    starts
        .into_iter()
        .zip(ends)
        .filter_map(|(start, end)| pem::parse(&text[start..end]).ok())
}

pub fn certificates(text: &[u8], what: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates = blocks(text).filter(|block| block.tag() == "CERTIFICATE");
    let found = Vec::from_iter(certificates.map(|block| CertificateDer::from(block.into_contents())));
    ensure!(!found.is_empty(), "{what} is not a PEM certificate");
    Ok(found)
}

/// Tells the key's format by its content, whatever its label says.
fn private_key(text: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let block = blocks(text).find(|block| block.tag().ends_with("PRIVATE KEY"))?;
    PrivateKeyDer::try_from(block.into_contents()).ok()
}

pub fn load_certificate(certificate: &ClientCertificate) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain = certificates(&certificate.chain_pem, "the client certificate")?;
    let key = private_key(&certificate.key_pem);
    let key = key.context("the client key is not an unencrypted PEM key (PKCS#1, SEC1 or PKCS#8)")?;
    let key = PROVIDER
        .key_provider
        .load_private_key(key)
        .map_err(|_| match weakness(&chain[0]) {
            Some(weakness) => anyhow!("the client certificate {weakness}"),
            None => {
                anyhow!(
                    "the client key is neither RSA of 2048 bits or more, ECDSA on P-256, P-384 or P-521, nor Ed25519"
                )
            }
        })?;
    let pair = CertifiedKey::new(chain, key);
    // Any other error comes from an X.509 v1 certificate, which webpki cannot read but servers accept.
    let mismatch = matches!(
        pair.keys_match(),
        Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch))
    );
    ensure!(!mismatch, "the client key does not belong to the client certificate");
    Ok(Arc::new(pair))
}
