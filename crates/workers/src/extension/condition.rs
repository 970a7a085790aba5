//! What the `Required` condition should say.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use seedlet_gardener::{KindType, Registration};
use serde_json::{Value, json};

/// The types in use, by kind. A kind that is not known has no entry.
pub type TypesInUse = BTreeMap<&'static str, Types>;

/// The types of one kind's objects.
#[derive(Clone, Default)]
pub struct Types {
    pub names: BTreeSet<String>,
    /// Whether some object did not decode, and so may have any type.
    pub may_be_more: bool,
}

/// The kind/type pairs that make an installation required. None means that it is not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Verdict {
    pub matches: BTreeSet<String>,
    /// Whether every kind of the registration was known.
    complete: bool,
}

impl Verdict {
    /// None if nothing matches but something might.
    pub fn reach(registration: &Registration, in_use: &TypesInUse) -> Option<Self> {
        let resources = registration.resources();
        let types_of = |resource: &KindType| in_use.get(resource.kind.as_str());
        let complete = resources
            .iter()
            .all(|resource| types_of(resource).is_some_and(|types| !types.may_be_more));
        let used = resources
            .iter()
            .filter(|r| types_of(r).is_some_and(|types| types.names.contains(&r.r#type)));
        let matches: BTreeSet<_> = used.map(ToString::to_string).collect();
        (complete || !matches.is_empty()).then_some(Self { matches, complete })
    }

    fn status_and_reason(&self) -> (&'static str, &'static str) {
        if self.matches.is_empty() {
            ("False", "NoExtensionObjects")
        } else {
            ("True", "ExtensionObjectsExist")
        }
    }

    /// Whether `conditions` already say this, in any words. A partial list is no reason to replace another.
    pub fn is_stated_in(&self, conditions: &[Value]) -> bool {
        let Some(condition) = required(conditions) else {
            return false;
        };
        let (status, reason) = self.status_and_reason();
        let same_pairs = || pairs(condition).eq(&self.matches.iter().map(String::as_str).collect());
        condition["status"] == status
            && condition["reason"] == reason
            && (self.matches.is_empty() || !self.complete || same_pairs())
    }

    /// Whether it is `False` and there is no condition. Gardener reads the two alike, and a gardenlet may set none.
    pub fn goes_without_saying_in(&self, conditions: &[Value]) -> bool {
        self.matches.is_empty() && required(conditions).is_none()
    }

    /// All of `conditions`, with ours replaced or appended.
    pub fn state_in(&self, conditions: &[Value], now: Timestamp) -> Vec<Value> {
        let (status, reason) = self.status_and_reason();
        let message = if self.matches.is_empty() {
            "No object in the seed has a kind and type that this extension handles.".into()
        } else {
            format!(
                "The seed has objects that this extension handles: [{}]",
                Vec::from_iter(self.matches.clone()).join(" ")
            )
        };
        let now = json!(format!("{now:.0}"));
        let before = required(conditions).unwrap_or(&Value::Null);
        let time = |field: &str, same: bool| Some(&before[field]).filter(|at| same && at.is_string()).unwrap_or(&now);
        let ours = json!({
            "type": "Required",
            "status": status,
            "reason": reason,
            "message": message,
            "lastTransitionTime": time("lastTransitionTime", before["status"] == status),
            "lastUpdateTime": time("lastUpdateTime", before["reason"] == reason && before["message"] == message),
        });
        let mut all = conditions.to_vec();
        match all.iter_mut().find(|condition| condition["type"] == "Required") {
            Some(condition) => *condition = ours,
            None => all.push(ours),
        }
        all
    }
}

fn required(conditions: &[Value]) -> Option<&Value> {
    conditions.iter().find(|condition| condition["type"] == "Required")
}

fn pairs(condition: &Value) -> BTreeSet<&str> {
    let list = condition["message"]
        .as_str()
        .and_then(|message| message.rsplit_once('[')?.1.split_once(']'));
    list.map_or("", |(list, _)| list).split_whitespace().collect()
}

/// The condition as one line for people.
pub fn summary(conditions: &[Value]) -> String {
    required(conditions).map_or("Required: not set".into(), |condition| {
        let pairs = Vec::from_iter(pairs(condition)).join(" ");
        format!("Required: {} {pairs}", condition["status"].as_str().unwrap_or("?"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(in_use: &[(&'static str, &[&str])]) -> Option<Verdict> {
        let resources = json!([{"kind": "Worker", "type": "aws"}, {"kind": "Network", "type": "calico"}]);
        let registration = serde_json::from_value(json!({"spec": {"resources": resources}})).unwrap();
        let types = |names: &[&str]| Types {
            names: names.iter().map(ToString::to_string).collect(),
            may_be_more: false,
        };
        let in_use = in_use.iter().map(|(kind, names)| (*kind, types(names)));
        Verdict::reach(&registration, &in_use.collect())
    }

    #[test]
    fn unknown_is_not_empty() {
        assert_eq!(verdict(&[("Worker", &["gcp"])]), None);
        assert_eq!(verdict(&[("Worker", &["aws"])]).unwrap().status_and_reason().0, "True");
        assert_eq!(
            verdict(&[("Worker", &["AWS"]), ("Network", &[])])
                .unwrap()
                .status_and_reason()
                .0,
            "False"
        );
        assert_eq!(
            Verdict::reach(&Registration::default(), &TypesInUse::new())
                .unwrap()
                .status_and_reason()
                .0,
            "False"
        );
    }

    #[test]
    fn wording_and_order_cause_no_write() {
        let theirs = [
            json!({"type": "Required", "status": "True", "reason": "ExtensionObjectsExist",
            "message": "other words: [Worker/aws Network/calico]"}),
        ];
        assert!(
            verdict(&[("Worker", &["aws"]), ("Network", &["calico"])])
                .unwrap()
                .is_stated_in(&theirs)
        );
        assert!(
            verdict(&[("Worker", &["aws"])]).unwrap().is_stated_in(&theirs),
            "Network is merely unknown"
        );
        assert!(
            !verdict(&[("Worker", &["aws"]), ("Network", &[])])
                .unwrap()
                .is_stated_in(&theirs)
        );
    }

    #[test]
    fn foreign_conditions_pass_through_and_times_move_only_with_their_fields() {
        let foreign = json!({"type": "Healthy", "lastUpdateTime": null, "novel": 1});
        let at = |second| Timestamp::from_second(second).unwrap();
        let first = verdict(&[("Worker", &["aws"])])
            .unwrap()
            .state_in(std::slice::from_ref(&foreign), at(0));
        let second = verdict(&[("Worker", &["aws"]), ("Network", &["calico"])])
            .unwrap()
            .state_in(&first, at(60));
        assert_eq!((second.len(), &second[0]), (2, &foreign));
        assert_eq!(second[1]["lastTransitionTime"], "1970-01-01T00:00:00Z");
        assert_eq!(second[1]["lastUpdateTime"], "1970-01-01T00:01:00Z");
        assert!(
            second[1]["message"]
                .as_str()
                .unwrap()
                .ends_with("[Network/calico Worker/aws]")
        );
    }
}
