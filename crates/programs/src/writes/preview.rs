//! What a program's writes would have done, and where it has noticed that they did not.

use http::StatusCode;
use serde_json::Value;

use super::Target;

/// What is known of one dry run.
#[derive(Default)]
pub struct Preview {
    /// In the order of the writes.
    pub effects: Vec<Effect>,
    /// The first write that was not made, and that the program then met the lack of.
    missed: Option<String>,
    /// Whether a write has failed that would have failed anyway.
    has_a_real_failure: bool,
}

/// One write that the server would have accepted. The objects are whole, with their secrets.
pub struct Effect {
    /// It has a name.
    pub target: Target,
    /// None for a creation. Null if it may not be read.
    pub old: Option<Value>,
    /// None for a deletion.
    pub new: Option<Value>,
}

impl Preview {
    /// For a program that has failed: why, if that is only because its writes were not made.
    pub fn excuse(&self) -> Option<String> {
        // A program looks for a kind in the discovery documents, and sends nothing that could fail.
        let definition = || {
            let mut created = self.effects.iter().filter(|effect| effect.old.is_none());
            let definition = created.find(|effect| effect.target.plural == "customresourcedefinitions")?;
            Some(format!(
                "perhaps only because this is a dry run: {} was not really created",
                definition.target
            ))
        };
        let likely = self
            .missed
            .as_ref()
            .map(|missed| format!("most likely only because this is a dry run: {missed}"));
        likely.or_else(definition).filter(|_| !self.has_a_real_failure)
    }

    pub(super) fn latest(&self, target: &Target) -> Option<&Effect> {
        self.effects
            .iter()
            .rfind(|effect| effect.target.is_the_same_object(target))
    }

    pub(super) fn has_created(&self, target: &Target) -> bool {
        self.latest(target).is_some_and(|effect| effect.old.is_none())
    }

    pub(super) fn has_deleted(&self, target: &Target) -> bool {
        self.latest(target).is_some_and(|effect| effect.new.is_none())
    }

    /// A program that watches what it has written waits for something that never comes. Returns whether it does.
    pub(super) fn note_watch(&mut self, watched: &Target) -> bool {
        let is_watched = |Effect { target, .. }: &&Effect| {
            let is_in_reach = |wanted: &Option<String>, has| wanted.is_none() || wanted == has;
            target.resource() == watched.resource()
                && is_in_reach(&watched.namespace, &target.namespace)
                && is_in_reach(&watched.name, &target.name)
        };
        let Some(Effect { target, .. }) = self.effects.iter().find(is_watched) else {
            return false;
        };
        self.missed
            .get_or_insert(format!("{target} was not really written, and it waited for that"));
        true
    }

    /// `answer` is the server's Status.
    pub(super) fn note_failure(&mut self, target: &Target, code: StatusCode, answer: &Value, is_a_write: bool) {
        let message = answer["message"].as_str().unwrap_or_default();
        let concerns = |effect: &&Effect| {
            let Target { plural, name, .. } = &effect.target;
            let name = name.as_deref().unwrap_or_default();
            let is_its_kind = plural == "customresourcedefinitions" && name == target.resource();
            // As a Pod's ServiceAccount is, or its namespace.
            let is_needed = is_a_write && message.contains(&format!("\"{name}\" not found"));
            match code {
                StatusCode::CONFLICT => effect.new.is_none() && message.contains(&format!("\"{name}\" already exists")),
                StatusCode::NOT_FOUND | StatusCode::FORBIDDEN if effect.old.is_none() => {
                    let is_it = code == StatusCode::NOT_FOUND && effect.target.is_the_same_object(target);
                    is_it || is_its_kind || is_needed
                }
                _ => false,
            }
        };
        match self.effects.iter().find(concerns) {
            Some(Effect { target, old, .. }) => {
                let verb = if old.is_none() { "created" } else { "deleted" };
                self.missed.get_or_insert(format!("{target} was not really {verb}"));
            }
            None => self.has_a_real_failure |= is_a_write,
        }
    }
}
