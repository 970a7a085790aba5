use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use anyhow::Context;

/// A loopback port that stays ours while no process listens on it, such as across a restart.
///
/// It lies below the ports that the kernel hands out, and holding its UDP twin keeps other test beds off it.
pub struct Port {
    /// `127.0.0.1` and the port.
    pub address: SocketAddr,
    _twin: UdpSocket,
}

impl Port {
    /// Finds a free one.
    pub fn reserve() -> anyhow::Result<Self> {
        let attempt = |_| {
            let address = (Ipv4Addr::LOCALHOST, fastrand::u16(10_000..32_000)).into();
            let twin = UdpSocket::bind(address).ok()?;
            // A listener would be a better test, but a child forked meanwhile could keep it open for a moment.
            let is_free = std::net::TcpStream::connect(address).is_err();
            is_free.then_some(Self { address, _twin: twin })
        };
        (0..1000).find_map(attempt).context("no free port on loopback")
    }
}
