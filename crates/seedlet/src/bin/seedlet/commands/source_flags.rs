//! From the flags that choose clusters to a description of the sources, for the commands that need no config.

use std::path::{Path, PathBuf};

use anyhow::Context;
use seedlet::{
    client_map::{Kubeconfig, provider::KubeconfigFile},
    fleet_api::views_in,
    sources::{Contexts, Scan, ShootAccess},
    stderr::say,
    supervisor::Status,
};

use super::exclusions;
use crate::{
    cli::SourceArgs,
    config::{Access, Config, ConfigError, ShootAccessSetting, Source, SourceKind},
    sources::{Inventory, Sources, Views},
};

impl SourceArgs {
    /// The sources that the flags name, or else those of `--config`, and the config for all else.
    ///
    /// The environment tunes both alike. Only a command that cannot write may take `views` as seeds.
    pub fn load(&self, views: Views) -> anyhow::Result<(Sources, Config)> {
        let config = self.config()?;
        let mut sources = Sources {
            needs_garden: false,
            sufficient_access: ShootAccess::Viewer,
            ..Sources::from(&config)
        };
        if self.config.is_none() {
            self.choose(&mut sources, views)?;
        }
        for inventory in &sources.inventories {
            if let Inventory::Files(contexts) = inventory {
                self.check(&views.apply_to(contexts.clone()).scan())?;
            }
        }
        Ok((sources, config))
    }

    pub fn config(&self) -> Result<Config, ConfigError> {
        let variables = std::env::vars_os().filter(|(name, _)| self.config.is_some() || name != "SEED_NAME");
        Config::load(self.config.as_deref(), variables)
    }

    fn choose(&self, sources: &mut Sources, views: Views) -> anyhow::Result<()> {
        if let Some(mistake) = self.mistake() {
            return Err(ConfigError(mistake.into()).into());
        }
        let selector = self.selector.clone().unwrap_or_default();
        sources.seeds.selector = selector.clone();
        // GARDEN_KUBECONFIG is for the daemon. Here it would choose clusters behind the person's back.
        sources.garden.kubeconfig.clone_from(&self.kubeconfig);
        match self.access {
            Some(Access::Admin) => sources.seeds.shoot_access = ShootAccessSetting::Admin,
            Some(Access::Viewer) => {
                sources.seeds.shoot_access = ShootAccessSetting::Viewer;
                sources.seeds.read_secrets = false;
            }
            None => {}
        }
        sources.inventories = vec![match (self.source, &self.kubeconfig) {
            (SourceKind::Kubeconfig, Some(path)) => {
                Inventory::Files(Contexts::new(path).matching(&self.context).or_by_seed_name())
            }
            (SourceKind::Kubeconfig, None) => Inventory::Files(
                own_contexts(self.files(), views)?
                    .matching(&self.context)
                    .or_by_seed_name(),
            ),
            (kind, _) => Inventory::InACluster(Box::new(Source {
                kind,
                namespace: self.namespace.clone(),
                selector,
                access: self.access,
                access_restrictions: self.access_restriction.clone(),
                providers: self.providers.clone(),
                ..Source::default()
            })),
        }];
        Ok(())
    }

    fn check(&self, scan: &Scan) -> Result<(), ConfigError> {
        if !scan.views.is_empty() && scan.seeds.as_ref().is_none_or(Vec::is_empty) {
            let mistake = "these contexts are of a fleet's kubeconfig; pass the clusters' own with --kubeconfig";
            return Err(ConfigError(mistake.into()));
        }
        match scan.what_matches_nothing() {
            Some(mistake) if self.config.is_none() && scan.seeds.is_some() => {
                Err(ConfigError([&[mistake], &scan.problems[..]].concat().join("; ")))
            }
            _ => Ok(()),
        }
    }

    fn mistake(&self) -> Option<&'static str> {
        let is = |kind| self.source == kind;
        if is(SourceKind::Kubeconfig) && (self.namespace.is_some() || self.selector.is_some()) {
            Some("--namespace and --selector need another --source")
        } else if !self.context.is_empty() && !is(SourceKind::Kubeconfig) {
            Some("--context needs --source kubeconfig")
        } else if self.access.is_some() && !is(SourceKind::Shoots) && !is(SourceKind::Gardener) {
            Some("--access needs --source shoots or --source gardener")
        } else if !self.access_restriction.is_empty() && !is(SourceKind::Shoots) {
            Some("--access-restriction needs --source shoots")
        } else if self.providers.is_some() != is(SourceKind::ClusterProfile) {
            Some("--providers and --source cluster-profile need each other")
        } else if !is(SourceKind::Kubeconfig) && is_at_a_view(&self.files()) {
            Some("the current context is of a fleet's kubeconfig; pass the inventory's own with --kubeconfig")
        } else {
            None
        }
    }

    /// The kubeconfigs that kubectl would read.
    pub fn files(&self) -> Vec<PathBuf> {
        match &self.kubeconfig {
            Some(path) => vec![path.clone()],
            None => KubeconfigFile::from_env().map_or_else(Vec::new, |files| files.paths().to_vec()),
        }
    }
}

pub fn state_folder() -> anyhow::Result<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let base = given.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(base
        .context("there is no home folder; choose a file with --output")?
        .join("seedlet"))
}

/// None if they cannot be read, or would be used up by it, as a pipe is.
fn peek_at(paths: &[PathBuf]) -> Option<Kubeconfig> {
    if paths.iter().any(|path| path.exists() && !path.is_file()) {
        return None;
    }
    Kubeconfig::read_merged(paths).ok()
}

/// Whether all its contexts are views, and none is a cluster.
pub fn is_of_a_fleet(path: &Path) -> bool {
    peek_at(&[path.into()]).is_some_and(|kubeconfig| {
        let views = views_in(&kubeconfig);
        !views.is_empty() && views.len() == kubeconfig.contexts().len()
    })
}

fn is_at_a_view(paths: &[PathBuf]) -> bool {
    peek_at(paths).is_some_and(|kubeconfig| {
        let views = views_in(&kubeconfig);
        let entries = kubeconfig.entries();
        entries
            .iter()
            .any(|entry| entry.is_current && views.contains(entry.name))
    })
}

/// The shell may still have the export of a fleet, whose views are not the clusters that the person means.
fn own_contexts(named: Vec<PathBuf>, views: Views) -> anyhow::Result<Contexts> {
    let (exported, paths): (Vec<_>, Vec<_>) = named.into_iter().partition(|path| is_of_a_fleet(path));
    if !paths.is_empty() {
        return Ok(Contexts::merged(paths));
    }
    let home = std::env::home_dir().context("KUBECONFIG is not set, and there is no home folder")?;
    let usual = home.join(".kube/config");
    if !exported.is_empty() {
        // That fleet may hold other clusters, so only a fleet API, which cannot write, may guess.
        if matches!(views, Views::Skipped) {
            let mistake = "KUBECONFIG names a fleet's kubeconfig; pass the clusters' own with --kubeconfig";
            return Err(ConfigError(mistake.into()).into());
        }
        say(format!(
            "Note: KUBECONFIG names a fleet's kubeconfig, so {} is read instead.",
            usual.display()
        ));
    }
    Ok(Contexts::merged(vec![usual]))
}

/// As [`await_inventory`], and then shows what the sources have left out.
pub async fn await_inventory_with_notes(status: &Status, excluded: &[String]) -> anyhow::Result<()> {
    await_inventory(status, excluded).await?;
    for note in status.sources().iter().flat_map(|source| &source.notes) {
        say(format!("Note: {note}"));
    }
    Ok(())
}

/// Waits until each source has listed its seeds or failed. Fails if there is no seed at all.
pub async fn await_inventory(status: &Status, excluded: &[String]) -> anyhow::Result<()> {
    status.until(Status::have_sources_answered).await;
    let sources = status.sources();
    if sources.iter().any(|source| source.seeds > 0) {
        return Ok(exclusions::check(status, excluded)?);
    }
    let remark = sources
        .iter()
        .find_map(|source| source.problems.first().or(source.notes.first()));
    anyhow::bail!(
        remark
            .cloned()
            .unwrap_or("no context or inventory entry matches".into())
    )
}
