//! What is wanted of an object, as a hash: all but its status, and what changes with that.

use std::num::NonZeroU64;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    SEED_LABEL,
    storage::{
        json::{Member, find, members},
        object::{NAME_ANNOTATION, VERSION_ANNOTATION},
    },
};

/// Equal for two states of an object that differ only in their status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Intent(NonZeroU64);

/// An object, cut into its members.
pub struct Sliced<'a> {
    pub top: Vec<Member<'a>>,
    pub metadata: Vec<Member<'a>>,
    pub labels: Vec<Member<'a>>,
    pub annotations: Vec<Member<'a>>,
}

impl Intent {
    /// None if the object has no status.
    pub fn of(json: &str) -> Option<Self> {
        Sliced::new(json).ok()?.intent()
    }
}

impl<'a> Sliced<'a> {
    pub fn new(json: &'a str) -> serde_json::Result<Self> {
        let top = members(json)?;
        let metadata = members(find(&top, "metadata"))?;
        Ok(Self {
            labels: members(find(&metadata, "labels"))?,
            annotations: members(find(&metadata, "annotations"))?,
            top,
            metadata,
        })
    }

    /// The same for an object as its seed sent it, and as we serve it.
    pub fn intent(&self) -> Option<Intent> {
        if find(&self.top, "status") == "null" {
            return None;
        }
        let of_metadata = [
            "name",
            "namespace",
            "resourceVersion",
            "managedFields",
            "labels",
            "annotations",
        ];
        let parts: [(_, &[&str]); 4] = [
            (&self.top, &["kind", "apiVersion", "metadata", "status"]),
            (&self.metadata, &of_metadata),
            (&self.labels, &[SEED_LABEL]),
            (&self.annotations, &[VERSION_ANNOTATION, NAME_ANNOTATION]),
        ];
        let mut hash = 0;
        for (members, except) in parts {
            for (name, value) in members.iter().filter(|(name, _)| !except.contains(&&**name)) {
                hash = xxh3_64_with_seed(name.as_bytes(), hash);
                hash = xxh3_64_with_seed(value.as_bytes(), hash);
            }
            // So that a label which becomes an annotation counts.
            hash = hash.wrapping_add(1);
        }
        NonZeroU64::new(hash).map(Intent)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn intent(metadata: &Value, spec: u8, status: u8) -> Intent {
        Intent::of(&json!({"metadata": metadata, "spec": spec, "status": status}).to_string()).unwrap()
    }

    #[test]
    fn only_a_status_and_what_comes_with_it_leaves_the_intent() {
        let first = intent(&json!({"resourceVersion": "1", "labels": {"a": "b"}}), 1, 1);
        let served = json!({
            "name": "x",
            "managedFields": [{"manager": "kubelet"}],
            "labels": {SEED_LABEL: "eu", "a": "b"},
            "annotations": {VERSION_ANNOTATION: "2"},
        });
        assert_eq!(intent(&served, 1, 2), first);
        assert_ne!(intent(&served, 2, 1), first);
        for metadata in [
            json!({}),
            json!({"labels": {"a": "c"}}),
            json!({"labels": {"c": "b"}}),
            json!({"annotations": {"a": "b"}}),
            json!({"labels": {"a": "b"}, "finalizers": ["f"]}),
        ] {
            assert_ne!(intent(&metadata, 1, 1), first, "{metadata}");
        }
        assert_eq!(Intent::of(r#"{"data":{}}"#), None);
    }
}
