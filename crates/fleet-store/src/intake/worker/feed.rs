//! One watch on a seed.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use seedlet_pacing::Backoff;
use seedlet_watch::{Checkpoint, ListWatch, Query, RawObject, Step, WatchFailure};
use serde_json::Value;

use super::recording::Recording;
use crate::{
    Collection, Rule,
    intake::sink::Intake,
    member::{Definition, Member},
    past::{Archive, Tap},
    rule::Scope,
};

/// A user may be refused in hundreds of namespaces, and each try shows in the seed's audit log.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(60);

pub struct Feed {
    pub collection: Collection,
    pub subject: Subject,
    pub rule: Arc<Rule>,
    pub on_demand: bool,
    /// Set while a feed on demand is refused.
    pub is_forbidden: bool,
    pub steps: BoxStream<'static, Step>,
    /// None for a definition.
    pub intake: Option<Intake>,
    recording: Option<Recording>,
    client: kube::Client,
    query: Query,
    /// Paces the lists that changed columns cause.
    backoff: Backoff,
}

/// What a feed watches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Objects(Scope),
    /// The collection's CustomResourceDefinition, if it has one.
    Definition,
}

/// What a step means beyond the collection.
pub enum News {
    Live,
    Stale(WatchFailure),
    Defined(Definition),
    /// The seed has turned out to send a Table, or to repeat a name.
    Traits,
}

impl Feed {
    pub fn start(
        client: kube::Client,
        member: &Member,
        collection: &Collection,
        subject: Subject,
        rule: &Arc<Rule>,
    ) -> Self {
        let resource = collection.resource();
        let (query, intake) = match &subject {
            Subject::Objects(scope) => (
                rule.query(resource, scope.namespace()),
                Some(Intake::new(collection, member, scope.namespace(), rule)),
            ),
            Subject::Definition => {
                let name = format!("metadata.name={}", resource.qualified_name());
                (Query::of::<CustomResourceDefinition>().fields(name), None)
            }
        };
        Self {
            collection: collection.clone(),
            subject,
            rule: rule.clone(),
            on_demand: false,
            is_forbidden: false,
            steps: ListWatch::new(client.clone(), query.clone()).boxed(),
            intake,
            recording: None,
            client,
            query,
            backoff: Backoff::default(),
        }
    }

    /// Call this before the first step. With a checkpoint, the collection has the objects of that.
    pub fn record_to(
        &mut self,
        archive: &Arc<dyn Archive>,
        member: &Member,
        checkpoint: Option<&Checkpoint>,
        stale_since: Option<Timestamp>,
    ) {
        let (Subject::Objects(scope), Some(intake)) = (&self.subject, &mut self.intake) else {
            return;
        };
        if let Some(checkpoint) = checkpoint {
            intake.set_columns(checkpoint.columns.clone());
        }
        self.recording = Some(Recording {
            archive: archive.clone(),
            tap: Tap::new(member, &self.collection, scope, &self.rule).into(),
            stale_since,
            is_listed: checkpoint.is_some(),
        });
        self.steps = self.list_watch_from(checkpoint).boxed();
        self.record_all();
    }

    pub fn record_all(&self) {
        if let (Some(recording), Some(intake)) = (&self.recording, &self.intake) {
            recording.tell_all(intake, &self.collection);
        }
    }

    /// Lists anew after `pause`, while the copy that readers have goes on being served.
    pub fn replace_the_copy(&mut self, why: &str, pause: Duration) {
        let why = format!("listing {} again, since {why}", self.collection.resource().plural);
        self.restart(pause, self.list_watch().replacing_a_copy(&why));
    }

    pub fn wait_out_a_refusal(&mut self) {
        self.restart(AFTER_A_REFUSAL, self.list_watch());
    }

    pub fn try_again_now(&mut self) {
        self.restart(Duration::ZERO, self.list_watch());
    }

    /// The stored cells belong to the old columns.
    pub fn follow_new_columns(&mut self) {
        let pause = self.backoff.next_delay();
        self.backoff.working();
        self.replace_the_copy("its columns have changed", pause);
    }

    pub fn take_in(&mut self, step: Step) -> Option<News> {
        let news = match &step {
            Step::ListEnded | Step::Resumed => Some(News::Live),
            Step::Stale(failure) => Some(News::Stale(failure.clone())),
            _ => None,
        };
        let Some(intake) = &mut self.intake else {
            let (Step::Item(crd) | Step::Applied(crd)) = step else {
                return news;
            };
            return Some(News::Defined(definition(&crd, &self.collection.resource().version)));
        };
        if matches!(step, Step::Columns(_)) && intake.has_table && !intake.is_listing() {
            self.follow_new_columns();
            return None;
        }
        let traits = (intake.has_table, intake.repeats_a_name);
        match &mut self.recording {
            Some(recording) => recording.take_in(step, intake, &self.collection),
            None => intake.take_in(step),
        }
        let has_new_traits = traits != (intake.has_table, intake.repeats_a_name) && !intake.is_listing();
        news.or(has_new_traits.then_some(News::Traits))
    }

    fn list_watch(&self) -> ListWatch {
        self.list_watch_from(None)
    }

    fn list_watch_from(&self, checkpoint: Option<&Checkpoint>) -> ListWatch {
        let (client, query) = (self.client.clone(), self.query.clone());
        match &self.recording {
            Some(recording) => ListWatch::resumable(client, query, checkpoint, recording.tap.bookmark.clone()),
            None => ListWatch::new(client, query),
        }
    }

    fn restart(&mut self, pause: Duration, steps: ListWatch) {
        let pause = stream::once(tokio::time::sleep(pause)).filter_map(async |()| None);
        self.steps = pause.chain(steps).boxed();
        if let Some(intake) = &mut self.intake {
            intake.abandon_list();
        }
    }
}

fn definition(crd: &RawObject, version: &str) -> Definition {
    let crd: Value = crd.decode().unwrap_or_default();
    let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    let served = versions
        .find(|served| served["name"] == version)
        .unwrap_or(&Value::Null);
    let fields = served["selectableFields"].as_array().into_iter().flatten();
    let paths = fields.filter_map(|field| field["jsonPath"].as_str());
    Definition {
        columns: served["additionalPrinterColumns"].clone(),
        selectable_fields: paths.map(|path| path.trim_start_matches('.').into()).collect(),
    }
}
