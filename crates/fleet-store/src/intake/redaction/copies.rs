//! How to know a copy of a credential.

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};

/// Where an object has annotations. A Cluster holds a whole Shoot.
pub const ANNOTATIONS: [&str; 2] = ["metadata.annotations", "spec.shoot.metadata.annotations"];

/// Annotations in which tools keep a copy of an object. Some are compressed, so no search would find the values.
pub const COPY_ANNOTATIONS: &[&str] = &[
    "banzaicloud.com/last-applied",
    "cluster.x-k8s.io/conversion-data",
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

/// Whether a text is compressed, or has a Secret's values at any depth of JSON or YAML. They may be former ones.
pub fn looks_like_a_copy(text: &str) -> bool {
    const GZIP_IN_BASE64: &str = "H4sI";
    let is_a_field = |name: &&str| {
        text.contains(&format!("\"{name}\":")) || text.lines().any(|line| line.trim().starts_with(&format!("{name}:")))
    };
    text.starts_with(GZIP_IN_BASE64) || ["data", "stringData"].iter().any(is_a_field)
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
