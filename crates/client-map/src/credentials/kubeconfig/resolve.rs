//! From one context of a vetted kubeconfig to its [`Access`].

use std::{fmt::Write, path::PathBuf, sync::Arc};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use http::{HeaderName, HeaderValue, Uri};
use seedlet_text::printable;
use serde_json::json;

use super::{
    KubeconfigError,
    document::{Cluster, Document, Exec, User},
    read_file,
};
use crate::credentials::{Access, ClientCertificate, Login, Plugin, authorization};

type Result<T> = std::result::Result<T, KubeconfigError>;

fn invalid(why: impl Into<String>) -> KubeconfigError {
    KubeconfigError::Invalid(why.into())
}

pub fn access(document: &Document, context: Option<&str>) -> Result<Access> {
    let context = match (
        context.or(document.current_context.as_deref()),
        document.contexts.as_slice(),
    ) {
        (Some(name), contexts) => contexts
            .iter()
            .find(|entry| entry.name == name)
            .ok_or_else(|| missing("context", name))?,
        (None, [only]) => only,
        (None, []) => return Err(invalid("the kubeconfig has no context")),
        (None, _) => return Err(invalid("the kubeconfig has several contexts and no current-context")),
    };
    let context = &context.value;
    let cluster = document.clusters.iter().find(|entry| entry.name == context.cluster);
    let cluster = &cluster.ok_or_else(|| missing("cluster", &context.cluster))?.value;
    let anonymous = User::default();
    let entry = document
        .users
        .iter()
        .find(|entry| Some(&entry.name) == context.user.as_ref());
    let user = match (entry, &context.user) {
        (Some(entry), _) => &entry.value,
        (None, Some(name)) if !cluster.is_plain() => return Err(missing("user", name)),
        (None, _) => &anonymous,
    };

    let mut access = Access {
        server: server(cluster)?,
        proxy: cluster.proxy_url.as_deref().map(proxy).transpose()?,
        compression: !cluster.disable_compression,
        impersonation: impersonation(user).ok_or_else(|| invalid("an as-* field has a control character"))?,
        namespace: context.namespace.clone().unwrap_or_else(|| "default".into()),
        tls_server_name: None,
        insecure: false,
        authority_pem: None,
        certificate: None,
        login: Login::None,
        in_cluster: false,
    };
    // Like kubectl, sends no credentials in clear, and runs no plugin for them.
    if !cluster.is_plain() {
        access.tls_server_name.clone_from(&cluster.tls_server_name);
        access.insecure = cluster.insecure_skip_tls_verify;
        access.authority_pem = authority(cluster)?;
        access.certificate = certificate(user)?;
        access.login = login(user, cluster, &access)?;
    }
    Ok(access)
}

fn missing(what: &str, name: &str) -> KubeconfigError {
    invalid(format!("the kubeconfig has no {what} {:?}", printable(name)))
}

fn server(cluster: &Cluster) -> Result<Uri> {
    // kubectl ignores a query and a fragment.
    let text = cluster
        .server
        .trim()
        .split(['?', '#'])
        .next()
        .unwrap_or_default()
        .trim_end_matches('/');
    let scheme = if cluster.is_plain() { "http" } else { "https" };
    let text = if text.contains("://") {
        text.to_owned()
    } else {
        format!("{scheme}://{text}")
    };
    let uri = text.parse::<Uri>().ok().filter(|uri| {
        let has_port = uri.authority().is_some_and(|a| a.as_str().len() > a.host().len());
        uri.scheme_str() == Some(scheme)
            && uri.host().is_some_and(|host| !host.is_empty())
            && uri
                .authority()
                .is_some_and(|authority| !authority.as_str().contains('@'))
            && has_port == uri.port().is_some()
    });
    uri.ok_or_else(|| invalid("the cluster's server is missing, or not of the form https://HOST[:PORT][/PATH]"))
}

fn authority(cluster: &Cluster) -> Result<Option<Vec<u8>>> {
    let data = cluster.certificate_authority_data.as_ref();
    let authority = pem("certificate-authority", data, cluster.certificate_authority.as_ref())?;
    if authority.is_some() && cluster.insecure_skip_tls_verify {
        return Err(invalid(
            "insecure-skip-tls-verify contradicts the certificate-authority",
        ));
    }
    Ok(authority)
}

fn proxy(text: &str) -> Result<Uri> {
    let uri = text.trim().parse::<Uri>().ok();
    uri.filter(|uri| matches!(uri.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")))
        .ok_or_else(|| invalid("proxy-url is not an http, https or socks5 URL"))
}

fn pem(field: &str, data: Option<&String>, path: Option<&PathBuf>) -> Result<Option<Vec<u8>>> {
    let Some(data) = data else {
        return path.map(|path| read_file(path)).transpose();
    };
    let compact: String = data.split_whitespace().collect();
    let bytes = BASE64_STANDARD_NO_PAD.decode(compact.trim_end_matches('='));
    bytes
        .map(Some)
        .map_err(|_| invalid(format!("{field}-data is not base64")))
}

fn certificate(user: &User) -> Result<Option<ClientCertificate>> {
    let chain = pem(
        "client-certificate",
        user.client_certificate_data.as_ref(),
        user.client_certificate.as_ref(),
    )?;
    let key = pem("client-key", user.client_key_data.as_ref(), user.client_key.as_ref())?;
    match (chain, key) {
        (Some(chain_pem), Some(key_pem)) => Ok(Some(ClientCertificate { chain_pem, key_pem })),
        (Some(_), None) => Err(invalid("the user has a client certificate but no client key")),
        (None, _) => Ok(None),
    }
}

/// `access` has the authority and the client certificate already.
fn login(user: &User, cluster: &Cluster, access: &Access) -> Result<Login> {
    let header = |scheme, secret: &str| {
        authorization(scheme, secret).ok_or_else(|| invalid("the token has a line break or another control character"))
    };
    let token = user.token.as_ref().map(|token| header("Bearer", token)).transpose()?;
    if let Some(path) = &user.token_file {
        Ok(Login::TokenFile {
            path: path.clone(),
            fallback: token,
        })
    } else if let Some(token) = token {
        Ok(Login::Header(token))
    } else if let Some(name) = &user.username {
        let pair = format!("{name}:{}", user.password.as_deref().unwrap_or_default());
        header("Basic", &BASE64_STANDARD.encode(pair)).map(Login::Header)
    } else if let Some(exec) = &user.exec
        && access.certificate.is_none()
    {
        Ok(Login::Plugin(Arc::new(plugin(
            exec,
            cluster,
            access.authority_pem.as_deref(),
        )?)))
    } else if let Some(provider) = &user.auth_provider {
        let token = if provider.name == "oidc" {
            provider.config.get("id-token")
        } else {
            None
        };
        let name = printable(&provider.name);
        let token = token.ok_or_else(|| invalid(format!("auth-provider {name:?} needs an exec plugin instead")))?;
        header("Bearer", token).map(Login::Header)
    } else {
        Ok(Login::None)
    }
}

fn plugin(exec: &Exec, cluster: &Cluster, authority_pem: Option<&[u8]>) -> Result<Plugin> {
    if exec.command.as_os_str().is_empty() {
        return Err(invalid("exec has no command"));
    }
    let cluster_info = exec.provide_cluster_info.then(|| {
        let config = cluster
            .extensions
            .iter()
            .find(|entry| entry.name == "client.authentication.k8s.io/exec");
        json!({
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": authority_pem.map(|pem| BASE64_STANDARD.encode(pem)),
            "proxy-url": cluster.proxy_url,
            "disable-compression": cluster.disable_compression,
            "config": config.map(|entry| &entry.value),
        })
        .to_string()
    });
    Ok(Plugin {
        command: exec.command.clone(),
        args: exec.args.clone(),
        env: exec
            .env
            .iter()
            .map(|var| (var.name.clone(), var.value.clone()))
            .collect(),
        api_version: exec
            .api_version
            .clone()
            .ok_or_else(|| invalid("exec has no apiVersion"))?,
        may_prompt: exec.interactive_mode.as_deref() != Some("Never"),
        install_hint: exec.install_hint.clone(),
        cluster_info,
    })
}

fn impersonation(user: &User) -> Option<Vec<(HeaderName, HeaderValue)>> {
    let escape = |key: &str| {
        key.bytes().fold(String::from("extra-"), |mut name, byte| {
            if byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
                name.push(byte.into());
            } else {
                let _ = write!(name, "%{byte:02x}");
            }
            name
        })
    };
    (user.as_name.iter().map(|name| ("user".to_owned(), name)))
        .chain(user.as_uid.iter().map(|uid| ("uid".to_owned(), uid)))
        .chain(user.as_groups.iter().map(|group| ("group".to_owned(), group)))
        .chain(
            user.as_user_extra
                .iter()
                .flat_map(|(key, values)| values.iter().map(|value| (escape(key), value))),
        )
        .map(|(name, value)| Some((format!("impersonate-{name}").parse().ok()?, value.parse().ok()?)))
        .collect()
}
