//! What the types alone cannot rule out.

use std::time::Duration;

use seedlet::{client_map::Trust, sources::KubeconfigSecrets};

use super::{Config, Source, SourceKind, load::Fault};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
const A_LABEL: &str = "expected at most 63 lowercase letters, digits and '-'";

fn require(holds: bool, key: &str, problem: &str) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault {
            key: key.into(),
            problem: problem.into(),
        })
    }
}

fn is_label(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-')
}

fn is_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_label)
}

impl Config {
    pub(super) fn validate(&self) -> Result<(), Fault> {
        self.validate_durations()?;
        self.validate_fleet()?;
        super::silences::validate("problems.silence", &self.problems.silence)?;
        self.validate_programs()?;
        let seeds = &self.seeds;
        let coordination = &self.coordination;
        for (index, name) in seeds.names.iter().enumerate() {
            require(
                is_name(name),
                &format!("seeds.names.{index}"),
                "expected a Seed's name; for patterns, use seeds.selector",
            )?;
        }
        let is_secret = |(namespace, name): (&str, &str)| {
            is_label(&namespace.replace("{name}", "x")) && is_name(&name.replace("{name}", "x"))
        };
        let is_pattern = seeds.secret.is_none() || seeds.secret_pattern().is_some_and(is_secret);
        require(
            is_pattern,
            "seeds.secret",
            r#"expected NAMESPACE/NAME, such as "garden/seed-{name}""#,
        )?;
        require(
            seeds.secret.is_none() || seeds.read_secrets,
            "seeds.secret",
            "contradicts seeds.read_secrets",
        )?;
        let policy = self.workers.network_policy.name.as_deref();
        require(policy.is_none_or(is_name), "workers.network_policy.name", A_LABEL)?;
        let selectors = &self.workers.network_policy.namespace_selectors;
        require(
            !selectors.iter().any(seedlet::client_map::Selector::is_empty),
            "workers.network_policy.namespace_selectors",
            "an empty selector would put the policy into every namespace",
        )?;
        require(is_label(&coordination.namespace), "coordination.namespace", A_LABEL)?;
        require(is_label(&coordination.name), "coordination.name", A_LABEL)?;
        require(
            coordination.shard < coordination.shards.get(),
            "coordination.shard",
            "must be below coordination.shards",
        )?;
        let is_sharded = coordination.shards.get() > 1;
        require(
            coordination.enabled || !is_sharded,
            "coordination.shards",
            "needs coordination.enabled = true",
        )?;
        for (index, source) in self.sources.iter().enumerate() {
            source.validate(&format!("sources.{index}"))?;
            let is_gardener = |source: &Source| source.kind == SourceKind::Gardener;
            let is_second = is_gardener(source) && self.sources[..index].iter().any(is_gardener);
            require(
                !is_second,
                &format!("sources.{index}.kind"),
                "there can be only one gardener source",
            )?;
        }
        Ok(())
    }

    fn validate_durations(&self) -> Result<(), Fault> {
        let client = &self.client;
        let workers = &self.workers;
        let fleet = &self.fleet;
        let durations = [
            ("client.connect_timeout", client.connect_timeout, 100),
            ("client.request_timeout", client.request_timeout, 100),
            ("client.silence_timeout", client.silence_timeout, 2000),
            ("client.plugin_timeout", client.plugin_timeout, 100),
            ("client.recheck_interval", client.recheck_interval, 100),
            (
                "workers.shoot_state.resync_interval",
                workers.shoot_state.resync_interval,
                100,
            ),
            (
                "workers.shoot_state.backup_max_age",
                workers.shoot_state.backup_max_age,
                1000,
            ),
            (
                "workers.network_policy.resolve_interval",
                workers.network_policy.resolve_interval,
                100,
            ),
            ("coordination.lease_duration", self.coordination.lease_duration, 2000),
            ("fleet.on_demand_wait", fleet.on_demand_wait, 0),
            ("fleet.on_demand_idle", fleet.on_demand_idle, 1000),
            ("fleet.stall_timeout", fleet.stall_timeout, 100),
            ("history.keep", self.history.keep, 1000),
        ];
        durations
            .into_iter()
            .try_for_each(|(key, duration, least_milliseconds)| {
                let least = Duration::from_millis(least_milliseconds);
                require(
                    (least..=YEAR).contains(&duration),
                    key,
                    &format!("must be between {least:?} and a year"),
                )
            })
    }

    fn validate_programs(&self) -> Result<(), Fault> {
        let mut names = vec!["cache", "installation_required", "network_policy", "shoot_state"];
        for (index, program) in self.programs.iter().enumerate() {
            let key = |name: &str| format!("programs.{index}.{name}");
            let is_plain = is_label(&program.name.replace('_', "-"));
            require(
                is_plain,
                &key("name"),
                "expected at most 63 lowercase letters, digits, '-' and '_'",
            )?;
            require(
                !names.contains(&program.name.as_str()),
                &key("name"),
                "another program or worker has this name",
            )?;
            names.push(&program.name);
            let has_executable = program.command.first().is_some_and(|name| !name.is_empty());
            require(
                has_executable,
                &key("command"),
                r#"expected a list such as ["my-controller", "--flag"]"#,
            )?;
            for name in program.env.keys() {
                require(
                    !name.is_empty() && !name.contains(['=', '\0']),
                    &key("env"),
                    "a name is empty or has a '='",
                )?;
            }
            if let Some((place, unknown)) = program.unknown_placeholder() {
                let known = "{seed}, {kubeconfig}, {port}";
                let problem = format!(r"unknown placeholder {unknown}; known: {known}. Write \{unknown} to keep it");
                return Err(Fault {
                    key: key(&place),
                    problem,
                });
            }
        }
        Ok(())
    }

    fn validate_fleet(&self) -> Result<(), Fault> {
        let fleet = &self.fleet;
        for (index, rule) in fleet.rules().enumerate() {
            let key = format!("fleet.resources.{index}");
            require(
                is_name(&rule.name.to_lowercase()),
                &key,
                "expected one name, such as pods or deployments.apps",
            )?;
            require(
                rule.namespaces.iter().all(|name| is_label(name)),
                &format!("{key}.namespaces"),
                A_LABEL,
            )?;
        }
        require(
            fleet.tls_key.is_none() || fleet.tls_cert.is_some(),
            "fleet.tls_key",
            "needs fleet.tls_cert",
        )?;
        require(
            fleet.tls_ca.is_none() || fleet.tls_cert.is_some(),
            "fleet.tls_ca",
            "needs fleet.tls_cert",
        )?;
        require(
            fleet.tls_cert.is_none() || fleet.tls_key.is_some(),
            "fleet.tls_cert",
            "needs fleet.tls_key",
        )?;
        let is_url = |url: &String| {
            url.parse::<hyper::Uri>()
                .is_ok_and(|url| url.scheme_str() == Some("https"))
        };
        require(
            fleet.url.as_ref().is_none_or(is_url),
            "fleet.url",
            "expected https://HOST[:PORT]",
        )?;
        require(
            self.history.path.is_none() || self.serves_the_fleet(),
            "history.path",
            "nothing is cached that it could record; set fleet.resources",
        )?;
        let is_of_use = (1..=1 << 24).contains(&self.history.max_size_mib);
        require(is_of_use, "history.max_size_mib", "must be between 1 and 16777216")?;
        let collides = self.serves_the_fleet() && fleet.listen == self.admin.listen && fleet.listen.port() != 0;
        require(!collides, "fleet.listen", "is the same as admin.listen")
    }
}

impl Source {
    fn validate(&self, key: &str) -> Result<(), Fault> {
        let given = [
            ("path", self.path.is_some()),
            ("contexts", !self.contexts.is_empty()),
            ("kubeconfig", self.kubeconfig.is_some()),
            ("namespace", self.namespace.is_some()),
            ("selector", !self.selector.is_empty()),
            ("allow", self.allow != Trust::default()),
            ("access", self.access.is_some()),
            ("access_restrictions", !self.access_restrictions.is_empty()),
            ("kubeconfig_qps", self.kubeconfig_qps.is_some()),
            ("label", self.label.is_some()),
            ("key", self.key.is_some()),
            ("providers", self.providers.is_some()),
            ("in_cluster", self.in_cluster),
        ];
        let allowed = self.kind.keys();
        let problem = match self.kind {
            SourceKind::Gardener => "the gardener source takes its keys from [garden] and [seeds]".into(),
            SourceKind::Kubeconfig => "a kubeconfig source takes only path and contexts".into(),
            _ => format!("this source takes only {}", allowed.join(", ")),
        };
        for (name, is_given) in given {
            require(!is_given || allowed.contains(&name), &format!("{key}.{name}"), &problem)?;
        }
        require(
            self.kind != SourceKind::Kubeconfig || self.path.is_some(),
            key,
            "a kubeconfig source needs a path",
        )?;
        let lacks_providers = self.kind == SourceKind::ClusterProfile && self.providers.is_none();
        require(
            !lacks_providers,
            key,
            "a cluster-profile source needs providers, the file that names its plugins",
        )?;
        let has_empty_label = self.label.as_ref().is_some_and(seedlet::client_map::Selector::is_empty);
        require(
            !has_empty_label,
            &format!("{key}.label"),
            "an empty label would take every Secret",
        )?;
        let is_namespace = |name: &str| {
            is_label(name) || (self.kind == SourceKind::Secrets && name == KubeconfigSecrets::ALL_NAMESPACES)
        };
        require(
            self.namespace.as_deref().is_none_or(is_namespace),
            &format!("{key}.namespace"),
            A_LABEL,
        )
    }
}

impl SourceKind {
    /// The keys that such a source takes.
    fn keys(self) -> Vec<&'static str> {
        let own: &[&str] = match self {
            Self::Gardener => return Vec::new(),
            Self::Kubeconfig => return vec!["path", "contexts"],
            Self::Secrets => &["label", "key"],
            Self::ClusterApi => &[],
            Self::Argocd => &["in_cluster"],
            Self::Shoots => &["access", "access_restrictions", "kubeconfig_qps"],
            Self::ClusterProfile => &["providers"],
        };
        [&["kubeconfig", "namespace", "selector", "allow"], own].concat()
    }
}
