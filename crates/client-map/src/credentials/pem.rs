//! Certificates and keys from PEM, read as Go reads them.

use anyhow::ensure;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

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
pub fn private_key(text: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let block = blocks(text).find(|block| block.tag().ends_with("PRIVATE KEY"))?;
    PrivateKeyDer::try_from(block.into_contents()).ok()
}
