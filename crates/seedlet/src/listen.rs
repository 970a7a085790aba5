use std::{
    io::{ErrorKind, Result},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
};

/// Binds a port. `[::]` serves both families, and so stands for `0.0.0.0` on a host without IPv6.
pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    match TcpListener::bind(address) {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port()))
        }
        bound => bound,
    }
}
