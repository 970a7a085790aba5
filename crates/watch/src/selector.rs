//! Label selectors in kubectl's syntax. kube has no parser for them, and lacks `<` and `>`.

use std::{collections::BTreeMap, fmt, str::FromStr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

/// The one prefix that may stand before a whole key. The fleet API selects by the labels of clusters with it.
const BEFORE_A_KEY: &str = "seed.seedlet.dev/";

/// A label selector, such as `env in (prod,staging),!paused`. The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Requirement {
    key: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

/// Why a text is not a label selector.
#[derive(Clone, Debug, thiserror::Error)]
#[error("bad label selector at {term:?}: {problem}")]
pub struct SelectorError {
    term: String,
    problem: &'static str,
}

impl Selector {
    /// Whether there is no requirement at all.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether these labels meet every requirement.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.matches_with(|key| labels.get(key).map(String::as_str))
    }

    /// Like [`matches`](Self::matches), for labels that are kept in another shape.
    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|Requirement { key, test }| test.passes(label(key)))
    }

    /// Whether an object with this label can match, whatever its other labels are.
    pub fn allows(&self, key: &str, value: &str) -> bool {
        let mut about_the_key = self.0.iter().filter(|requirement| requirement.key == key);
        about_the_key.all(|requirement| requirement.test.passes(Some(value)))
    }

    /// Each key that must have one of some values, with those values: what an index can look up.
    pub fn required_values(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.0.iter().filter_map(|requirement| match &requirement.test {
            Test::In(values) => Some((requirement.key.as_str(), values.as_slice())),
            _ => None,
        })
    }

    /// Takes out the requirements whose key starts with `prefix`, and returns them without it.
    pub fn split_off_prefixed(&mut self, prefix: &str) -> Self {
        let taken = self.0.extract_if(.., |requirement| requirement.key.starts_with(prefix));
        Self(
            taken
                .map(|Requirement { key, test }| Requirement {
                    key: key[prefix.len()..].into(),
                    test,
                })
                .collect(),
        )
    }
}

impl Test {
    fn passes(&self, value: Option<&str>) -> bool {
        let among = |values: &[String]| value.is_some_and(|value| values.iter().any(|v| v == value));
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::In(values) => among(values),
            Self::NotIn(values) => !among(values),
            Self::Exists => value.is_some(),
            Self::Absent => value.is_none(),
            Self::Above(bound) => number().is_some_and(|n| n > *bound),
            Self::Below(bound) => number().is_some_and(|n| n < *bound),
        }
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        let parse = |term: &str| {
            requirement(term.trim()).map_err(|problem| SelectorError {
                term: seedlet_text::printable(term),
                problem,
            })
        };
        terms.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

fn requirement(term: &str) -> Result<Requirement, &'static str> {
    if let Some(name) = term.strip_prefix('!') {
        return Ok(Requirement {
            key: key(name.trim())?,
            test: Test::Absent,
        });
    }
    let end = term
        .find(|c: char| c.is_whitespace() || "=!<>(".contains(c))
        .unwrap_or(term.len());
    let key = key(&term[..end])?;
    let rest = term[end..].trim();
    let number = |text: &str| {
        value(text)
            .ok()
            .and_then(|text| text.parse().ok())
            .ok_or("< and > need a number from 0")
    };
    let test = if rest.is_empty() {
        Test::Exists
    } else if let Some(text) = rest.strip_prefix("!=") {
        Test::NotIn(vec![value(text)?])
    } else if let Some(text) = rest.strip_prefix("==").or_else(|| rest.strip_prefix('=')) {
        Test::In(vec![value(text)?])
    } else if let Some(text) = rest.strip_prefix('>') {
        Test::Above(number(text)?)
    } else if let Some(text) = rest.strip_prefix('<') {
        Test::Below(number(text)?)
    } else if let Some(text) = rest.strip_prefix("notin") {
        Test::NotIn(values(text)?)
    } else if let Some(text) = rest.strip_prefix("in") {
        Test::In(values(text)?)
    } else {
        return Err("expected one of =, ==, !=, in, notin, < and > after the key");
    };
    Ok(Requirement { key, test })
}

fn is_name(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

fn is_domain(text: &str) -> bool {
    let is_part = |part: &str| {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !part.is_empty() && !part.starts_with('-') && !part.ends_with('-') && part.chars().all(is_allowed)
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

fn key(text: &str) -> Result<String, &'static str> {
    let own = text.strip_prefix(BEFORE_A_KEY).unwrap_or(text);
    let is_valid = match own.split_once('/') {
        Some((prefix, name)) => is_domain(prefix) && is_name(name),
        None => is_name(own),
    };
    if is_valid {
        Ok(text.into())
    } else {
        Err("expected a label key, such as env or example.com/tier")
    }
}

fn value(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    (text.is_empty() || is_name(text))
        .then(|| text.into())
        .ok_or("a value has at most 63 letters, digits, '-', '_' and '.', and starts and ends with a letter or digit")
}

fn values(text: &str) -> Result<Vec<String>, &'static str> {
    let list = text.trim().strip_prefix('(').and_then(|text| text.strip_suffix(')'));
    list.ok_or("in and notin need a list in parentheses")?
        .split(',')
        .map(value)
        .collect()
}

impl TryFrom<String> for Selector {
    type Error = SelectorError;

    fn try_from(text: String) -> Result<Self, SelectorError> {
        text.parse()
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = SelectorError;

    fn try_from(selector: &LabelSelector) -> Result<Self, SelectorError> {
        let mut requirements = Vec::new();
        let mut add = |name: &str, operator: &str, given: &[String]| {
            let requirement = structured(name, operator, given);
            requirements.push(requirement.map_err(|problem| SelectorError {
                term: seedlet_text::printable(name),
                problem,
            })?);
            Ok(())
        };
        for (name, value) in selector.match_labels.iter().flatten() {
            add(name, "In", std::slice::from_ref(value))?;
        }
        for expression in selector.match_expressions.iter().flatten() {
            add(
                &expression.key,
                &expression.operator,
                expression.values.as_deref().unwrap_or_default(),
            )?;
        }
        Ok(Self(requirements))
    }
}

fn structured(name: &str, operator: &str, given: &[String]) -> Result<Requirement, &'static str> {
    let values = given.iter().map(|text| value(text)).collect::<Result<Vec<_>, _>>()?;
    let test = match (operator, values.is_empty()) {
        ("In", false) => Test::In(values),
        ("NotIn", false) => Test::NotIn(values),
        ("Exists", true) => Test::Exists,
        ("DoesNotExist", true) => Test::Absent,
        _ => return Err("expected In or NotIn with values, or Exists or DoesNotExist without"),
    };
    Ok(Requirement { key: key(name)?, test })
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Requirement { key, test }) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            match test {
                Test::In(values) if values.len() == 1 => write!(f, "{key}={}", values[0]),
                Test::In(values) => write!(f, "{key} in ({})", values.join(",")),
                Test::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
                Test::Exists => write!(f, "{key}"),
                Test::Absent => write!(f, "!{key}"),
                Test::Above(bound) => write!(f, "{key}>{bound}"),
                Test::Below(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}

impl serde::Serialize for Selector {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn matches_as_kubernetes_does() {
        let labels = [("env", "prod"), ("a.io/n", "7"), ("blank", "")]
            .map(|(k, v)| (k.into(), v.into()))
            .into();
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in [
            "",
            "env=prod",
            "env == prod",
            "env in (dev, prod),!paused",
            "x!=y",
            "x notin (y)",
            "blank=",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in [
            "env=dev",
            "!env",
            "paused",
            "env notin(prod)",
            "a.io/n>7",
            "a.io/n<7",
            "env>1",
            "x=",
        ] {
            assert!(!matches(text), "{text}");
        }
        assert!(matches("a.io/n>6,a.io/n<8"));
    }

    #[test]
    fn converts_from_a_label_selector() {
        let convert = |operator: &str| {
            let expression = serde_json::json!({"key": "env", "operator": operator, "values": ["a", "b"]});
            let json = serde_json::json!({"matchLabels": {"app": "x"}, "matchExpressions": [expression]});
            Selector::try_from(&serde_json::from_value::<LabelSelector>(json).unwrap()).map(|ours| ours.to_string())
        };
        assert_eq!(convert("NotIn").unwrap(), "app=x,env notin (a,b)");
        assert!(convert("Exists").is_err() && convert("Like").is_err());
    }

    #[test]
    fn rejects_what_is_no_selector() {
        for text in [
            "env in prod",
            "env in (prod",
            "a=b,",
            "=b",
            "a b",
            "a=b=c",
            "a>x",
            "!a=b",
            "a=é",
            "a/=b",
        ] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]
        #[test]
        fn prints_what_it_parsed(text in "([ab1é/]|=|!|,| in | notin |\\(|\\)|<|>| ){0,9}") {
            if let Ok(selector) = text.parse::<Selector>() {
                prop_assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector);
            }
        }
    }
}
