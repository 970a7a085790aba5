use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::Secret;
use seedlet_client_map::{
    Credentials, Kubeconfig, Query, Trust,
    provider::{Known, SecretData},
};
use seedlet_supervisor::{Inventory, Seed, Source};
use serde_json::{Value, json};

use crate::{Scope, scope::Described};

const IN_CLUSTER: &str = "https://kubernetes.default.svc";

/// The cluster Secrets of Argo CD. Each is a seed of the name in its key `name`.
///
/// `awsAuthConfig` becomes the plugin `aws eks get-token --cluster-name NAME [--role-arn ARN]`, with `AWS_PROFILE` if
/// it names a profile. Like any plugin, it runs only if the scope's [`Trust`] lists it.
pub struct ArgoCd(Scope);

impl ArgoCd {
    /// The namespace that is read unless the scope names another.
    pub const NAMESPACE: &str = "argocd";

    /// Follows the cluster Secrets in `scope`.
    pub fn new(scope: Scope) -> Self {
        Self(scope)
    }
}

impl Source for ArgoCd {
    fn name(&self) -> String {
        "argocd".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        let (scope, trust) = (&self.0, self.0.trust.clone());
        let labels = scope.marked_by("argocd.argoproj.io/secret-type=cluster")?;
        let query =
            Query::of::<Secret>().namespace(scope.namespace.as_deref().unwrap_or(Self::NAMESPACE)).labels(&labels);
        let follow = scope.follow(query, inventory, move |secret| {
            let (Described { metadata }, data) = (secret.decode()?, secret.decode::<SecretData>()?);
            let name = data.get("name").map_or(metadata.name.as_str().into(), String::from_utf8_lossy);
            let credentials = Known::new(format!("Secret {}", secret.key()), credentials(&data, &trust));
            let seed = Seed::new(&name, metadata.uid, credentials).with_labels(metadata.labels);
            let paused =
                secret.decode::<Value>()?["metadata"]["annotations"]["argocd.argoproj.io/skip-reconcile"] == "true";
            let seed = if paused { seed.unready("it is annotated argocd.argoproj.io/skip-reconcile") } else { seed };
            Ok(metadata.deletion_timestamp.is_none().then_some(seed))
        });
        follow.await
    }
}

/// Goes by way of a kubeconfig, so that one piece of code vets all credentials.
fn credentials(data: &SecretData, trust: &Trust) -> anyhow::Result<Credentials> {
    let server = String::from_utf8_lossy(data.get("server").context("the key \"server\" is missing or empty")?);
    let config: Value =
        serde_json::from_slice(data.get("config").unwrap_or(b"{}")).ok().context("config is not JSON")?;
    let tls = &config["tlsClientConfig"];
    if server.trim().trim_end_matches('/') == IN_CLUSTER && config["bearerToken"].is_null() && tls["keyData"].is_null()
    {
        bail!("it stands for Argo CD's own service account; list that cluster in a kubeconfig source instead");
    }
    let kubeconfig = json!({
        "contexts": [{"name": "argocd", "context": {"cluster": "argocd", "user": "argocd"}}],
        "clusters": [{"name": "argocd", "cluster": {
            "server": server,
            "proxy-url": config["proxyUrl"],
            "insecure-skip-tls-verify": tls["insecure"],
            "tls-server-name": tls["serverName"],
            "certificate-authority-data": tls["caData"],
        }}],
        "users": [{"name": "argocd", "user": {
            "token": config["bearerToken"],
            "username": config["username"],
            "password": config["password"],
            "client-certificate-data": tls["certData"],
            "client-key-data": tls["keyData"],
            "exec": plugin(&config),
        }}],
    });
    Ok(Kubeconfig::parse(kubeconfig.to_string().as_bytes())?.credentials(None, trust)?)
}

fn plugin(config: &Value) -> Option<Value> {
    let (aws, exec) = (&config["awsAuthConfig"], &config["execProviderConfig"]);
    if aws.is_object() {
        let field = |name: &str| aws[name].as_str().filter(|text| !text.is_empty());
        let mut args = vec!["eks", "get-token", "--cluster-name", field("clusterName").unwrap_or_default()];
        args.extend(field("roleARN").into_iter().flat_map(|role| ["--role-arn", role]));
        let env = [field("profile").map(|profile| json!({"name": "AWS_PROFILE", "value": profile}))];
        return Some(
            json!({"command": "aws", "args": args, "env": env, "apiVersion": "client.authentication.k8s.io/v1beta1"}),
        );
    }
    let mut exec = exec.as_object()?.clone();
    let env = exec.get("env").and_then(Value::as_object).into_iter().flatten();
    let env = env.map(|(name, value)| json!({"name": name, "value": value})).collect();
    exec.insert("env".into(), env);
    Some(exec.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aws_and_exec_entries_become_plugins() {
        let aws = plugin(&json!({"awsAuthConfig": {"clusterName": "a", "roleARN": "arn:r", "profile": "p"}})).unwrap();
        assert_eq!(aws["args"], json!(["eks", "get-token", "--cluster-name", "a", "--role-arn", "arn:r"]));
        assert_eq!(aws["env"], json!([{"name": "AWS_PROFILE", "value": "p"}]));
        let exec = plugin(&json!({"execProviderConfig": {"command": "c", "env": {"A": "b"}}})).unwrap();
        assert_eq!(exec, json!({"command": "c", "env": [{"name": "A", "value": "b"}]}));
        assert_eq!(plugin(&json!({"bearerToken": "t"})), None);
    }
}
