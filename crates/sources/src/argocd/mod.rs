mod config;

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use seedlet_client_map::{
    Credentials, Link,
    provider::{DynProvider, Known, Provider, SecretData},
};
use seedlet_supervisor::{Inventory, Seed, Source};
use seedlet_watch::{DecodeError, Query, RawObject};
use serde_json::Value;

use self::config::Config;
use crate::{
    Scope,
    entries::{self, Candidate},
    scope::Described,
};

const IN_CLUSTER: &str = "https://kubernetes.default.svc";
const PAUSE: &str = "argocd.argoproj.io/skip-reconcile";
/// What Go's `strconv.ParseBool` takes for true.
const TRUE: [&str; 6] = ["1", "t", "T", "true", "True", "TRUE"];

/// The cluster Secrets of Argo CD. Each is a seed of the name in its key `name`.
///
/// `awsAuthConfig` becomes the plugin `aws eks get-token --cluster-name NAME [--role-arn ARN]`, with `AWS_PROFILE` if
/// it names a profile. Like any plugin, it runs only if the scope's [`Trust`](seedlet_client_map::Trust) lists it.
#[derive(Clone)]
pub struct ArgoCd {
    scope: Scope,
    in_cluster: bool,
}

impl ArgoCd {
    /// The namespace that is read unless the scope names another.
    pub const NAMESPACE: &str = "argocd";

    /// Follows the cluster Secrets in `scope`.
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            in_cluster: false,
        }
    }

    /// Whether the entry for Argo CD's own cluster gets the credentials of the scope's link, if it has none of its
    /// own. By default it is left out.
    pub fn in_cluster(self, in_cluster: bool) -> Self {
        Self { in_cluster, ..self }
    }

    fn describe(&self, secret: &RawObject) -> Result<Candidate, DecodeError> {
        let Described { metadata } = secret.decode()?;
        let data: SecretData = secret.decode()?;
        let text = |key| {
            String::from_utf8_lossy(data.get(key).unwrap_or_default())
                .trim()
                .to_owned()
        };
        if metadata.deletion_timestamp.is_some() {
            return Ok(Candidate::default());
        }
        let origin = format!("Secret {}", secret.key());
        let Some(provider) = self.provider(&origin, &text("server"), &text("config")) else {
            let why = "it stands for Argo CD's own service account. Set in_cluster = true to use seedlet's";
            return Ok(Candidate::left_out(format!("{origin} is left out: {why}")));
        };
        let name = if text("name").is_empty() {
            secret.name_any()
        } else {
            text("name")
        };
        let namespaces = text("namespaces")
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect();
        let seed = Seed::new(&name, metadata.uid, provider)
            .with_labels(metadata.labels)
            .with_namespaces(namespaces);
        let pause = &secret.decode::<Value>()?["metadata"]["annotations"][PAUSE];
        if TRUE.iter().any(|yes| pause == yes) {
            return Ok(seed.paused(format!("it is annotated {PAUSE}")).into());
        }
        Ok(seed.into())
    }

    /// None if the entry would need our own credentials, and may not have them.
    fn provider(&self, origin: &str, server: &str, config: &str) -> Option<DynProvider> {
        let config = match Config::parse(config) {
            Ok(config) => config,
            Err(error) => return Some(DynProvider::new(Known::new(origin, Err(error)))),
        };
        let given = Known::new(origin, config.credentials(server, &self.scope.trust));
        let link = self.scope.link.clone();
        if server.trim_end_matches('/') != IN_CLUSTER {
            Some(DynProvider::new(given))
        } else if config.has_a_user() {
            Some(DynProvider::new(OwnCluster {
                link,
                user: Some(given),
            }))
        } else if self.in_cluster {
            Some(DynProvider::new(OwnCluster { link, user: None }))
        } else {
            None
        }
    }
}

impl Source for ArgoCd {
    fn name(&self) -> String {
        "argocd".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        let labels = self.scope.marked_by("argocd.argoproj.io/secret-type=cluster")?;
        let namespace = self.scope.namespace.as_deref().unwrap_or(Self::NAMESPACE);
        let query = Query::of::<Secret>().namespace(namespace).labels(&labels);
        let this = self.clone();
        entries::follow(&self.scope.link, vec![query], inventory, move |secret| {
            this.describe(secret)
        })
        .await
    }
}

/// The cluster that Argo CD runs in. That is the one which holds its Secrets, and need not be the one we run in.
struct OwnCluster {
    link: Link,
    /// None for the link's own user.
    user: Option<Known>,
}

impl PartialEq for OwnCluster {
    fn eq(&self, other: &Self) -> bool {
        self.user == other.user
    }
}

impl Provider for OwnCluster {
    fn origin(&self) -> String {
        self.user
            .as_ref()
            .map_or("those of the source".into(), Provider::origin)
    }

    async fn credentials(&self) -> anyhow::Result<Credentials> {
        let own = self.link.connection().await?.credentials().clone();
        let Some(user) = &self.user else { return Ok(own) };
        own.with_user_of(&user.credentials().await?)
            .context("the address of Argo CD's cluster is not known")
    }
}
