//! A client's certificate with its key.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rustls::{Error, InconsistentKeys, sign::CertifiedKey};

use super::refusal::weakness;
use crate::credentials::{
    ClientCertificate,
    pem::{certificates, private_key},
};

pub fn load_certificate(certificate: &ClientCertificate) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain = certificates(&certificate.chain_pem, "the client certificate")?;
    let key = private_key(&certificate.key_pem);
    let key = key.context("the client key is not an unencrypted PEM key (PKCS#1, SEC1 or PKCS#8)")?;
    let key = rustls::crypto::aws_lc_rs::default_provider()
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
