//! Opening one stream to the server: TCP, through a proxy if there is one, then TLS.

use std::sync::Arc;

use anyhow::Context;
use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::Uri;
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::ServiceExt;

use super::{
    proxy,
    tls::{self, CurrentCertificate},
};
use crate::credentials::Access;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Which versions of HTTP to offer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocols {
    Any,
    Http1,
}

pub struct Dialer {
    /// Always has a port.
    address: Uri,
    proxy: Option<Intercept>,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    has_authority: bool,
}

impl Dialer {
    pub fn new(access: &Access, certificate: Arc<CurrentCertificate>) -> anyhow::Result<Self> {
        let address = with_port(&access.server)?;
        let tls = if address.scheme_str() == Some("https") {
            let name = access.tls_server_name.as_deref().unwrap_or(bare_host(&address));
            let name = ServerName::try_from(name.to_owned()).context("the server's name is no host name or IP")?;
            Some((
                TlsConnector::from(Arc::new(tls::for_server(access, certificate)?)),
                name,
            ))
        } else {
            None
        };
        let proxy = match &access.proxy {
            Some(proxy) => Some(proxy.to_string()),
            None => proxy::from_environment(&address, |name| std::env::var(name).ok()),
        };
        let parse = |url| Matcher::builder().all(url).build().intercept(&address);
        let unusable = "the proxy in proxy-url, HTTPS_PROXY or HTTP_PROXY is not an http, https or socks5 URL";
        let proxy = proxy.map(|url| parse(url).context(unusable)).transpose()?;
        Ok(Self {
            address,
            proxy,
            tls,
            has_authority: access.authority_pem.is_some() || access.insecure,
        })
    }

    pub fn address(&self) -> &str {
        self.address.authority().map_or("", |authority| authority.as_str())
    }

    /// The proxy, if it takes whole requests rather than a tunnel. Proxies often refuse tunnels for plain HTTP.
    pub fn forwarding_proxy(&self) -> Option<&Intercept> {
        self.proxy
            .as_ref()
            .filter(|proxy| self.tls.is_none() && !is_socks(proxy.uri()))
    }

    /// Returns the stream, and whether the server speaks HTTP/2 on it.
    pub async fn dial(&self, protocols: Protocols) -> anyhow::Result<(Box<dyn Stream>, bool)> {
        let stream = match &self.proxy {
            Some(proxy) => {
                let context = || format!("through the proxy {}", proxy.uri().host().unwrap_or_default());
                self.through(proxy).await.with_context(context)?
            }
            None => tcp(self.address.clone()).await?,
        };
        let Some((connector, name)) = &self.tls else {
            return Ok((stream, false));
        };
        let step = if self.has_authority {
            "TLS handshake"
        } else {
            "TLS handshake, with no certificate-authority in the kubeconfig"
        };
        let handshake = match protocols {
            Protocols::Any => connector.connect(name.clone(), stream),
            Protocols::Http1 => connector
                .with_alpn(vec![b"http/1.1".into()])
                .connect(name.clone(), stream),
        };
        let stream = handshake.await.map_err(tls::explain_handshake).context(step)?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Box::new(stream), is_http2))
    }

    async fn through(&self, proxy: &Intercept) -> anyhow::Result<Box<dyn Stream>> {
        let address = with_port(proxy.uri())?;
        let mut stream = tcp(address.clone()).await?;
        if address.scheme_str() == Some("https") {
            let name = ServerName::try_from(bare_host(&address).to_owned())?;
            let handshake = TlsConnector::from(Arc::new(tls::for_proxy()?)).connect(name, stream);
            stream = Box::new(handshake.await.map_err(tls::explain_handshake)?);
        }
        if self.forwarding_proxy().is_some() {
            return Ok(stream);
        }
        Ok(tunnel(proxy, address, stream, self.address.clone()).await?.into_inner())
    }
}

async fn tcp(address: Uri) -> anyhow::Result<Box<dyn Stream>> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    Ok(Box::new(connector.oneshot(address).await?.into_inner()))
}

type Tunnelled = anyhow::Result<TokioIo<Box<dyn Stream>>>;

/// Boxed, since the compiler cannot prove an `async fn` with these types to be `Send`.
fn tunnel(proxy: &Intercept, address: Uri, stream: Box<dyn Stream>, target: Uri) -> BoxFuture<'static, Tunnelled> {
    let mut stream = Some(TokioIo::new(stream));
    let opened = tower::service_fn(move |_: Uri| std::future::ready(stream.take().ok_or(std::fmt::Error)));
    if is_socks(&address) {
        let mut socks = SocksV5::new(address, opened);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return socks.oneshot(target).err_into().boxed();
    }
    let mut tunnel = Tunnel::new(address, opened);
    if let Some(auth) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(auth.clone());
    }
    tunnel.oneshot(target).err_into().boxed()
}

fn with_port(uri: &Uri) -> anyhow::Result<Uri> {
    let scheme = uri.scheme_str().unwrap_or("https");
    let usual = match scheme {
        "https" => 443,
        "http" => 80,
        _ => 1080,
    };
    Ok(format!(
        "{scheme}://{}:{}",
        uri.host().unwrap_or_default(),
        uri.port_u16().unwrap_or(usual)
    )
    .parse()?)
}

fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn is_socks(proxy: &Uri) -> bool {
    proxy.scheme_str().is_some_and(|scheme| scheme.starts_with("socks5"))
}
