//! Which proxy the environment names for a server, by Go's rules. They differ from curl's, and so from hyper-util's.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use crate::credentials::is_loopback;

/// `address` has a port. `ALL_PROXY` is not read, and loopback never goes to a proxy.
pub fn from_environment(address: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let in_either_case = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .iter()
            .filter_map(|name| variable(name))
            .find(|value| !value.is_empty())
    };
    let proxy = in_either_case(if address.scheme_str() == Some("https") {
        "HTTPS_PROXY"
    } else {
        "HTTP_PROXY"
    })?;
    let host = address.host()?.trim_matches(['[', ']']).to_lowercase();
    let port = address.port_u16()?;
    let exemptions = in_either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    if is_loopback(&host) || exemptions.split(',').any(|entry| exempts(entry.trim(), &host, port)) {
        return None;
    }
    Some(if proxy.contains("://") {
        proxy
    } else {
        format!("http://{proxy}")
    })
}

/// An entry is `*`, a network, or an address or domain with an optional port.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return parse_ip(host).is_some_and(|ip| network.contains(&ip));
    }
    let name = match entry.rsplit_once(':') {
        _ if parse_ip(entry).is_some() => entry,
        Some((name, only_port)) if only_port.is_empty() || only_port == port.to_string() => name,
        Some(_) => return false,
        None => entry,
    };
    if let Some(ip) = parse_ip(name.trim_matches(['[', ']'])) {
        return parse_ip(host) == Some(ip);
    }
    if name.is_empty() || parse_ip(host).is_some() {
        return false;
    }
    // With a leading dot it stands only for the names below it.
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => host == name || host.ends_with(&format!(".{name}")),
    }
}

fn parse_ip(text: &str) -> Option<IpAddr> {
    text.parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| {
            variables
                .iter()
                .find(|(other, _)| *other == name)
                .map(|(_, value)| (*value).into())
        };
        from_environment(&server.parse().unwrap(), variable)
    }

    #[test]
    fn exemptions_match_as_they_do_in_go() {
        for (host, no_proxy, is_exempt) in [
            ("a.example:6443", "a.example:6443", true),
            ("a.example:443", "a.example:6443", false),
            ("api.a.example:443", "x, A.Example ", true),
            ("api.a.example:443", "*.a.example", true),
            ("a.example:443", ".a.example", false),
            ("ba.example:443", "a.example", false),
            ("a.example:443", "x,*", true),
            ("a.example.:443", ",", false),
            ("10.1.2.3:443", "10.0.0.0/8", true),
            ("10.1.2.3:443", "10.1.2.3:443", true),
            ("10.1.2.3:443", "2.3", false),
            ("[fd00::1]:443", "fd00:0::1", true),
            ("[fd00::1]:443", "[fd00::1]:443", true),
            ("[fd00::1]:443", "[fd00::1]:80", false),
            ("localhost:443", "", true),
        ] {
            let found = proxy(
                &format!("https://{host}"),
                &[("https_proxy", "p:1"), ("no_proxy", no_proxy)],
            );
            assert_eq!(
                found,
                (!is_exempt).then(|| "http://p:1".into()),
                "{host} with {no_proxy}"
            );
        }
    }
}
