//! Whether a live object is as a controller wants it, as far as that can be told without asking the server.

use seedlet_text::parse_quantity;
use serde_json::Value;

/// The fields of Kubernetes' own kinds that are quantities, or maps of them. The server stores `0.5` as `500m`.
const QUANTITIES: [&str; 14] = [
    "averageValue",
    "capacity",
    "default",
    "defaultRequest",
    "divisor",
    "hard",
    "limits",
    "max",
    "maxLimitRequestRatio",
    "min",
    "overhead",
    "podFixed",
    "requests",
    "sizeLimit",
];

/// The paths of the wanted fields that may not be as wanted. Any value may be secret, so it has none.
#[derive(Debug, Default, PartialEq)]
pub struct Comparison {
    /// The live object lacks them, or has them otherwise.
    pub differing: Vec<String>,
    /// The live object has more there, and we have lost the field. It may be a default, or a change that an apply
    /// would undo.
    pub doubtful: Vec<String>,
}

impl Comparison {
    /// `owned` has the fields that we own, as `FieldsV1`. Whoever changes a part of an atomic field takes all of it.
    pub fn of(wanted: &Value, live: &Value, owned: Option<&Value>) -> Self {
        let mut comparison = Self::default();
        let is_plain_text = wanted["kind"] == "ConfigMap" || wanted["kind"] == "Secret";
        for (name, value) in wanted.as_object().into_iter().flatten() {
            let field = Field {
                path: name.clone(),
                wanted: value,
                live: &live[name],
                owned: Ownership::Parts(owned.unwrap_or(&Value::Null)).of(name),
                values: if is_plain_text || name == "metadata" {
                    Values::Text
                } else {
                    Values::Any
                },
            };
            comparison.add(&field);
        }
        comparison
    }

    pub fn paths(self) -> Vec<String> {
        [self.differing, self.doubtful].concat()
    }

    fn add(&mut self, field: &Field) {
        let before = self.differing.len();
        match field.wanted {
            Value::Object(fields) if fields.is_empty() && field.live.is_null() && !field.is_ours() => {
                self.differing.push(field.path.clone());
            }
            Value::Object(fields) => fields.keys().for_each(|name| self.add(&field.member(name))),
            Value::Array(items) if field.is_a_map_or_set() => {
                for index in 0..items.len() {
                    self.add(&field.keyed_item(index));
                }
            }
            Value::Array(items) if field.live.as_array().map_or(0, Vec::len) != items.len() => {
                self.differing.push(field.path.clone());
            }
            Value::Array(items) => (0..items.len()).for_each(|index| self.add(&field.item(index, index))),
            _ if !field.has_its_value() => self.differing.push(field.path.clone()),
            _ => {}
        }
        let is_lost = matches!(field.owned, Ownership::Lost) && field.path != "metadata";
        if is_lost && self.differing.len() == before && field.wanted != field.live {
            self.doubtful.push(field.path.clone());
        }
    }
}

struct Field<'a> {
    path: String,
    wanted: &'a Value,
    live: &'a Value,
    owned: Ownership<'a>,
    values: Values,
}

#[derive(Clone, Copy)]
enum Ownership<'a> {
    /// We own the parts that this `FieldsV1` names. If it names none, we own it whole.
    Parts(&'a Value),
    /// It is within a field that we own whole.
    Within,
    Lost,
    /// It is within a field that we have lost.
    WithinLost,
}

#[derive(Clone, Copy, PartialEq)]
enum Values {
    Any,
    Quantities,
    /// Its keys are anyone's words, and say nothing of its values.
    Text,
}

impl Ownership<'_> {
    fn of(self, name: &str) -> Self {
        match self {
            Self::Parts(parts) if parts.as_object().is_some_and(serde_json::Map::is_empty) => Self::Within,
            Self::Parts(parts) => parts.get(format!("f:{name}")).map_or(Self::Lost, Self::Parts),
            Self::Within => Self::Within,
            Self::Lost | Self::WithinLost => Self::WithinLost,
        }
    }
}

impl<'a> Field<'a> {
    fn member(&self, name: &str) -> Self {
        let is_known = self.values == Values::Any && QUANTITIES.contains(&name);
        Self {
            path: format!("{}.{name}", self.path),
            wanted: &self.wanted[name],
            live: &self.live[name],
            owned: self.owned.of(name),
            values: if is_known { Values::Quantities } else { self.values },
        }
    }

    fn item(&self, index: usize, live_index: usize) -> Self {
        Self {
            path: format!("{}[{index}]", self.path),
            wanted: &self.wanted[index],
            live: &self.live[live_index],
            owned: if self.is_ours() {
                Ownership::Within
            } else {
                Ownership::WithinLost
            },
            // The `limits` of a LimitRange are a list, and no map of quantities.
            values: if self.values == Values::Text {
                Values::Text
            } else {
                Values::Any
            },
        }
    }

    /// An item of a list to which others may add their own.
    fn keyed_item(&self, index: usize) -> Self {
        let wanted = &self.wanted[index];
        // A key's field that we leave out, such as a port's protocol, has its default.
        let fits = |(key, _): &(Value, _)| match key.as_object() {
            Some(fields) => fields
                .iter()
                .all(|(name, value)| wanted[name].is_null() || wanted[name] == *value),
            None => key == wanted,
        };
        let is_exact = |(key, _): &(Value, _)| has_key(wanted, key);
        let Some((key, parts)) = self.keys().filter(fits).max_by_key(is_exact) else {
            return Self {
                live: &Value::Null,
                owned: Ownership::WithinLost,
                ..self.item(index, index)
            };
        };
        let mut live = self.live.as_array().into_iter().flatten();
        let live_index = live.position(|item| has_key(item, &key));
        Self {
            owned: Ownership::Parts(parts),
            ..self.item(index, live_index.unwrap_or(usize::MAX))
        }
    }

    /// The items that we own, each by its key or its value.
    fn keys(&self) -> impl Iterator<Item = (Value, &'a Value)> + use<'a> {
        let parts = match self.owned {
            Ownership::Parts(parts) => parts.as_object(),
            _ => None,
        };
        parts.into_iter().flatten().filter_map(|(name, parts)| {
            let key = name.strip_prefix("k:").or(name.strip_prefix("v:"))?;
            Some((serde_json::from_str(key).ok()?, parts))
        })
    }

    fn is_a_map_or_set(&self) -> bool {
        self.keys().next().is_some()
    }

    fn is_ours(&self) -> bool {
        matches!(self.owned, Ownership::Parts(_) | Ownership::Within)
    }

    fn has_its_value(&self) -> bool {
        let quantity = |value: &Value| parse_quantity(value.as_str()?);
        let is_zero = *self.wanted == false || *self.wanted == 0 || *self.wanted == "";
        match self.live {
            live if live == self.wanted => true,
            _ if self.values == Values::Quantities && quantity(self.wanted).is_some() => {
                quantity(self.wanted) == quantity(self.live)
            }
            // The server leaves most zero values out. Had someone removed this one, we would have lost it.
            Value::Null => is_zero && self.is_ours(),
            _ => false,
        }
    }
}

fn has_key(item: &Value, key: &Value) -> bool {
    match key.as_object() {
        Some(fields) => fields.iter().all(|(name, value)| item[name] == *value),
        None => item == key,
    }
}

/// Where two objects differ, either way.
pub fn changed_paths(before: &Value, after: &Value) -> Vec<String> {
    let (Some(ours), Some(theirs)) = (before.as_object(), after.as_object()) else {
        return Vec::new();
    };
    let mut paths = Vec::new();
    let added = theirs.keys().filter(|name| !ours.contains_key(*name));
    for name in ours.keys().chain(added).filter(|name| before[name] != after[name]) {
        let below = changed_paths(&before[name], &after[name]);
        paths.extend(below.iter().map(|path| format!("{name}.{path}")));
        paths.extend(below.is_empty().then(|| name.clone()));
    }
    paths
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `owned` has what we own of `spec`.
    fn compare(wanted: &Value, live: &Value, owned: &Value) -> (Vec<String>, Vec<String>) {
        let owned = json!({"f:spec": owned});
        let found = Comparison::of(&json!({"spec": wanted}), &json!({"spec": live}), Some(&owned));
        (found.differing, found.doubtful)
    }

    #[test]
    fn defaults_and_the_items_of_others_are_no_difference_and_other_values_are() {
        let wanted = json!({"ports": [{"port": 80, "name": "web"}]});
        let owned = json!({"f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:name": {}}}});
        let live = |name: &str| {
            let ours = json!({"port": 80, "protocol": "TCP", "name": name});
            json!({"ports": [{"port": 81, "protocol": "TCP"}, ours], "clusterIP": "10.0.0.1"})
        };
        assert_eq!(compare(&wanted, &live("web"), &owned), (vec![], vec![]));
        assert_eq!(compare(&wanted, &live("other"), &owned).0, ["spec.ports[0].name"]);
        let another_port = json!({"ports": [{"port": 81}]});
        assert_eq!(compare(&another_port, &live("web"), &owned).0, ["spec.ports[0].port"]);
    }

    #[test]
    fn more_in_an_atomic_field_is_in_doubt_once_we_have_lost_it() {
        let wanted = json!({"ingress": [{"from": [{"podSelector": {}}]}], "podSelector": {}});
        let live = json!({"ingress": [{"from": [{"podSelector": {}, "namespaceSelector": {}}]}], "podSelector": {}});
        let lost = json!({"f:podSelector": {}});
        assert_eq!(compare(&wanted, &live, &lost), (vec![], vec!["spec.ingress".into()]));
        assert_eq!(compare(&wanted, &wanted, &lost), (vec![], vec![]));
        assert_eq!(compare(&wanted, &json!({"podSelector": {}}), &lost).0, ["spec.ingress"]);
        assert_eq!(
            compare(
                &wanted,
                &json!({"ingress": wanted["ingress"]}),
                &json!({"f:ingress": {}})
            )
            .0,
            ["spec.podSelector"]
        );
    }

    #[test]
    fn only_quantities_are_compared_as_numbers() {
        let of = |value: &str| json!({"requests": {"cpu": value}, "env": [{"value": value}]});
        assert_eq!(compare(&of("0.5"), &of("500m"), &json!({})).0, ["spec.env[0].value"]);
        assert_eq!(compare(&of("0.6"), &of("500m"), &json!({})).0.len(), 2);
        let map = |value: &str| json!({"kind": "ConfigMap", "data": {"max": value}});
        assert_eq!(Comparison::of(&map("1000"), &map("1k"), None).differing, ["data.max"]);
    }
}
