use std::time::Duration;

use aws_lc_rs::{
    encoding::{AsDer, EcPrivateKeyRfc5915Der},
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use serde_json::{Value, json};
use time::OffsetDateTime;

const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);

/// A certificate authority for servers and clients alike.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
pub struct Identity {
    /// The certificate.
    pub certificate: String,
    /// The key.
    pub key: String,
}

/// The older ways to write a private key. All other keys here are PKCS#8.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyFormat {
    /// `RSA PRIVATE KEY`.
    Pkcs1,
    /// `EC PRIVATE KEY`.
    Sec1,
}

impl Authority {
    /// Makes a new one.
    pub fn new() -> anyhow::Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "test bed");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(
            params,
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
        )?))
    }

    /// Its own certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for loopback, and for the name `api.test`.
    pub fn server(&self) -> anyhow::Result<Identity> {
        let mut params = CertificateParams::new(["localhost", "127.0.0.1", "::1", "api.test"].map(String::from))?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        self.sign(params, &KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?, MONTH)
    }

    /// A certificate for a user. One whose name starts with `limited` has only what RBAC grants; others may do all.
    pub fn user(&self, name: &str, key: &KeyPair, lifetime: Duration) -> anyhow::Result<Identity> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        if !name.starts_with("limited") {
            params
                .distinguished_name
                .push(DnType::OrganizationName, "system:masters");
        }
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        self.sign(params, key, lifetime)
    }

    /// A certificate for [`user`](Self::user), with a key in an older format.
    pub fn user_with(&self, name: &str, format: KeyFormat) -> anyhow::Result<Identity> {
        let (key, label, der) = if format == KeyFormat::Pkcs1 {
            let key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?;
            // PKCS#8 puts a header of this length before such a key.
            let der = key.serialize_der().split_off(26);
            (key, "RSA", der)
        } else {
            let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
            let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, key.serialized_der())?;
            (
                key,
                "EC",
                AsDer::<EcPrivateKeyRfc5915Der>::as_der(&pair.private_key())?
                    .as_ref()
                    .to_vec(),
            )
        };
        let pem = format!(
            "-----BEGIN {label} PRIVATE KEY-----\n{}\n-----END {label} PRIVATE KEY-----\n",
            BASE64_STANDARD.encode(der)
        );
        Ok(Identity {
            key: pem,
            ..self.user(name, &key, MONTH)?
        })
    }

    /// A kubeconfig with a new certificate for [`user`](Self::user).
    pub fn kubeconfig(&self, server: &str, user: &str) -> anyhow::Result<Value> {
        Ok(self.kubeconfig_with(
            server,
            &self.user(user, &KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?, MONTH)?,
        ))
    }

    /// A kubeconfig with a given certificate.
    pub fn kubeconfig_with(&self, server: &str, identity: &Identity) -> Value {
        let [authority, certificate, key] =
            [&self.pem(), &identity.certificate, &identity.key].map(|pem| BASE64_STANDARD.encode(pem));
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority-data": authority}}],
            "users": [{"name": "test", "user": {"client-certificate-data": certificate, "client-key-data": key}}],
        })
    }

    fn sign(&self, mut params: CertificateParams, key: &KeyPair, lifetime: Duration) -> anyhow::Result<Identity> {
        let now = OffsetDateTime::now_utc();
        params.not_before = now - Duration::from_secs(60);
        params.not_after = now + lifetime;
        Ok(Identity {
            certificate: params.signed_by(key, &self.0)?.pem(),
            key: key.serialize_pem(),
        })
    }
}
