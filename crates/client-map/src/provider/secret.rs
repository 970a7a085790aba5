//! Kubeconfigs in Secrets.
//!
//! One metadata watch per namespace tells when a Secret changes, and only then is it fetched: a fleet at rest sends
//! no requests, and no Secret that we have no use for is ever read. Where the watch is forbidden, we poll.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::Context;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Resource, core::ApiResource};
use parking_lot::Mutex;
use seedlet_text::status_code;
use seedlet_watch::{Freshness, Mirror, ObjectKey, Query, RawObject, Signal};

use super::Provider;
use crate::{Credentials, Kubeconfig, Link, Trust};

/// The values of a Secret.
#[derive(Default, PartialEq, Eq, serde::Deserialize)]
pub struct SecretData {
    data: Option<BTreeMap<String, ByteString>>,
}

impl SecretData {
    /// The value of a key, unless it is missing or empty.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.data
            .as_ref()?
            .get(key)
            .map(|value| value.0.as_slice())
            .filter(|value| !value.is_empty())
    }

    /// Vets the kubeconfig under `key`, and returns the credentials of its current context.
    pub fn kubeconfig(&self, key: &str, trust: &Trust) -> anyhow::Result<Credentials> {
        let bytes = self
            .get(key)
            .with_context(|| format!("the key {key:?} is missing or empty"))?;
        Ok(Kubeconfig::parse(bytes)?.credentials(None, trust)?)
    }
}

/// The Secrets of one cluster. Clones share their watches.
#[derive(Clone)]
pub struct Secrets(Arc<Cluster>);

struct Cluster {
    link: Link,
    trust: Trust,
    namespaces: Mutex<HashMap<String, Weak<Versions>>>,
}

/// The resource version of each Secret in a namespace.
struct Versions {
    mirror: Mirror<Option<String>>,
    changed: Signal,
}

impl Secrets {
    /// Reads through `link`, and vets each kubeconfig against `trust`.
    pub fn new(link: Link, trust: Trust) -> Self {
        Self(Arc::new(Cluster {
            link,
            trust,
            namespaces: Mutex::default(),
        }))
    }

    /// A provider for the kubeconfig under `key` of a Secret.
    pub fn kubeconfig(&self, secret: ObjectKey, key: &str) -> SecretKubeconfig {
        SecretKubeconfig {
            cluster: self.0.clone(),
            secret,
            key: key.into(),
            state: Mutex::default(),
        }
    }
}

impl Cluster {
    fn versions(&self, namespace: &str) -> Arc<Versions> {
        let mut namespaces = self.namespaces.lock();
        namespaces.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            // The watch serves every reader, so it must not log under the first one's span.
            let _span = tracing::debug_span!(parent: None, "secrets", namespace).entered();
            let changed = Signal::default();
            let query = Query::of::<Secret>().namespace(namespace).metadata_only();
            let version = |secret: &RawObject| Ok(secret.meta().resource_version.clone());
            let mirror = Mirror::start_with(self.link.client(), query, &changed, version);
            let versions = Arc::new(Versions { mirror, changed });
            namespaces.retain(|_, other| other.strong_count() > 0);
            namespaces.insert(namespace.into(), Arc::downgrade(&versions));
            versions
        })
    }
}

/// A kubeconfig in a Secret. See [`Secrets::kubeconfig`].
pub struct SecretKubeconfig {
    cluster: Arc<Cluster>,
    secret: ObjectKey,
    key: String,
    state: Mutex<Option<Arc<Reader>>>,
}

struct Reader {
    versions: Arc<Versions>,
    last: Mutex<Option<Reading>>,
    was_asked: AtomicBool,
}

#[derive(Clone)]
struct Reading {
    /// `None` if the Secret did not exist.
    version: Option<String>,
    outcome: Result<Option<Credentials>, String>,
}

impl Reader {
    /// The last reading, unless the watch shows a newer one or cannot show any. An outage changes nothing.
    fn current(&self, secret: &ObjectKey) -> Option<Reading> {
        let mirror = self.versions.mirror.read();
        self.last.lock().clone().filter(|last| match &mirror.freshness {
            Freshness::Live => mirror.objects.get(secret).and_then(Option::as_ref) == last.version.as_ref(),
            Freshness::Stale(failure) => failure.code.is_none(),
            Freshness::Listing => true,
        })
    }
}

impl SecretKubeconfig {
    /// The credentials, or `None` if the Secret does not exist.
    pub async fn credentials_if_present(&self) -> anyhow::Result<Option<Credentials>> {
        self.reader().was_asked.store(true, Relaxed);
        self.read().await.with_context(|| self.origin())
    }

    fn reader(&self) -> Arc<Reader> {
        let start = || {
            Arc::new(Reader {
                versions: self.cluster.versions(&self.secret.namespace),
                last: None.into(),
                was_asked: false.into(),
            })
        };
        self.state.lock().get_or_insert_with(start).clone()
    }

    async fn fetch(&self) -> anyhow::Result<Reading> {
        let client = self.cluster.link.client().clone();
        let resource = ApiResource::erase::<Secret>(&());
        let api = Api::<RawObject>::namespaced_with(client, &self.secret.namespace, &resource);
        let Some(secret) = api.get_opt(&self.secret.name).await? else {
            return Ok(Reading {
                version: None,
                outcome: Ok(None),
            });
        };
        let version = secret.meta().resource_version.clone();
        let cluster = self.cluster.clone();
        let key = self.key.clone();
        let vet = move || secret.decode::<SecretData>()?.kubeconfig(&key, &cluster.trust);
        let outcome = tokio::task::spawn_blocking(vet)
            .await?
            .map(Some)
            .map_err(|error| seedlet_text::describe(error.as_ref()));
        Ok(Reading { version, outcome })
    }

    async fn read(&self) -> anyhow::Result<Option<Credentials>> {
        let reader = self.reader();
        let reading = match reader.current(&self.secret) {
            Some(reading) => reading,
            None => match self.fetch().await {
                Ok(reading) => reader.last.lock().insert(reading).clone(),
                Err(error) if status_code(error.as_ref()) == Some(403) => return Err(error),
                Err(error) => reader.last.lock().clone().ok_or(error)?,
            },
        };
        reading.outcome.map_err(anyhow::Error::msg)
    }
}

impl PartialEq for SecretKubeconfig {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cluster, &other.cluster) && (&self.secret, &self.key) == (&other.secret, &other.key)
    }
}

impl Provider for SecretKubeconfig {
    fn origin(&self) -> String {
        format!("Secret {}", self.secret)
    }

    async fn credentials(&self) -> anyhow::Result<Credentials> {
        self.credentials_if_present()
            .await?
            .with_context(|| format!("{} does not exist", self.origin()))
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        let reader = self.reader();
        let state = Mutex::new(Some(reader.clone()));
        let this = Self {
            cluster: self.cluster.clone(),
            secret: self.secret.clone(),
            key: self.key.clone(),
            state,
        };
        let start = (this, reader.versions.changed.subscribe(), None);
        let changes = stream::unfold(start, async |(this, mut changed, mut announced)| {
            let reader = this.reader();
            loop {
                let forbidden = reader
                    .versions
                    .mirror
                    .read()
                    .failure()
                    .is_some_and(|f| f.code == Some(403));
                if forbidden {
                    tokio::time::sleep(this.cluster.link.recheck_interval() / 2).await;
                } else {
                    changed.changed().await.ok()?;
                }
                // Thousands of seeds may wait for their turn, and must not all read their Secrets meanwhile.
                if !reader.was_asked.load(Relaxed) {
                    continue;
                }
                // Read here, so that an edit which leaves the credentials as they are disturbs nobody.
                let before = reader.last.lock().as_ref().map(|last| last.outcome.clone().ok());
                let before = announced.take().or(before);
                let now = Box::pin(this.read()).await.ok();
                announced = Some(now.clone());
                if before.is_some_and(|before| before != now) {
                    return Some(((), (this, changed, announced)));
                }
            }
        });
        changes.boxed()
    }
}
