//! What a kubeconfig may ask for. Whoever can write one could otherwise run a program here, or have a local file
//! sent to a server of their choosing.

use std::collections::BTreeMap;

use seedlet_text::printable;
use wildmatch::WildMatch;

use super::{
    KubeconfigError,
    document::{Document, Exec},
};

/// What a kubeconfig may use beyond inline credentials. The default allows nothing, and suits Secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "independent permissions")]
pub struct Trust {
    /// References to local files.
    pub files: bool,
    /// `as`, `as-groups`, `as-uid` and `as-user-extra`.
    pub impersonation: bool,
    /// `insecure-skip-tls-verify`, and servers without TLS.
    pub insecure: bool,
    /// The exec plugins that may run.
    pub plugins: Vec<AllowedPlugin>,
    #[serde(skip)]
    everything: bool,
}

/// A command that a kubeconfig may run. In patterns, `*` stands for any text and `?` for one character; an argument
/// that starts with `-` matches only a pattern that does too, so a wildcard never admits a flag.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(deny_unknown_fields)]
pub struct AllowedPlugin {
    /// The command, exactly as the kubeconfig spells it.
    pub command: String,
    /// One pattern for each argument, in order.
    #[serde(default)]
    pub args: Vec<String>,
    /// The variables that it may set, each with a pattern for its value.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

impl Trust {
    /// Allows all that kubectl allows: for the operator's own files.
    pub fn everything() -> Self {
        Self {
            everything: true,
            ..Self::default()
        }
    }

    /// Checks every entry, used or not.
    pub(super) fn vet(&self, document: &Document) -> Result<(), KubeconfigError> {
        if self.everything {
            return Ok(());
        }
        let refuse = |entry: &str, name: &str, checks: &[(bool, &str, &str)]| {
            checks
                .iter()
                .find(|(violated, ..)| *violated)
                .map_or(Ok(()), |(_, field, mend)| {
                    Err(KubeconfigError::Refused(format!(
                        "{entry} {:?} uses {field}, {mend}",
                        printable(name)
                    )))
                })
        };
        let files = "which is refused unless allow.files is set";
        let insecure = "which is refused unless allow.insecure is set";
        let impersonation = "which is refused unless allow.impersonation is set";
        for entry in &document.clusters {
            let cluster = &entry.value;
            let checks = [
                (
                    !self.files && cluster.certificate_authority.is_some(),
                    "certificate-authority",
                    files,
                ),
                (
                    !self.insecure && cluster.insecure_skip_tls_verify,
                    "insecure-skip-tls-verify",
                    insecure,
                ),
                (!self.insecure && cluster.is_plain(), "a server without TLS", insecure),
            ];
            refuse("cluster", &entry.name, &checks)?;
        }
        for entry in &document.users {
            let user = &entry.value;
            let unlisted = user
                .exec
                .as_ref()
                .is_some_and(|exec| !self.plugins.iter().any(|p| p.allows(exec)));
            let checks = [
                (
                    unlisted,
                    "exec",
                    "and no entry of allow.plugins matches its command, args and env",
                ),
                (
                    user.auth_provider.is_some(),
                    "auth-provider",
                    "which only a local file may",
                ),
                (!self.files && user.token_file.is_some(), "tokenFile", files),
                (
                    !self.files && user.client_certificate.is_some(),
                    "client-certificate",
                    files,
                ),
                (!self.files && user.client_key.is_some(), "client-key", files),
                (!self.impersonation && user.as_name.is_some(), "as", impersonation),
                (!self.impersonation && user.as_uid.is_some(), "as-uid", impersonation),
                (
                    !self.impersonation && !user.as_groups.is_empty(),
                    "as-groups",
                    impersonation,
                ),
                (
                    !self.impersonation && !user.as_user_extra.is_empty(),
                    "as-user-extra",
                    impersonation,
                ),
            ];
            refuse("user", &entry.name, &checks)?;
        }
        Ok(())
    }
}

impl AllowedPlugin {
    /// Allows `command` with arguments that match `args`, and no variables.
    pub fn new(command: impl Into<String>, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            command: command.into(),
            args: args.into_iter().map(Into::into).collect(),
            env: BTreeMap::new(),
        }
    }

    fn allows(&self, exec: &Exec) -> bool {
        let fits = |pattern: &String, text: &String| {
            (!text.starts_with('-') || pattern.starts_with('-')) && WildMatch::new(pattern).matches(text)
        };
        exec.command.as_os_str() == self.command.as_str()
            && exec.args.len() == self.args.len()
            && self
                .args
                .iter()
                .zip(&exec.args)
                .all(|(pattern, arg)| fits(pattern, arg))
            && exec
                .env
                .iter()
                .all(|var| self.env.get(&var.name).is_some_and(|pattern| fits(pattern, &var.value)))
    }
}
