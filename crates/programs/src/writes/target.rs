//! What a path is about, read as the server reads it.

use std::fmt;

use percent_encoding::percent_decode_str;

use crate::proxy::is_for_a_workload;

/// An object, or all of a kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    /// Empty for the core group.
    pub group: String,
    /// Such as `v1`.
    pub version: String,
    /// None for a kind without one, or for all.
    pub namespace: Option<String>,
    /// Such as `deployments`.
    pub plural: String,
    /// None for all.
    pub name: Option<String>,
    /// Such as `scale`.
    pub subresource: Option<String>,
}

impl Target {
    /// None for any other path, and for one that a server or proxy could read in another way.
    pub fn parse(path: &str) -> Option<Self> {
        let decode = |segment| {
            percent_decode_str(segment)
                .decode_utf8()
                .ok()
                .filter(|text| !text.is_empty() && !text.contains('/'))
        };
        let decoded = path
            .strip_prefix('/')?
            .trim_end_matches('/')
            .split('/')
            .map(decode)
            .collect::<Option<Vec<_>>>()?;
        let segments = Vec::from_iter(decoded.iter().map(AsRef::as_ref));
        let (group, version, rest) = match &segments[..] {
            _ if is_for_a_workload(path) => return None,
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["watch", ..] => return None,
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, rest @ ..] => (Some(*namespace), rest),
            _ => (None, rest),
        };
        let part = |place: usize| rest.get(place).map(ToString::to_string);
        Some(Self {
            group: group.into(),
            version: version.into(),
            namespace: namespace.map(String::from),
            plural: part(0).filter(|_| rest.len() <= 3)?,
            name: part(1),
            subresource: part(2),
        })
    }

    /// Such as `deployments.apps`.
    pub fn resource(&self) -> String {
        format!("{}.{}", self.plural, self.group).trim_end_matches('.').into()
    }

    /// The object itself, without its subresource.
    pub fn object(&self) -> Self {
        Self {
            subresource: None,
            ..self.clone()
        }
    }

    /// Its path.
    pub fn path(&self) -> String {
        let root = if self.group.is_empty() {
            "api".into()
        } else {
            format!("apis/{}", self.group)
        };
        let place = self.namespace.iter().flat_map(|namespace| ["namespaces", namespace]);
        let rest = [Some(&self.plural), self.name.as_ref(), self.subresource.as_ref()]
            .into_iter()
            .flatten();
        let encode = |segment| percent_encoding::utf8_percent_encode(segment, ENCODED).to_string();
        let segments = Vec::from_iter(place.chain(rest.map(String::as_str)).map(encode));
        format!("/{root}/{}/{}", self.version, segments.join("/"))
    }

    /// Whether it is a question, which is sent as a POST and stores nothing.
    pub(super) fn is_a_review(&self) -> bool {
        ["authentication.k8s.io", "authorization.k8s.io"].contains(&self.group.as_str())
    }

    pub(super) fn is_the_same_object(&self, other: &Self) -> bool {
        (&self.group, &self.plural, &self.namespace, &self.name)
            == (&other.group, &other.plural, &other.namespace, &other.name)
    }
}

const ENCODED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_');

/// `deployments.apps/cart in shop`
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource())?;
        self.name.iter().try_for_each(|name| write!(f, "/{name}"))?;
        self.namespace
            .iter()
            .try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_one_reading_or_none() {
        for (path, object, subresource) in [
            ("/api/v1/namespaces/n/finalize", "namespaces/n", Some("finalize")),
            ("/api/v1/namespaces/n/pods", "pods in n", None),
            (
                "/apis/apps/v1/namespaces/n/deployments/d/scale",
                "deployments.apps/d in n",
                Some("scale"),
            ),
            ("/apis/g/v1/roles/system%3Anode", "roles.g/system:node", None),
        ] {
            let target = Target::parse(path).unwrap();
            assert_eq!(
                (target.to_string().as_str(), target.subresource.as_deref()),
                (object, subresource)
            );
            assert_eq!(target.path(), path);
        }
        for path in [
            "/debug/flags/v",
            "/api/v1",
            "/api/v1//pods",
            "/api/v1/nodes/n%2Fx",
            "/api/v1/nodes/n/proxy",
            "/api/v1/nodes/n/status/x",
        ] {
            assert_eq!(Target::parse(path), None, "{path}");
        }
    }
}
