//! Who may read what on the admin port.

use std::net::IpAddr;

use axum::http::{HeaderMap, header, uri::Authority};

/// What a request may be answered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Someone on this host, or at the other end of a port-forward.
    Local,
    Remote,
    /// A web page whose own name has been made to resolve to loopback.
    Rebound,
}

impl Audience {
    /// `dialled` is our end of the connection. A mesh's sidecar dials the Pod's address, though from loopback.
    pub fn of(dialled: IpAddr, headers: &HeaderMap) -> Self {
        if !dialled.to_canonical().is_loopback() {
            return Self::Remote;
        }
        // Every browser sends a Host.
        let mut hosts = headers.get_all(header::HOST).iter();
        if hosts.all(|host| Authority::try_from(host.as_bytes()).is_ok_and(|host| names_loopback(host.host()))) {
            Self::Local
        } else {
            Self::Rebound
        }
    }
}

fn names_loopback(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.').eq_ignore_ascii_case("localhost"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_connection_to_loopback_under_its_name_is_local() {
        for (dialled, host, audience) in [
            ("127.0.0.1", "localhost:2790", Audience::Local),
            ("::ffff:127.0.0.1", "127.0.0.1", Audience::Local),
            ("::1", "[::1]:2790", Audience::Local),
            ("::1", "rebound.example", Audience::Rebound),
            ("10.0.0.7", "localhost", Audience::Remote),
            ("fd00::7", "seedlet.garden.svc:2790", Audience::Remote),
        ] {
            let headers = HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]);
            assert_eq!(Audience::of(dialled.parse().unwrap(), &headers), audience, "{host}");
        }
    }
}
