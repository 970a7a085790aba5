//! The key `config` of a cluster Secret, read as Argo CD reads it.

use anyhow::{Context, ensure};
use seedlet_client_map::{Credentials, Kubeconfig, Trust};
use serde_json::{Value, json};

use crate::one_context;

/// It has no `Debug`, since it holds credentials.
pub struct Config(Value);

impl Config {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let text = if text.is_empty() { "{}" } else { text };
        // The parser's error could quote a credential.
        serde_json::from_str(text).ok().map(Self).context("config is not JSON")
    }

    pub fn has_a_user(&self) -> bool {
        let key = field(field(&self.0, "tlsClientConfig"), "keyData");
        [field(&self.0, "bearerToken"), field(&self.0, "username"), key]
            .into_iter()
            .any(|value| text(value).is_some())
    }

    /// Goes by way of a kubeconfig, so that one piece of code vets all credentials.
    pub fn credentials(&self, server: &str, trust: &Trust) -> anyhow::Result<Credentials> {
        ensure!(!server.is_empty(), "the key \"server\" is missing or empty");
        let kubeconfig = one_context(&self.cluster(server), &self.user());
        Ok(Kubeconfig::parse(kubeconfig.as_bytes())?.credentials(None, trust)?)
    }

    fn cluster(&self, server: &str) -> Value {
        let tls = field(&self.0, "tlsClientConfig");
        let for_the_plugin = field(field(&self.0, "execProviderConfig"), "config");
        json!({
            "server": server,
            "proxy-url": field(&self.0, "proxyUrl"),
            "disable-compression": field(&self.0, "disableCompression"),
            "insecure-skip-tls-verify": field(tls, "insecure"),
            "tls-server-name": field(tls, "serverName"),
            "certificate-authority-data": field(tls, "caData"),
            "extensions": [{"name": "client.authentication.k8s.io/exec", "extension": for_the_plugin}],
        })
    }

    /// A plugin wins over a token or a password.
    fn user(&self) -> Value {
        let tls = field(&self.0, "tlsClientConfig");
        let mut user =
            json!({"client-certificate-data": field(tls, "certData"), "client-key-data": field(tls, "keyData")});
        if let Some(mut plugin) = self.aws_plugin().or_else(|| self.other_plugin()) {
            plugin["interactiveMode"] = "Never".into();
            user["exec"] = plugin;
        } else {
            user["token"] = field(&self.0, "bearerToken").clone();
            user["username"] = field(&self.0, "username").clone();
            user["password"] = field(&self.0, "password").clone();
        }
        user
    }

    fn aws_plugin(&self) -> Option<Value> {
        let aws = field(&self.0, "awsAuthConfig");
        aws.as_object()?;
        let mut args = vec![
            "eks",
            "get-token",
            "--cluster-name",
            text(field(aws, "clusterName")).unwrap_or_default(),
        ];
        if let Some(role) = text(field(aws, "roleARN")) {
            args.extend(["--role-arn", role]);
        }
        let env = Vec::from_iter(text(field(aws, "profile")).map(|name| json!({"name": "AWS_PROFILE", "value": name})));
        Some(json!({"command": "aws", "args": args, "env": env, "apiVersion": "client.authentication.k8s.io/v1beta1"}))
    }

    fn other_plugin(&self) -> Option<Value> {
        let exec = field(&self.0, "execProviderConfig");
        exec.as_object()?;
        let variables = field(exec, "env").as_object().into_iter().flatten();
        Some(json!({
            "command": field(exec, "command"),
            "args": field(exec, "args"),
            "env": Vec::from_iter(variables.map(|(name, value)| json!({"name": name, "value": value}))),
            "apiVersion": field(exec, "apiVersion"),
            "installHint": field(exec, "installHint"),
            "provideClusterInfo": field(exec, "provideClusterInfo") == true || !field(exec, "config").is_null(),
        }))
    }
}

/// Finds a key in any letter case, as Go's JSON does.
fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    fields
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map_or(&Value::Null, |(_, value)| value)
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_wins_over_a_token_and_keys_have_any_case() {
        let aws = json!({"clustername": "a", "roleArn": "arn:r", "Profile": "p"});
        let config = Config(json!({"AWSAuthConfig": aws, "bearerToken": "t", "proxyURL": "http://proxy"}));
        let user = config.user();
        assert_eq!(
            user["exec"]["args"],
            json!(["eks", "get-token", "--cluster-name", "a", "--role-arn", "arn:r"])
        );
        assert_eq!(user["exec"]["env"], json!([{"name": "AWS_PROFILE", "value": "p"}]));
        assert_eq!(user["exec"]["interactiveMode"], "Never");
        assert!(user["token"].is_null());
        assert_eq!(config.cluster("s")["proxy-url"], "http://proxy");
    }

    #[test]
    fn a_plugin_gets_its_variables_and_its_config_as_they_are() {
        let config = Config(json!({"execProviderConfig": {"command": "c", "env": {"Ab": "c"}, "config": {"Key": 1}}}));
        let plugin = &config.user()["exec"];
        assert_eq!(plugin["env"], json!([{"name": "Ab", "value": "c"}]));
        assert_eq!(plugin["provideClusterInfo"], true);
        assert_eq!(config.cluster("s")["extensions"][0]["extension"], json!({"Key": 1}));
    }
}
