//! Forwarding a request to one seed.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use http::{Request, header};
use kube::Resource as _;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use seedlet_text::{describe, printable};
use seedlet_watch::{ListWatch, ObjectKey, RawObject, Step};
use tokio::time::timeout;

use super::{ForwardError, ForwardRequest, Wanted};
use crate::{
    Collection, FieldPath, Rule, SEED_LABEL, SeedCoverage, State, Store,
    intake::{redaction::Redaction, sink::Intake},
    member::Member,
    rule::Scope,
    storage::json::{text, values_at},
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
    Failed(SeedCoverage, Option<String>),
}

impl Source {
    /// Returns the seed's name too.
    pub async fn fetch(
        self,
        store: &Store,
        request: &ForwardRequest,
        into: &Collection,
    ) -> (String, Result<Outcome, ForwardError>) {
        let mut rule = Rule::clone(&self.rule);
        // Without an object's values, the copies of them in its annotations cannot be found.
        if request.wanted == Wanted::Metadata {
            rule.prune
                .push(FieldPath(vec!["metadata".into(), "annotations".into()]));
        }
        let intake = Box::new(Intake::new(into, &self.member, self.scope.namespace(), &rule));
        // Only a list can apply the rule's selectors. For a scale, the reader has found its object first.
        let has_selectors = !self.rule.selector.is_empty() || !self.rule.field_selector.is_empty();
        let outcome = match &request.selection.name {
            Some(name) if request.wanted == Wanted::Scale || (request.wanted == Wanted::Object && !has_selectors) => {
                Ok(self.get(request, name, intake).await)
            }
            _ => self.list(store, request, intake).await,
        };
        (self.member.handle.name().into(), outcome)
    }

    async fn list(
        &self,
        store: &Store,
        request: &ForwardRequest,
        mut intake: Box<Intake>,
    ) -> Result<Outcome, ForwardError> {
        let mut query = self
            .narrowed_rule(request)
            .query(&request.resource, self.scope.namespace());
        if request.wanted == Wanted::Metadata {
            query = query.metadata_only();
        }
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
                        self.gap(failure.message, failure.code),
                        failure.refusal,
                    ));
                }
                Ok(Some(step)) => intake.take_in(step),
                Ok(None) | Err(_) => return Ok(self.silent()),
            }
            store.check_room_for_forwarded()?;
        }
    }

    /// The rule, with what the reader selects and the seed can know of.
    fn narrowed_rule(&self, request: &ForwardRequest) -> Rule {
        let mut rule = Rule::clone(&self.rule);
        let mut terms: Vec<_> = request.fields.iter().map(|(_, term)| term.clone()).collect();
        let is_plain = |name: &&String| !name.contains([',', '=', '\\']);
        terms.extend(
            request
                .selection
                .name
                .iter()
                .filter(is_plain)
                .map(|name| format!("metadata.name={name}")),
        );
        terms.extend(Some(rule.field_selector.clone()).filter(|selector| !selector.is_empty()));
        rule.field_selector = terms.join(",");

        let mut labels = request.selection.labels.clone();
        labels.split_off_prefixed(SEED_LABEL);
        if !labels.is_empty() && !Redaction::new(&rule, &request.resource).touch("metadata.labels") {
            let both = format!("{},{labels}", rule.selector).trim_start_matches(',').parse();
            rule.selector = both.unwrap_or(rule.selector);
        }
        rule
    }

    async fn get(&self, request: &ForwardRequest, name: &str, mut intake: Box<Intake>) -> Outcome {
        let encode = |part| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string();
        let objects = RawObject::url_path(
            &request.resource.api_resource(),
            self.scope.namespace().map(encode).as_deref(),
        );
        let below = if request.wanted == Wanted::Scale { "/scale" } else { "" };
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
            Ok(Ok(_)) => Outcome::Failed(self.gap("the answer did not decode", None), None),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => Outcome::Answered(intake, None),
            Ok(Err(kube::Error::Api(status))) => {
                let said = printable(&status.message);
                Outcome::Failed(self.gap(&said, Some(status.code)), Some(said))
            }
            Ok(Err(error)) => Outcome::Failed(self.gap(describe(&error), None), None),
            Err(_) => self.silent(),
        }
    }

    fn silent(&self) -> Outcome {
        let gap = self.gap(format!("no answer within {PATIENCE:?}"), None);
        Outcome::Failed(SeedCoverage { is_silent: true, ..gap }, None)
    }

    fn gap(&self, reason: impl Into<String>, code: Option<u16>) -> SeedCoverage {
        SeedCoverage {
            code,
            ..SeedCoverage::new(self.member.handle.name(), State::Missing, reason)
        }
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
