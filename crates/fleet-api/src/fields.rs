//! Field selectors: those that Kubernetes supports for each kind, and two of our own for Pods.

use seedlet_fleet_store::{Collection, Form, Object, Selection};
use serde_json::Value;

use crate::{
    failure::Failure,
    route::View,
    table::{outline, pod, text},
};

const IMAGE: &str = "seedlet.dev/image";
const STATUS: &str = "seedlet.dev/status";
const MOST_TERMS: usize = 32;

/// `name`, or `name=path` where they differ, and then `:default` for a value that is left out when it is zero.
fn supported(resource: &str) -> &'static [&'static str] {
    match resource {
        "pods" => &[
            "spec.nodeName",
            "spec.restartPolicy",
            "spec.schedulerName",
            "spec.serviceAccountName",
            "spec.hostNetwork:false",
            "status.phase",
            "status.podIP",
            "status.nominatedNodeName",
            IMAGE,
            STATUS,
        ],
        "events" => &[
            "involvedObject.kind",
            "involvedObject.namespace",
            "involvedObject.name",
            "involvedObject.uid",
            "involvedObject.apiVersion",
            "involvedObject.resourceVersion",
            "involvedObject.fieldPath",
            "reason",
            "reportingComponent",
            "source=source.component",
            "type",
        ],
        "events.events.k8s.io" => &[
            "regarding.kind",
            "regarding.namespace",
            "regarding.name",
            "regarding.uid",
            "reason",
            "reportingController",
            "type",
        ],
        "secrets" => &["type"],
        "services" => &["spec.clusterIP", "spec.type"],
        "namespaces" => &["status.phase"],
        "nodes" => &["spec.unschedulable:false"],
        "replicasets.apps" | "replicationcontrollers" => &["status.replicas:0"],
        "jobs.batch" => &["status.successful=status.succeeded:0"],
        "certificatesigningrequests.certificates.k8s.io" => &["spec.signerName"],
        _ => &[],
    }
}

struct Term {
    path: String,
    default: &'static str,
    value: String,
    negated: bool,
}

/// Narrows `selection` by a field selector. Also returns whether objects will have to be decoded.
pub fn select(
    selector: &str,
    collection: &Collection,
    view: &View,
    mut selection: Selection,
) -> Result<(Selection, bool), Failure> {
    let (resource, qualified) = (collection.resource().qualified_name(), *view == View::Qualified);
    let definition = collection.definition();
    let mut terms = Vec::new();
    for (field, negated, value) in parse(selector)? {
        let built_in = supported(&resource).iter().find(|entry| entry.split(['=', ':']).next() == Some(&field));
        let is_common = ["metadata.name", "metadata.namespace"].contains(&field.as_str());
        let (path, default) = match built_in {
            Some(entry) => entry.split_once(':').unwrap_or((entry, "")),
            None if is_common || definition.selectable_fields.contains(&field) => (field.as_str(), ""),
            None => return Err(Failure::bad_request(format!("field label not supported for {resource}: {field}"))),
        };
        if field == "metadata.name" && !negated && !qualified {
            selection = selection.name(&value);
        }
        terms.push(Term { path: path.rsplit('=').next().unwrap_or(path).into(), default, value, negated });
    }
    let decodes = terms.iter().any(|term| !term.path.starts_with("metadata."));
    if !terms.is_empty() {
        selection = selection.filter(move |object| matches(&terms, object, qualified));
    }
    Ok((selection, decodes))
}

fn parse(selector: &str) -> Result<Vec<(String, bool, String)>, Failure> {
    let protected = selector.replace(r"\\", "\u{1}").replace(r"\,", "\u{2}").replace(r"\=", "\u{3}");
    let term = |term: &str| {
        let (field, value) =
            term.split_once('=').ok_or_else(|| Failure::bad_request(format!("invalid field selector: {term:?}")))?;
        let (field, negated) = field.strip_suffix('!').map_or((field, false), |field| (field, true));
        let value = value.strip_prefix('=').filter(|_| !negated).unwrap_or(value);
        Ok((field.trim().into(), negated, value.replace('\u{1}', r"\").replace('\u{2}', ",").replace('\u{3}', "=")))
    };
    let terms: Vec<_> =
        protected.split(',').filter(|term| !term.is_empty()).map(term).collect::<Result<_, Failure>>()?;
    if terms.len() > MOST_TERMS {
        Err(Failure::bad_request("a field selector has at most 32 terms"))
    } else {
        Ok(terms)
    }
}

fn matches(terms: &[Term], object: &Object, qualified: bool) -> bool {
    let (mut json, mut decoded) = (Vec::new(), None);
    terms.iter().all(|Term { path, default, value, negated }| {
        // kubectl describe asks for what refers to an object by the name that it knows, and references keep real names.
        let unqualified =
            value.strip_suffix(object.seed()).and_then(|rest| rest.strip_suffix('.')).filter(|_| qualified);
        let is_equal = match path.as_str() {
            "metadata.name" => Some(object.name()) == if qualified { unqualified } else { Some(value) },
            "metadata.namespace" => object.namespace() == value,
            _ => {
                if json.is_empty() {
                    object.write_json(Form::default(), &mut json);
                }
                let is_reference = [".name", ".uid", ".nodeName"].iter().any(|end| path.ends_with(end));
                let value = unqualified.filter(|_| is_reference).unwrap_or(value);
                // Looking for the text is twenty times cheaper than decoding, and rules most objects out.
                let is_literal = path != STATUS
                    && value != *default
                    && value.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._:".contains(&b));
                (!is_literal || memchr::memmem::find(&json, value.as_bytes()).is_some())
                    && has_value(decoded.get_or_insert_with(|| outline(&json)), path, default, value)
            }
        };
        is_equal != *negated
    })
}

fn has_value(object: &Value, path: &str, default: &str, value: &str) -> bool {
    match path {
        STATUS => pod::summarize(object).status == value,
        IMAGE => {
            let lists =
                ["containers", "initContainers", "ephemeralContainers"].map(|list| object["spec"][list].as_array());
            lists
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|container| container["image"].as_str())
                .any(|image| is_image(image, value))
        }
        _ => match path.split('.').fold(object, |parent, name| &parent[name]) {
            Value::Null => default == value,
            found => text(found) == value,
        },
    }
}

/// `nginx` finds `docker.io/library/nginx:1.27`: the registry, the tag and the digest may each be left out.
fn is_image(image: &str, wanted: &str) -> bool {
    let (tagged, digest) = image.split_once('@').unwrap_or((image, ""));
    let bare = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(tagged, |(bare, _)| bare);
    let ends_with = |form: &str| form.strip_suffix(wanted).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'));
    [image, tagged, bare, &format!("{bare}@{digest}")].into_iter().any(ends_with)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_match_by_whole_parts() {
        let image = "registry.example:5000/team/nginx:1.27@sha256:ab";
        for wanted in
            ["nginx", "nginx:1.27", "team/nginx", "registry.example:5000/team/nginx", "nginx@sha256:ab", image]
        {
            assert!(is_image(image, wanted), "{wanted}");
        }
        for other in ["ginx", "nginx:1.2", "team", "registry.example"] {
            assert!(!is_image(image, other), "{other}");
        }
    }

    #[test]
    fn operators_and_escapes_parse() {
        let terms = parse(r"a==1,b!=2\,3,c=").unwrap();
        let expected = [("a", false, "1"), ("b", true, "2,3"), ("c", false, "")];
        assert_eq!(terms, expected.map(|(field, negated, value)| (field.into(), negated, value.into())));
        assert!(parse("a").is_err());
    }
}
