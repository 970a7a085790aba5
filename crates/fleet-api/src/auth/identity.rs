//! The server's certificate and token: from given files, which may change, or generated once and kept.

use std::{io::Write, path::Path, sync::Arc};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use parking_lot::RwLock;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tempfile::NamedTempFile;

use crate::{ApiSettings, CertificateFiles};

const SHORTEST_TOKEN: usize = 16;

pub struct Identity {
    certificate: RwLock<Certificate>,
    token: RwLock<String>,
}

struct Certificate {
    key: Arc<CertifiedKey>,
    authority_pem: String,
}

impl Identity {
    /// A generated certificate is valid for `hosts`. Blocks.
    pub fn load(settings: &ApiSettings, hosts: Vec<String>) -> anyhow::Result<Self> {
        let certificate = match &settings.certificate {
            Some(files) => read_certificate(files)?,
            None => issue_certificate(&settings.state_dir, hosts)?,
        };
        let token = match &settings.token_file {
            Some(path) => read_token(path)?,
            None => read_token(&keep(&settings.state_dir, "token", random_token)?)?,
        };
        Ok(Self {
            certificate: certificate.into(),
            token: token.into(),
        })
    }

    /// Reads the given files again. What fails stays as it was. Blocks.
    pub fn reload(&self, settings: &ApiSettings) -> anyhow::Result<()> {
        let token = settings
            .token_file
            .as_deref()
            .map(read_token)
            .transpose()
            .map(|new| new.map(|new| *self.token.write() = new));
        if let Some(files) = &settings.certificate {
            *self.certificate.write() = read_certificate(files)?;
        }
        token.map(drop)
    }

    pub fn token(&self) -> String {
        self.token.read().clone()
    }

    pub fn authority_pem(&self) -> String {
        self.certificate.read().authority_pem.clone()
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.certificate.read().key.clone())
    }
}

impl std::fmt::Debug for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Identity")
    }
}

fn read(path: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_token(path: &Path) -> anyhow::Result<String> {
    let token = read(path)?.trim().to_owned();
    let is_usable = token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(
        is_usable,
        "{} must hold a token of at least {SHORTEST_TOKEN} ASCII characters, without spaces",
        path.display()
    );
    Ok(token)
}

fn random_token() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes)
        .ok()
        .context("the system gives no random numbers")?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// Only the certificates of a PEM file, which may hold a key too.
fn certificates_in(pem: &str) -> String {
    let blocks = pem
        .split_inclusive("-----END CERTIFICATE-----")
        .filter(|block| block.ends_with("CERTIFICATE-----"));
    blocks
        .filter_map(|block| block.get(block.find("-----BEGIN CERTIFICATE-----")?..))
        .flat_map(|block| [block, "\n"])
        .collect()
}

fn read_certificate(files: &CertificateFiles) -> anyhow::Result<Certificate> {
    let chain = read(&files.chain)?;
    let key = read(&files.key)?;
    let key =
        certified(&chain, &key).with_context(|| format!("{} with {}", files.chain.display(), files.key.display()))?;
    Ok(Certificate {
        key,
        authority_pem: certificates_in(&files.authority.as_deref().map_or(Ok(chain), read)?),
    })
}

fn certified(chain: &str, key: &str) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|all| !all.is_empty());
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .ok()
        .context("there is no private key in PEM")?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    Ok(Arc::new(CertifiedKey::from_der(
        chain.context("there is no certificate in PEM")?,
        key,
        &provider,
    )?))
}

/// Clients trust the authority, which is kept. The certificate is new at each start, so it fits today's addresses.
fn issue_certificate(folder: &Path, hosts: Vec<String>) -> anyhow::Result<Certificate> {
    let mut authority = CertificateParams::default();
    authority
        .distinguished_name
        .push(DnType::CommonName, "seedlet fleet authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let path = keep(folder, "authority.pem", || {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(key.serialize_pem() + &authority.self_signed(&key)?.pem())
    })?;
    let stored = read(&path)?;
    let damaged = || format!("{} is damaged; remove it to get a new one", path.display());
    let issuer = Issuer::new(authority, KeyPair::from_pem(&stored).ok().with_context(damaged)?);
    let authority_pem = Some(certificates_in(&stored))
        .filter(|pem| !pem.is_empty())
        .with_context(damaged)?;

    let mut leaf = CertificateParams::new(hosts)?;
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    leaf.distinguished_name.push(DnType::CommonName, "seedlet fleet");
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    Ok(Certificate {
        key: certified(&leaf.signed_by(&key, &issuer)?.pem(), &key.serialize_pem())?,
        authority_pem,
    })
}

/// The path of a file in `folder`, which is made first if it does not exist.
fn keep(
    folder: &Path,
    name: &str,
    make: impl FnOnce() -> anyhow::Result<String>,
) -> anyhow::Result<std::path::PathBuf> {
    let path = folder.join(name);
    if !path.exists() {
        // Of two processes that start at once, both must end up with the same file.
        let kept = draft(&path, &make()?).and_then(|file| Ok(file.persist_noclobber(&path)?));
        if !path.exists() {
            kept.with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(path)
}

/// Writes a file whole or not at all, for its owner alone.
pub fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    let written = draft(path, text).and_then(|file| Ok(file.persist(path)?));
    written
        .map(drop)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// A temporary file beside `path`.
fn draft(path: &Path, text: &str) -> std::io::Result<NamedTempFile> {
    let folder = std::path::absolute(path)?
        .parent()
        .map(Path::to_owned)
        .unwrap_or_default();
    std::fs::create_dir_all(&folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}
