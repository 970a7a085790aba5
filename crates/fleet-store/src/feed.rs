//! One watch on a seed, and what its changes do to a collection.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use seedlet_client_map::{ListWatch, ObjectKey, Query, RawObject, Step, WatchFailure};
use serde_json::Value;

use crate::{
    Collection, Definition, Rule,
    collection::PendingList,
    cuts::Cuts,
    object::Origin,
    shape::{Shaped, shape},
};

/// A user may be refused in hundreds of namespaces, and each try shows in the seed's audit log.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(60);

/// What a feed watches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The empty one stands for all.
    Namespace(String),
    /// The collection's CustomResourceDefinition, if it has one.
    Definition,
}

pub struct Feed {
    pub collection: Collection,
    pub scope: Scope,
    pub rule: Arc<Rule>,
    pub on_demand: bool,
    /// Set while a feed on demand is refused.
    pub forbidden: bool,
    pub steps: BoxStream<'static, Step>,
    list: Option<PendingList>,
    origin: Arc<Origin>,
    cuts: Cuts,
    client: kube::Client,
    query: Query,
}

impl Feed {
    pub fn start(
        client: &kube::Client,
        origin: Arc<Origin>,
        collection: &Collection,
        scope: Scope,
        rule: &Arc<Rule>,
        replaces_a_copy: bool,
    ) -> Self {
        let resource = collection.resource();
        let query = match &scope {
            Scope::Namespace(namespace) => Query::new(resource.api_resource())
                .namespace(namespace)
                .labels(&rule.selector)
                .fields(&rule.field_selector),
            Scope::Definition => {
                Query::of::<CustomResourceDefinition>().fields(format!("metadata.name={}", resource.qualified_name()))
            }
        };
        let mut steps = ListWatch::new(client.clone(), query.clone());
        if replaces_a_copy {
            steps = steps.replacing_a_copy(&format!("listing {} again, since its rule has changed", resource.plural));
        }
        Self {
            collection: collection.clone(),
            scope,
            rule: rule.clone(),
            on_demand: false,
            forbidden: false,
            steps: steps.boxed(),
            list: None,
            origin,
            cuts: Cuts::new(rule, resource),
            client: client.clone(),
            query,
        }
    }

    /// Returns whether that is a change.
    pub fn set_forbidden(&mut self, forbidden: bool) -> bool {
        if forbidden {
            self.start_over_after(AFTER_A_REFUSAL);
        }
        std::mem::replace(&mut self.forbidden, forbidden) != forbidden
    }

    pub fn start_over_after(&mut self, pause: Duration) {
        let pause = stream::once(tokio::time::sleep(pause)).filter_map(async |()| None);
        self.steps = pause.chain(ListWatch::new(self.client.clone(), self.query.clone())).boxed();
        self.list = None;
    }

    /// Returns the news if the copy has turned live or stale.
    pub fn take_in(&mut self, step: Step) -> Option<Result<(), WatchFailure>> {
        let news = match &step {
            Step::ListEnded | Step::Resumed => Some(Ok(())),
            Step::Stale(failure) => Some(Err(failure.clone())),
            _ => None,
        };
        match (&self.scope, step) {
            (Scope::Definition, Step::Item(crd) | Step::Applied(crd)) => {
                self.collection.define(definition(&crd, &self.collection.resource().version));
            }
            (Scope::Definition, _) => {}
            (Scope::Namespace(_), step) => self.store(step),
        }
        news
    }

    fn store(&mut self, step: Step) {
        let seed = &self.origin.seed;
        match step {
            Step::ListBegan => self.list = Some(PendingList::new(&self.collection)),
            Step::Item(object) => {
                if let (Some(shaped), Some(list)) = (self.shape(&object), &mut self.list) {
                    list.add(seed, stored_key(&object.key()), &shaped);
                }
            }
            Step::ListEnded => {
                if let (Some(list), Scope::Namespace(scope)) = (self.list.take(), &self.scope) {
                    list.commit(&self.origin, |object| scope.is_empty() || object.namespace() == scope);
                }
            }
            Step::Applied(object) => match self.shape(&object) {
                Some(shaped) => self.collection.apply(&self.origin, stored_key(&object.key()), &shaped),
                None => self.collection.delete(seed, &stored_key(&object.key())),
            },
            Step::Deleted(key) => self.collection.delete(seed, &stored_key(&key)),
            _ => {}
        }
    }

    fn shape(&self, object: &RawObject) -> Option<Shaped> {
        let shaped = shape(object.json(), &self.origin.seed, &self.cuts);
        shaped.inspect_err(|_| tracing::warn!(?object, "left out, since its metadata is malformed")).ok()
    }
}

fn stored_key(key: &ObjectKey) -> String {
    [&key.namespace, "/", &key.name].concat()
}

fn definition(crd: &RawObject, version: &str) -> Definition {
    let crd: Value = crd.decode().unwrap_or_default();
    let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    let served = versions.find(|served| served["name"] == version).unwrap_or(&Value::Null);
    let paths =
        served["selectableFields"].as_array().into_iter().flatten().filter_map(|field| field["jsonPath"].as_str());
    Definition {
        columns: serde_json::from_value(served["additionalPrinterColumns"].clone()).unwrap_or_default(),
        selectable_fields: paths.map(|path| path.trim_start_matches('.').into()).collect(),
    }
}
