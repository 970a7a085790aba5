//! How a journal knows its command, whose arguments and input may hold secrets.

use std::{num::NonZeroU32, path::Path};

use aws_lc_rs::{digest, pbkdf2};
use serde::{Deserialize, Serialize};

/// So that a short password is not found by trying.
const ROUNDS: NonZeroU32 = NonZeroU32::new(200_000).unwrap();
const HIDDEN: &str = "(hidden)";
/// Their words are names, unless a flag stands before them.
const KNOWN_PROGRAMS: [&str; 3] = ["helm", "kubectl", "oc"];

#[derive(Serialize, Deserialize)]
pub struct Fingerprint {
    /// For people, with each value hidden.
    pub command: Vec<String>,
    salt: String,
    /// PBKDF2 with SHA-256, of the SHA-256 of all that makes the run.
    digest: String,
}

impl Fingerprint {
    pub fn new(command: &[String], whole: &[u8]) -> anyhow::Result<Self> {
        let mut salt = [0; 16];
        aws_lc_rs::rand::fill(&mut salt).map_err(|_| anyhow::anyhow!("the system gives no random numbers"))?;
        let salt = format!("{:032x}", u128::from_be_bytes(salt));
        Ok(Self {
            command: without_values(command),
            digest: derive(&salt, whole),
            salt,
        })
    }

    pub fn is_of(&self, whole: &[u8]) -> bool {
        self.digest == derive(&self.salt, whole)
    }
}

fn derive(salt: &str, whole: &[u8]) -> String {
    let mut key = [0; 16];
    let whole = digest::digest(&digest::SHA256, whole);
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA256,
        ROUNDS,
        salt.as_bytes(),
        whole.as_ref(),
        &mut key,
    );
    format!("{:032x}", u128::from_be_bytes(key))
}

fn without_values(command: &[String]) -> Vec<String> {
    let is_known = KNOWN_PROGRAMS.iter().any(|known| {
        command
            .first()
            .is_some_and(|program| Path::new(program).ends_with(known))
    });
    let is_plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-./_".contains(c));
    let is_a_flag =
        |word: &str| is_plain(word) && (word.starts_with("--") || (word.starts_with('-') && word.len() == 2));
    let mut takes_names = is_known;
    let mut shown = Vec::from_iter(command.first().cloned());
    for (before, word) in command.iter().zip(command.iter().skip(1)) {
        // What follows is another program's.
        takes_names &= before != "--";
        let is_a_name = takes_names
            && is_plain(word)
            && !word.starts_with('-')
            && (!is_a_flag(before) || ["-n", "--namespace"].contains(&before.as_str()));
        shown.push(match word.split_once('=') {
            _ if is_a_name || is_a_flag(word) || Path::new(word).exists() => word.clone(),
            Some((flag, _)) if is_a_flag(flag) => format!("{flag}={HIDDEN}"),
            _ => HIDDEN.into(),
        });
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_is_kept() {
        for (command, expected) in [
            (
                "kubectl -n shop create secret generic db --from-literal=password=hunter2",
                "kubectl -n shop create secret generic db --from-literal=(hidden)",
            ),
            (
                "helm upgrade cart src --set password=hunter2 --password hunter2 -phunter2",
                "helm upgrade cart src --set (hidden) --password (hidden) (hidden)",
            ),
            (
                "kubectl exec db -- login me hunter2",
                "kubectl exec db -- (hidden) (hidden) (hidden)",
            ),
            ("./rotate hunter2 Cargo.toml", "./rotate (hidden) Cargo.toml"),
        ] {
            let words = Vec::from_iter(command.split(' ').map(String::from));
            assert_eq!(without_values(&words).join(" "), expected);
        }
    }
}
