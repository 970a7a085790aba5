//! Where key material is, and how to know a copy of it.

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use seedlet_client_map::discovery::Resource;

use crate::cuts::Cut;

const OF_A_SECRET: &[(&str, Cut)] = &[("data", Cut::EmptyValues), ("stringData", Cut::Hide)];
const OF_A_SHOOT: &str = "spec.kubernetes.kubeAPIServer.oidcConfig.clientAuthentication.secret";

/// Where an object has annotations. A Cluster holds a whole Shoot.
pub const ANNOTATIONS: [&str; 2] = ["metadata.annotations", "spec.shoot.metadata.annotations"];

/// The fields that hold key material, by resource. A path passes through lists.
const KEY_MATERIAL: &[(&str, &[(&str, Cut)])] = &[
    ("secrets", OF_A_SECRET),
    ("internalsecrets.core.gardener.cloud", OF_A_SECRET),
    (
        "shootstates.core.gardener.cloud",
        &[
            ("spec.gardener.data", Cut::Hide),
            ("spec.extensions.state", Cut::Hide),
            ("spec.resources.data", Cut::Hide),
        ],
    ),
    (
        "operatingsystemconfigs.extensions.gardener.cloud",
        &[
            ("spec.files.content.inline.data", Cut::Hide),
            ("status.extensionFiles.content.inline.data", Cut::Hide),
        ],
    ),
    (
        "workers.extensions.gardener.cloud",
        &[("spec.pools.userData", Cut::Hide)],
    ),
    ("shoots.core.gardener.cloud", &[(OF_A_SHOOT, Cut::Hide)]),
    // The second path finds it in an annotation of the copied Shoot.
    (
        "clusters.extensions.gardener.cloud",
        &[
            (
                "spec.shoot.spec.kubernetes.kubeAPIServer.oidcConfig.clientAuthentication.secret",
                Cut::Hide,
            ),
            (OF_A_SHOOT, Cut::Hide),
        ],
    ),
];

/// Annotations in which tools keep a copy of an object. Some are compressed, so no search would find the values.
pub const COPY_ANNOTATIONS: &[&str] = &[
    "banzaicloud.com/last-applied",
    "kapp.k14s.io/original",
    "kopf.zalando.org/last-handled-configuration",
    "kubectl.kubernetes.io/last-applied-configuration",
    "metacontroller.k8s.io/last-applied-configuration",
    "objectset.rio.cattle.io/applied",
    "openshift.io/token-secret.value",
];

/// A shorter value, such as `admin` or `default`, may stand in an annotation by chance.
const SHORTEST_VALUE: usize = 8;
const SHORTEST_LINE: usize = 32;

pub fn paths_of(resource: &Resource) -> &'static [(&'static str, Cut)] {
    let name = resource.qualified_name();
    KEY_MATERIAL
        .iter()
        .find(|(known, _)| *known == name)
        .map_or(&[], |(_, paths)| paths)
}

/// Whether the resource is there to hold secrets, and not one that sometimes does.
pub fn is_a_secret(resource: &Resource) -> bool {
    paths_of(resource) == OF_A_SECRET
}

/// Looks for some values in other texts, in the forms that a copy would have.
pub struct Finder(Option<AhoCorasick>);

impl Finder {
    /// `longest_text` spares the work for values that could not fit.
    pub fn new(values: &[String], longest_text: usize) -> Self {
        let forms = values
            .iter()
            .flat_map(|value| forms(value))
            .filter(|form| form.len() <= longest_text);
        // The other kinds take far more memory, and this one is used for a few texts only.
        Self(
            AhoCorasick::builder()
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .build(forms)
                .ok(),
        )
    }

    /// Whether `text` holds one of the values. If it cannot tell, it says yes.
    pub fn is_in(&self, text: &str) -> bool {
        let Some(finder) = &self.0 else { return true };
        finder.is_match(text)
            || BASE64_STANDARD
                .decode(text.trim())
                .is_ok_and(|decoded| finder.is_match(&decoded))
    }
}

/// A value as it is, in base64, and as what it stands for if it is base64 itself.
fn forms(value: &str) -> Vec<Vec<u8>> {
    let mut forms = Vec::new();
    if value.len() >= SHORTEST_VALUE {
        forms.extend(spellings(value));
        forms.push(BASE64_STANDARD_NO_PAD.encode(value).into());
    }
    if let Some(decoded) = BASE64_STANDARD
        .decode(value)
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok())
        && decoded.trim().len() >= SHORTEST_VALUE
    {
        forms.extend(spellings(&decoded));
    }
    forms.retain(|form| form.len() >= SHORTEST_VALUE);
    forms
}

/// A text alone, inside a JSON string, and by its longest line, which survives indenting.
fn spellings(text: &str) -> Vec<Vec<u8>> {
    let text = text.trim().trim_end_matches('=');
    let quoted = serde_json::Value::from(text).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    let in_gos_json = in_json
        .replace('<', r"\u003c")
        .replace('>', r"\u003e")
        .replace('&', r"\u0026");
    let longest_line = text.lines().map(str::trim).max_by_key(|line| line.len());

    let mut spellings = vec![text.into(), in_json.into(), in_gos_json.into()];
    spellings.extend(longest_line.filter(|line| line.len() >= SHORTEST_LINE).map(Vec::from));
    spellings.dedup();
    spellings
}
