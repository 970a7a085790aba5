//! What can be tuned about a client.

use std::time::Duration;

use super::{SocketLimit, WriteGate};

/// Limits and deadlines for each client.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientSettings {
    /// Requests per second, sustained. Default 100.
    pub qps: u32,
    /// Requests that may be sent at once after a pause. Default 200.
    pub burst: u32,
    /// The time for name lookup, TCP, proxy and TLS together. Default 10 s.
    pub connect_timeout: Duration,
    /// The time for an answer to begin and, unless it is a watch or a log, for each further KiB of it. Default 30 s.
    pub request_timeout: Duration,
    /// The longest that a dead connection goes unnoticed. Default 15 s.
    pub silence_timeout: Duration,
    /// The time for an exec plugin, unless a person is there to answer it. Default 30 s.
    pub plugin_timeout: Duration,
    /// The shortest time between two checks of an entry's credentials and server. Default 5 s.
    pub recheck_interval: Duration,
    /// Whether exec plugins get our standard input. Those that read the terminal take turns. Off by default.
    pub interactive: bool,
    /// Whether what exec plugins say goes to our standard error rather than to the log, as it does if `interactive`.
    /// Off by default.
    pub print_plugin_messages: bool,
    /// Decides whether writes are sent. Open by default.
    pub write_gate: WriteGate,
    /// Bounds the sockets of all clients that get these settings. No limit by default.
    pub socket_limit: SocketLimit,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            qps: 100,
            burst: 200,
            connect_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_secs(30),
            silence_timeout: Duration::from_secs(15),
            plugin_timeout: Duration::from_secs(30),
            recheck_interval: Duration::from_secs(5),
            interactive: false,
            print_plugin_messages: false,
            write_gate: WriteGate::new_open(),
            socket_limit: SocketLimit::default(),
        }
    }
}

impl ClientSettings {
    /// The rest of the silence timeout is the time to answer a ping.
    pub(super) fn ping_interval(&self) -> Duration {
        self.silence_timeout * 2 / 3
    }
}
