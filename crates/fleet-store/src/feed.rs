//! One watch on a seed, and what its changes do to a collection.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use seedlet_client_map::{Change, ObjectKey, Query, RawObject, WatchFailure, watch};
use serde_json::Value;

use crate::{
    Collection, Definition, Rule,
    object::Origin,
    shape::{Cuts, shape},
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
    pub changes: BoxStream<'static, Change>,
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
        let (changes, cuts) = (watch(client.clone(), query.clone()).boxed(), Cuts::new(rule, resource));
        let (collection, rule) = (collection.clone(), rule.clone());
        Self {
            collection,
            scope,
            rule,
            on_demand: false,
            forbidden: false,
            changes,
            origin,
            cuts,
            client: client.clone(),
            query,
        }
    }

    /// Returns whether that is a change.
    pub fn set_forbidden(&mut self, forbidden: bool) -> bool {
        if forbidden {
            let pause = stream::once(tokio::time::sleep(AFTER_A_REFUSAL)).filter_map(async |()| None);
            self.changes = pause.chain(watch(self.client.clone(), self.query.clone())).boxed();
        }
        std::mem::replace(&mut self.forbidden, forbidden) != forbidden
    }

    /// Returns the news if a list has ended or the watch has failed.
    pub fn take_in(&self, change: Change) -> Option<Result<(), WatchFailure>> {
        let (collection, seed) = (&self.collection, &self.origin.seed);
        match (change, &self.scope) {
            (Change::Failed(failure), _) => return Some(Err(failure)),
            (Change::Listed(present), Scope::Namespace(scope)) => {
                collection.retain(seed, |object| {
                    (!scope.is_empty() && object.namespace() != scope)
                        || present.contains(&ObjectKey::new(object.namespace(), object.name()))
                });
                return Some(Ok(()));
            }
            (Change::Listed(_), Scope::Definition) => return Some(Ok(())),
            (Change::Applied(object), Scope::Definition) => {
                collection.define(definition(&object, &collection.resource().version));
            }
            (Change::Applied(object), Scope::Namespace(_)) => {
                if let Ok(shaped) = shape(object.json(), seed, &self.cuts) {
                    collection.apply(&self.origin, stored_key(&object.key()), &shaped);
                } else {
                    tracing::warn!(?object, "left out, since its metadata is malformed");
                    collection.delete(seed, &stored_key(&object.key()));
                }
            }
            (Change::Deleted(key), Scope::Namespace(_)) => collection.delete(seed, &stored_key(&key)),
            _ => {}
        }
        None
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
