//! Which of our variables a program gets.

use std::ffi::OsString;

/// They say where things are, and hold no credential.
const HARMLESS: &[&str] = &[
    "HOME",
    "LANG",
    "LANGUAGE",
    "LOGNAME",
    "PATH",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
];
/// Variables that start so would lead past the proxy, or to our service manager.
const BYPASSES: &[&str] = &[
    "GARDEN_KUBECONFIG",
    "HELM_KUBE",
    "KUBERNETES_MASTER",
    "KUBERNETES_SERVICE_",
    "LISTEN_",
    "NOTIFY_SOCKET",
    "SEEDLET_",
    "WATCHDOG_",
];

/// How much of our environment to pass on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inherit {
    /// Only what is harmless. The daemon's variables may hold the credentials of its login plugins.
    Harmless,
    /// All but what leads past the proxy. A person's command needs their environment.
    Most,
}

impl Inherit {
    /// Those of ours that it passes on.
    pub fn variables(self) -> impl Iterator<Item = (OsString, OsString)> {
        std::env::vars_os().filter(move |(name, _)| {
            let name = name.to_string_lossy();
            match self {
                Self::Harmless => HARMLESS.contains(&&*name) || name.starts_with("LC_"),
                Self::Most => !BYPASSES.iter().any(|start| name.starts_with(start)),
            }
        })
    }
}
