//! What a path asks for.

use percent_encoding::percent_decode_str;
use seedlet_client_map::discovery::Resource;

use crate::protocol::failure::Failure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    Merged,
    Seed(String),
    /// Every name is `NAME.SEED`.
    Qualified,
    /// Every namespace is `NAMESPACE.SEED`, and a name outside one is `NAME.SEED`.
    Unique,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Version,
    Health,
    CoreVersions,
    Groups,
    Group(String),
    Resources { group: String, version: String },
    OpenApi(Document),
    SelfReview(Review),
    Objects(Target),
}

/// What a client asks about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Review {
    Access,
    Rules,
    User,
}

/// A part of OpenAPI.
#[derive(Debug, PartialEq, Eq)]
pub enum Document {
    Index,
    Of { group: String, version: String },
    Version2,
}

/// Where a request reads, by the seeds' own names.
pub struct Place {
    pub seed: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub subresource: Option<String>,
    /// Whether it is the older path of a watch, as in `/api/v1/watch/pods`.
    pub is_a_watch: bool,
}

impl View {
    pub fn seed(&self) -> Option<&str> {
        if let Self::Seed(name) = self { Some(name) } else { None }
    }

    /// Whether objects of this resource are named `NAME.SEED`.
    pub fn qualifies_names_of(&self, resource: &Resource) -> bool {
        *self == Self::Qualified || (*self == Self::Unique && !resource.namespaced)
    }

    pub fn place(&self, namespace: Option<&str>) -> Result<Place, Failure> {
        let (Self::Unique, Some(qualified)) = (self, namespace) else {
            return Ok(Place {
                seed: self.seed().map(String::from),
                namespace: namespace.map(String::from),
            });
        };
        let (namespace, seed) = qualified.split_once('.').ok_or_else(|| {
            Failure::bad_request(format!(
                "in this view, namespaces are named like {qualified}.SEED; give one, or use -A"
            ))
        })?;
        Ok(Place {
            seed: Some(seed.into()),
            namespace: Some(namespace.into()),
        })
    }
}

/// `pods`, or `deployments.apps`.
pub fn qualified(plural: &str, group: &str) -> String {
    if group.is_empty() {
        plural.into()
    } else {
        format!("{plural}.{group}")
    }
}

/// Splits `/at/TIME/rest` into its time, as it is spelled, and `/rest`.
pub fn split_time(path: &str) -> (Option<&str>, &str) {
    match path.strip_prefix("/at/") {
        Some(after) => {
            let (time, rest) = after.split_at(after.find(['/', '?']).unwrap_or(after.len()));
            (Some(time), rest)
        }
        None => (None, path),
    }
}

pub fn parse(path: &str) -> Option<(View, Route)> {
    let decoded = path
        .trim_matches('/')
        .split('/')
        .map(|part| percent_decode_str(part).decode_utf8().ok());
    let decoded: Vec<_> = decoded.collect::<Option<_>>()?;
    let parts: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
    // A slash would let a name pass for a namespace and a name.
    if parts.iter().any(|part| part.is_empty() || part.contains('/')) {
        return None;
    }
    let (view, parts) = match &parts[..] {
        ["seeds", seed, rest @ ..] => (View::Seed((*seed).into()), rest),
        ["qualified", rest @ ..] => (View::Qualified, rest),
        ["unique", rest @ ..] => (View::Unique, rest),
        all => (View::Merged, all),
    };
    let route = match parts {
        ["version"] => Route::Version,
        ["healthz" | "readyz" | "livez"] => Route::Health,
        ["openapi", "v2"] => Route::OpenApi(Document::Version2),
        ["openapi", "v3"] => Route::OpenApi(Document::Index),
        ["openapi", "v3", "api", version] => Route::OpenApi(Document::Of {
            group: String::new(),
            version: (*version).into(),
        }),
        ["openapi", "v3", "apis", group, version] => Route::OpenApi(Document::Of {
            group: (*group).into(),
            version: (*version).into(),
        }),
        ["api"] => Route::CoreVersions,
        ["apis"] => Route::Groups,
        ["apis", group] => Route::Group((*group).into()),
        ["apis", "authorization.k8s.io", "v1", "selfsubjectaccessreviews"] => Route::SelfReview(Review::Access),
        ["apis", "authorization.k8s.io", "v1", "selfsubjectrulesreviews"] => Route::SelfReview(Review::Rules),
        ["apis", "authentication.k8s.io", "v1", "selfsubjectreviews"] => Route::SelfReview(Review::User),
        ["api", version, rest @ ..] => within("", version, rest)?,
        ["apis", group, version, rest @ ..] => within(group, version, rest)?,
        _ => return None,
    };
    Some((view, route))
}

fn within(group: &str, version: &str, parts: &[&str]) -> Option<Route> {
    let group = group.to_owned();
    let version = version.to_owned();
    let is_a_watch = matches!(parts, ["watch", _, ..]);
    let parts = &parts[usize::from(is_a_watch)..];
    let (namespace, parts) = match parts {
        [] => return Some(Route::Resources { group, version }),
        ["namespaces", _, "status"] => (None, parts),
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some((*namespace).to_owned()), rest),
        all => (None, all),
    };
    let part = |index: usize| parts.get(index).map(ToString::to_string);
    let subresource = parts
        .get(2..)
        .filter(|rest| !rest.is_empty())
        .map(|rest| rest.join("/"));
    Some(Route::Objects(Target {
        group,
        version,
        plural: part(0)?,
        namespace,
        name: part(1),
        subresource,
        is_a_watch,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_an_object_or_a_scope_and_no_part_hides_a_slash() {
        let namespace = Target {
            version: "v1".into(),
            plural: "namespaces".into(),
            name: Some("a:b".into()),
            ..Target::default()
        };
        assert_eq!(
            parse("/qualified/api/v1/namespaces/a%3Ab"),
            Some((View::Qualified, Route::Objects(namespace)))
        );
        let Some((View::Seed(seed), Route::Objects(log))) = parse("/seeds/s/api/v1/namespaces/n/pods/p/log") else {
            panic!()
        };
        assert_eq!(
            (&*seed, log.namespace.as_deref(), log.subresource.as_deref()),
            ("s", Some("n"), Some("log"))
        );
        assert_eq!(parse("/api/v1/namespaces/n/pods/a%2Fb"), None);
        assert_eq!(parse("/api/v1/namespaces//pods"), None);
    }
}
