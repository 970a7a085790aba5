//! Field selectors. The usual ones and four of our own for Pods are answered here, and the seeds are asked the rest.

use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::{Form, Object, Selection, text, values_at};

use crate::protocol::{failure::Failure, route::View};

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";
const IMAGE: &str = "seedlet.dev/image";
const STATUS: &str = "seedlet.dev/status";
const RESTARTED: &str = "seedlet.dev/restarted";
/// Of the supported fields, those that no view renames and no server is too old for.
const UNIVERSAL: [&str; 3] = ["type", "reason", "status.phase"];
const STEADY: &str = "seedlet.dev/steady";
const MOST_TERMS: usize = 32;

/// `name`, or `name=path|fallback` where they differ, and then `:default` for a value that is left out when it is zero.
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
            RESTARTED,
            STEADY,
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
            "source=source.component|reportingComponent",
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

/// A field selector, for one resource in one view.
pub struct Fields {
    local: Vec<Test>,
    /// The terms that only the seeds understand, each with its field.
    pub foreign: Vec<(String, String)>,
    /// Whether names carry their seed.
    qualifies_names: bool,
    view: View,
}

#[derive(Debug, PartialEq)]
struct Term {
    field: String,
    is_negated: bool,
    value: String,
}

struct Test {
    term: Term,
    /// Where the value is, with `|` before a place to try if it is empty.
    paths: String,
    default: &'static str,
    is_universal: bool,
}

impl Fields {
    /// `is_selectable` says whether a CRD declares a field.
    pub fn parse(
        selector: &str,
        resource: &Resource,
        view: &View,
        is_selectable: impl Fn(&str) -> bool,
    ) -> Result<Self, Failure> {
        let built_in = supported(&resource.qualified_name());
        let qualifies_names = view.qualifies_names_of(resource);
        let mut fields = Self {
            local: Vec::new(),
            foreign: Vec::new(),
            qualifies_names,
            view: view.clone(),
        };
        for term in parse(selector)? {
            let entry = built_in
                .iter()
                .find(|entry| entry.split(['=', ':']).next() == Some(&term.field));
            let (names, default) = match entry {
                Some(entry) => entry.split_once(':').unwrap_or((entry, "")),
                None if [NAME, NAMESPACE].contains(&&*term.field) || is_selectable(&term.field) => (&*term.field, ""),
                None => {
                    fields.foreign.push((term.field.clone(), term.to_string()));
                    continue;
                }
            };
            let paths = names.rsplit('=').next().unwrap_or(names).into();
            let is_universal = entry.is_some() && UNIVERSAL.contains(&&*term.field);
            fields.local.push(Test {
                term,
                paths,
                default,
                is_universal,
            });
        }
        Ok(fields)
    }

    /// The one name that it selects, as the reader spells it.
    pub fn name(&self) -> Option<&str> {
        let by_name = self
            .local
            .iter()
            .find(|test| test.term.field == NAME && !test.term.is_negated);
        by_name.map(|test| test.term.value.as_str())
    }

    /// The terms answered here that a seed of any version can apply too, so that it sends less. Each with its field.
    pub fn universal(&self) -> impl Iterator<Item = (String, String)> {
        let terms = self
            .local
            .iter()
            .filter(|test| test.is_universal)
            .map(|test| &test.term);
        terms.map(|term| (term.field.clone(), term.to_string()))
    }

    /// Whether objects have to be unpacked to be tested.
    pub fn is_slow(&self) -> bool {
        self.local
            .iter()
            .any(|test| ![NAME, NAMESPACE, STATUS, RESTARTED, STEADY].contains(&&*test.term.field))
    }

    /// The fields of the objects that the terms answered here depend on.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.local.iter().map(|test| match test.paths.as_str() {
            STATUS => "status.containerStatuses.state",
            RESTARTED => "status.containerStatuses.lastState",
            STEADY => "status.conditions.status",
            IMAGE => "spec.containers.image",
            paths => paths.split('|').next().unwrap_or(paths),
        })
    }

    /// Whether it tests a cell of the seeds' Tables.
    pub fn needs_cells(&self) -> bool {
        self.local
            .iter()
            .any(|test| [STATUS, RESTARTED, STEADY].contains(&&*test.term.field))
    }

    /// Applies the terms that are answered here.
    pub fn narrow(self, mut selection: Selection) -> Selection {
        selection = match self.name() {
            Some(name) if !self.qualifies_names => selection.name(name),
            Some(name) if let Some((name, seed)) = name.rsplit_once('.') => selection.name(name).seed(seed),
            _ => selection,
        };
        if self.local.is_empty() {
            selection
        } else {
            selection.filter(move |object| self.matches(object))
        }
    }

    fn matches(&self, object: &Object) -> bool {
        let mut json = Vec::new();
        self.local
            .iter()
            .all(|test| self.is_equal(test, object, &mut json) != test.term.is_negated)
    }

    /// `json` is filled with the object once some test needs it.
    fn is_equal(&self, test: &Test, object: &Object, json: &mut Vec<u8>) -> bool {
        let wanted = test.term.value.as_str();
        let without_seed = wanted
            .strip_suffix(object.seed())
            .and_then(|rest| rest.strip_suffix('.'));
        match test.paths.as_str() {
            NAME if self.qualifies_names => without_seed == Some(object.name()),
            NAME => wanted == object.name(),
            NAMESPACE if self.view == View::Unique && !wanted.is_empty() => without_seed == Some(object.namespace()),
            NAMESPACE => wanted == object.namespace(),
            STATUS => object.status() == Some(wanted),
            RESTARTED => wanted.parse() == Ok(object.has_restarted()),
            STEADY => wanted.parse() == Ok(object.is_steady()),
            paths => {
                if json.is_empty() {
                    object.write_json(Form::default(), json);
                }
                // kubectl describe asks for what refers to an object by the name that it knows.
                let is_reference = [".name", ".namespace", ".uid", ".nodeName"]
                    .iter()
                    .any(|end| paths.ends_with(end));
                let is_renamed = is_reference && matches!(self.view, View::Qualified | View::Unique);
                let json = str::from_utf8(json).unwrap_or_default();
                has_value(json, test, wanted)
                    || (is_renamed && without_seed.is_some_and(|real| has_value(json, test, real)))
            }
        }
    }
}

fn has_value(object: &str, test: &Test, wanted: &str) -> bool {
    // Looking for the text is far cheaper than finding the field, and rules most objects out.
    let is_plain = wanted
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte));
    if is_plain && wanted != test.default && !object.contains(wanted) {
        return false;
    }
    if test.paths == IMAGE {
        let spec = values_at(object, "spec").pop().unwrap_or_default();
        let lists = ["containers.image", "initContainers.image", "ephemeralContainers.image"];
        return lists
            .into_iter()
            .flat_map(|path| values_at(spec, path))
            .any(|image| is_image(&text(image), wanted));
    }
    let mut values = test
        .paths
        .split('|')
        .filter_map(|path| values_at(object, path).pop())
        .map(text);
    values
        .find(|value| !value.is_empty())
        .as_deref()
        .unwrap_or(test.default)
        == wanted
}

fn parse(selector: &str) -> Result<Vec<Term>, Failure> {
    let mut is_escaped = false;
    let texts = selector.split(|character| {
        let separates = character == ',' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        separates
    });
    let mut terms = Vec::new();
    for text in texts.filter(|text| !text.is_empty()) {
        terms.push(parse_term(text).ok_or_else(|| Failure::bad_request(format!("invalid field selector: {text:?}")))?);
    }
    if terms.len() > MOST_TERMS {
        return Err(Failure::bad_request("a field selector has at most 32 terms"));
    }
    Ok(terms)
}

fn parse_term(text: &str) -> Option<Term> {
    let (left, right) = text.split_once('=')?;
    let (field, value) = match left.strip_suffix('!') {
        Some(field) => (field, right),
        None => (left, right.strip_prefix('=').unwrap_or(right)),
    };
    Some(Term {
        field: field.trim().into(),
        is_negated: left.ends_with('!'),
        value: unescape(value)?,
    })
}

/// In a value, a backslash must come before each backslash, comma and equals sign, and before nothing else.
fn unescape(value: &str) -> Option<String> {
    let mut plain = String::new();
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => plain.push(characters.next().filter(|next| matches!(next, '\\' | ',' | '='))?),
            '=' => return None,
            other => plain.push(other),
        }
    }
    Some(plain)
}

impl std::fmt::Display for Term {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let value = self.value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        write!(f, "{}{}={value}", self.field, if self.is_negated { "!" } else { "" })
    }
}

/// `nginx` finds `docker.io/library/nginx:1.27`: the registry, the tag and the digest may each be left out.
fn is_image(image: &str, wanted: &str) -> bool {
    let (tagged, digest) = image.split_once('@').unwrap_or((image, ""));
    let bare = tagged
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(tagged, |(bare, _)| bare);
    let ends_with = |form: &str| {
        form.strip_suffix(wanted)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
    };
    [image, tagged, bare, &format!("{bare}@{digest}")]
        .into_iter()
        .any(ends_with)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_match_by_whole_parts() {
        let image = "registry.example:5000/team/nginx:1.27@sha256:ab";
        for wanted in [
            "nginx",
            "nginx:1.27",
            "team/nginx",
            "registry.example:5000/team/nginx",
            "nginx@sha256:ab",
            image,
        ] {
            assert!(is_image(image, wanted), "{wanted}");
        }
        for other in ["ginx", "nginx:1.2", "team", "registry.example"] {
            assert!(!is_image(image, other), "{other}");
        }
    }

    #[test]
    fn operators_and_escapes_parse_and_print() {
        let terms = parse(r"a==1,b!=2\,3,c=").unwrap();
        assert_eq!(
            terms[1],
            Term {
                field: "b".into(),
                is_negated: true,
                value: "2,3".into()
            }
        );
        assert_eq!(
            Vec::from_iter(terms.iter().map(Term::to_string)),
            ["a=1", r"b!=2\,3", "c="]
        );
        assert!(parse("a").is_err());
    }
}
