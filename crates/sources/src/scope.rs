//! What the sources that live in a cluster have in common.

use std::pin::pin;

use anyhow::bail;
use futures::StreamExt;
use seedlet_client_map::{
    Link, Trust,
    discovery::{Catalog, Served},
};
use seedlet_supervisor::{Inventory, Seed};
use seedlet_watch::{DecodeError, Mirror, Query, RawObject, Selector, Signal};

use crate::entries::{self, Candidate};

/// Where in a cluster a source looks, and what the kubeconfigs that it finds may do.
#[derive(Clone)]
pub struct Scope {
    pub(crate) link: Link,
    pub(crate) namespace: Option<String>,
    pub(crate) selector: Selector,
    pub(crate) trust: Trust,
}

impl Scope {
    /// The source's usual namespace and labels, and only inline credentials.
    pub fn new(link: Link) -> Self {
        Self {
            link,
            namespace: None,
            selector: Selector::default(),
            trust: Trust::default(),
        }
    }

    /// Looks only in this namespace.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self
        }
    }

    /// Takes only entries with these labels.
    pub fn selector(self, selector: Selector) -> Self {
        Self { selector, ..self }
    }

    /// Allows more than inline credentials.
    pub fn trust(self, trust: Trust) -> Self {
        Self { trust, ..self }
    }

    /// The selector, after the label that marks the source's entries.
    pub(crate) fn marked_by(&self, label: &str) -> anyhow::Result<Selector> {
        Ok(if self.selector.is_empty() {
            label.parse()
        } else {
            format!("{label},{}", self.selector).parse()
        }?)
    }

    /// Publishes, for ever, the seeds that `to_seed` makes of the objects of `query`.
    ///
    /// With it, a [`Source`](seedlet_supervisor::Source) of your own is one call. The query alone chooses the objects.
    pub async fn follow(
        &self,
        query: Query,
        inventory: &Inventory,
        to_seed: impl Fn(&RawObject) -> Result<Option<Seed>, DecodeError> + Send + 'static,
    ) -> anyhow::Result<()> {
        let signal = Signal::default();
        let to_candidate = move |object: &RawObject| {
            Ok(Candidate {
                seed: to_seed(object)?,
                note: None,
            })
        };
        let mirror = Mirror::start_with(self.link.client(), query, &signal, to_candidate);
        entries::publish(&self.link, vec![mirror], &signal, inventory).await
    }

    /// The same for this scope's objects of a kind, in whichever version is served. An upgrade can retire one.
    pub(crate) async fn follow_served(
        &self,
        group: &str,
        plural: &str,
        inventory: &Inventory,
        to_seed: impl Fn(&RawObject) -> Result<Option<Seed>, DecodeError> + Clone + Send + 'static,
    ) -> anyhow::Result<()> {
        loop {
            let connection = self.link.connection().await?;
            let catalog = connection.discovery().catalog().await;
            let Served::Yes(resource) = catalog.find(group, None, plural) else {
                bail!(
                    catalog
                        .problem()
                        .unwrap_or_else(|| format!("{plural}.{group} is not served"))
                );
            };
            let query = Query::new(resource.api_resource())
                .namespace(self.namespace.clone().unwrap_or_default())
                .labels(&self.selector);
            let differs = |next: &Catalog| std::future::ready(next.find(group, None, plural) != Served::Yes(resource));
            let mut upgrades = pin!(connection.discovery().subscribe().filter(differs));
            tokio::select! {
                outcome = self.follow(query, inventory, to_seed.clone()) => return outcome,
                _ = upgrades.next() => {}
                () = connection.retired() => tokio::task::yield_now().await,
            }
        }
    }
}

/// The part of any object that describes a seed.
#[derive(serde::Deserialize)]
pub(crate) struct Described {
    pub metadata: seedlet_gardener::Metadata,
}
