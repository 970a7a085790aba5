//! What a path asks for.

use percent_encoding::percent_decode_str;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    Merged,
    Seed(String),
    Qualified,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Version,
    Health,
    CoreVersions,
    Groups,
    Group(String),
    Resources { group: String, version: String },
    SelfReview,
    Objects(Target),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub subresource: Option<String>,
}

impl View {
    pub fn seed(&self) -> Option<&str> {
        if let Self::Seed(name) = self { Some(name) } else { None }
    }
}

/// `pods`, or `deployments.apps`.
pub fn qualified(plural: &str, group: &str) -> String {
    if group.is_empty() { plural.into() } else { format!("{plural}.{group}") }
}

pub fn parse(path: &str) -> Option<(View, Route)> {
    let decoded = path.trim_matches('/').split('/').map(|part| percent_decode_str(part).decode_utf8().ok());
    let decoded: Vec<_> = decoded.collect::<Option<_>>()?;
    let parts: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
    // A slash would let a name pass for a namespace and a name.
    if parts.iter().any(|part| part.is_empty() || part.contains('/')) {
        return None;
    }
    let (view, parts) = match &parts[..] {
        ["seeds", seed, rest @ ..] => (View::Seed((*seed).into()), rest),
        ["qualified", rest @ ..] => (View::Qualified, rest),
        all => (View::Merged, all),
    };
    let route = match parts {
        ["version"] => Route::Version,
        ["healthz" | "readyz" | "livez"] => Route::Health,
        ["api"] => Route::CoreVersions,
        ["apis"] => Route::Groups,
        ["apis", group] => Route::Group((*group).into()),
        ["apis", "authorization.k8s.io", "v1", "selfsubjectaccessreviews"] => Route::SelfReview,
        ["api", version, rest @ ..] => within("", version, rest)?,
        ["apis", group, version, rest @ ..] => within(group, version, rest)?,
        _ => return None,
    };
    Some((view, route))
}

fn within(group: &str, version: &str, parts: &[&str]) -> Option<Route> {
    let (group, version) = (group.to_owned(), version.to_owned());
    let (namespace, parts) = match parts {
        [] => return Some(Route::Resources { group, version }),
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some((*namespace).to_owned()), rest),
        all => (None, all),
    };
    let part = |index: usize| parts.get(index).map(ToString::to_string);
    let subresource = parts.get(2..).filter(|rest| !rest.is_empty()).map(|rest| rest.join("/"));
    Some(Route::Objects(Target { group, version, plural: part(0)?, namespace, name: part(1), subresource }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_an_object_or_a_scope_and_no_part_hides_a_slash() {
        let namespace =
            Target { version: "v1".into(), plural: "namespaces".into(), name: Some("a:b".into()), ..Target::default() };
        assert_eq!(parse("/qualified/api/v1/namespaces/a%3Ab"), Some((View::Qualified, Route::Objects(namespace))));
        let Some((View::Seed(seed), Route::Objects(log))) = parse("/seeds/s/api/v1/namespaces/n/pods/p/log") else {
            panic!()
        };
        assert_eq!((&*seed, log.namespace.as_deref(), log.subresource.as_deref()), ("s", Some("n"), Some("log")));
        assert_eq!(parse("/api/v1/namespaces/n/pods/a%2Fb"), None);
        assert_eq!(parse("/api/v1/namespaces//pods"), None);
    }
}
