//! One request of an errand.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use http::{Request, header};
use kube::Resource as _;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use seedlet_text::{describe, printable};
use seedlet_watch::{ListWatch, ObjectKey, RawObject, Step};
use tokio::time::timeout;

use super::{Errand, ExcerptError};
use crate::{
    Collection, Gap, Rule, SEED_LABEL, Store,
    cuts::Cuts,
    intake::Intake,
    json::{text, values_at},
    member::{Member, Scope},
};

/// A seed that sends nothing for this long is left out.
const PATIENCE: Duration = Duration::from_secs(10);
const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1,application/json";

/// One seed, or one namespace of it.
pub struct Source {
    pub member: Arc<Member>,
    pub client: kube::Client,
    pub rule: Arc<Rule>,
    pub scope: Scope,
}

pub enum Outcome {
    /// After a list, with the stream that can go on to watch.
    Answered(Box<Intake>, Option<BoxStream<'static, Step>>),
    /// With what the seed said, if it refused.
    Failed(Gap, Option<String>),
}

impl Source {
    /// Returns the seed's name too.
    pub async fn fetch(
        self,
        store: &Store,
        errand: &Errand,
        into: &Collection,
    ) -> (String, Result<Outcome, ExcerptError>) {
        let intake = Box::new(Intake::new(into, &self.member, self.scope.namespace(), &self.rule));
        // Only a list can apply the rule's selectors. For a scale, the reader has found its object first.
        let has_selectors = !self.rule.selector.is_empty() || !self.rule.field_selector.is_empty();
        let outcome = match &errand.selection.name {
            Some(name) if errand.is_scale || (errand.is_get && !has_selectors) => {
                Ok(self.get(errand, name, intake).await)
            }
            _ => self.list(store, errand, intake).await,
        };
        (self.member.handle.name().into(), outcome)
    }

    async fn list(&self, store: &Store, errand: &Errand, mut intake: Box<Intake>) -> Result<Outcome, ExcerptError> {
        let query = self
            .narrowed_rule(errand)
            .query(&errand.resource, self.scope.namespace());
        let mut steps = store
            .0
            .list_turns
            .pace(ListWatch::new(self.client.clone(), query).boxed());
        loop {
            match timeout(PATIENCE, steps.next()).await {
                Ok(Some(Step::ListEnded)) => {
                    intake.take_in(Step::ListEnded);
                    return Ok(Outcome::Answered(intake, Some(steps)));
                }
                Ok(Some(Step::Stale(failure))) => {
                    return Ok(Outcome::Failed(
                        self.gap(failure.message).refused(failure.code),
                        failure.refusal,
                    ));
                }
                Ok(Some(step)) => intake.take_in(step),
                Ok(None) | Err(_) => return Ok(self.silent()),
            }
            store.check_room_for_excerpts()?;
        }
    }

    /// The rule, with what the reader selects and the seed can know of.
    fn narrowed_rule(&self, errand: &Errand) -> Rule {
        let mut rule = Rule::clone(&self.rule);
        let mut terms: Vec<_> = errand.fields.iter().map(|(_, term)| term.clone()).collect();
        let is_plain = |name: &&String| !name.contains([',', '=', '\\']);
        terms.extend(
            errand
                .selection
                .name
                .iter()
                .filter(is_plain)
                .map(|name| format!("metadata.name={name}")),
        );
        terms.extend(Some(rule.field_selector.clone()).filter(|selector| !selector.is_empty()));
        rule.field_selector = terms.join(",");

        let mut labels = errand.selection.labels.clone();
        labels.split_off_prefixed(SEED_LABEL);
        if !labels.is_empty() && !Cuts::new(&rule, &errand.resource).touch("metadata.labels") {
            let both = format!("{},{labels}", rule.selector).trim_start_matches(',').parse();
            rule.selector = both.unwrap_or(rule.selector);
        }
        rule
    }

    async fn get(&self, errand: &Errand, name: &str, mut intake: Box<Intake>) -> Outcome {
        let encode = |part| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string();
        let objects = RawObject::url_path(
            &errand.resource.api_resource(),
            self.scope.namespace().map(encode).as_deref(),
        );
        let below = if errand.is_scale { "/scale" } else { "" };
        let request = Request::get(format!("{objects}/{}{below}?includeObject=Object", encode(name)));
        let answer = async {
            let request = request
                .header(header::ACCEPT, TABLE)
                .body(Vec::new())
                .map_err(kube::Error::HttpError)?;
            self.client.request_text(request).await
        };
        match timeout(PATIENCE, answer).await {
            Ok(Ok(answer)) if store_answer(&answer, self.scope.namespace(), name, &mut intake) => {
                Outcome::Answered(intake, None)
            }
            Ok(Ok(_)) => Outcome::Failed(self.gap("the answer did not decode"), None),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => Outcome::Answered(intake, None),
            Ok(Err(kube::Error::Api(status))) => {
                let said = printable(&status.message);
                Outcome::Failed(self.gap(&said).refused(Some(status.code)), Some(said))
            }
            Ok(Err(error)) => Outcome::Failed(self.gap(describe(&error)), None),
            Err(_) => self.silent(),
        }
    }

    fn silent(&self) -> Outcome {
        Outcome::Failed(self.gap(format!("no answer within {PATIENCE:?}")), None)
    }

    fn gap(&self, reason: impl Into<String>) -> Gap {
        Gap::missing(self.member.handle.name(), reason)
    }
}

/// Takes a Table of one row, or the plain object. Returns whether it was either.
fn store_answer(answer: &str, namespace: Option<&str>, name: &str, intake: &mut Intake) -> bool {
    let answer = answer.trim();
    let key = ObjectKey::new(namespace.unwrap_or_default(), name);
    let at = |path| values_at(answer, path).pop();
    if !at("apiVersion").is_some_and(|version| text(version).starts_with("meta.k8s.io/")) {
        return intake.put(answer, None, &key);
    }
    intake.set_columns(
        at("columnDefinitions")
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default(),
    );
    at("rows.object").is_some_and(|object| intake.put(object, at("rows.cells"), &key))
}
