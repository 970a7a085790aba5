//! From the flags that choose clusters to a supervisor, for the commands that need no config.

use std::path::{Path, PathBuf};

use anyhow::Context;
use seedlet::{
    Seedlet,
    client_map::{Kubeconfig, provider::KubeconfigFile},
    fleet_api::{FleetApi, views_in},
    sources::{Contexts, Scan},
    stderr::say,
    supervisor::Status,
    workers::ModeSetting,
};

use crate::{
    cli::SourceArgs,
    config::{Access, Config, ConfigError, ShootAccessSetting, Source, SourceKind},
    wiring::{self, Views, Wiring},
};

/// Of the folder of a fleet that is served for one command.
pub const TEMPORARY_PREFIX: &str = "seedlet-fleet-";

impl SourceArgs {
    /// The config as it is written, with the sources that the flags name.
    pub fn load(&self) -> Result<Config, ConfigError> {
        if self.config.is_some() {
            return Config::load(self.config.as_deref(), std::env::vars_os());
        }
        if let Some(mistake) = self.mistake() {
            return Err(ConfigError(mistake.into()));
        }
        let mut config = Config::load(None, std::env::vars_os().filter(|(name, _)| name != "SEED_NAME"))?;
        let selector = self.selector.clone().unwrap_or_default();
        config.seeds.selector = selector.clone();
        // GARDEN_KUBECONFIG is for the daemon. Here it would choose clusters behind the person's back.
        config.garden.kubeconfig.clone_from(&self.kubeconfig);
        match self.access {
            Some(Access::Admin) => config.seeds.shoot_access = ShootAccessSetting::Admin,
            Some(Access::Viewer) => {
                config.seeds.shoot_access = ShootAccessSetting::Viewer;
                config.seeds.read_secrets = false;
            }
            None => {}
        }
        config.sources = vec![Source {
            kind: self.source,
            namespace: self.namespace.clone(),
            selector,
            access: self.access,
            access_restrictions: self.access_restriction.clone(),
            providers: self.providers.clone(),
            ..Source::default()
        }];
        Ok(config)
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

    /// `own_fleet` is the fleet API of this process, if it has one. Only such a process takes views as seeds.
    pub fn add_to(&self, seedlet: Seedlet, wiring: &Wiring, own_fleet: Option<&FleetApi>) -> anyhow::Result<Seedlet> {
        let views = own_fleet.map_or(Views::Skipped, Views::ExceptOwn);
        if self.source != SourceKind::Kubeconfig || self.config.is_some() {
            for source in wiring.config.sources.iter().filter(|source| source.path.is_some()) {
                refuse_only_views(&views.apply_to(wiring::contexts(source)).scan())?;
            }
            return Ok(wiring.add_sources(seedlet, views));
        }
        let contexts = match &self.kubeconfig {
            Some(path) => Contexts::new(path),
            None => own_contexts(self.files(), views)?,
        };
        let contexts = views.apply_to(contexts.matching(&self.context));
        let scan = contexts.scan();
        refuse_only_views(&scan)?;
        if let Some(mistake) = scan.what_matches_nothing()
            && scan.seeds.is_some()
        {
            return Err(ConfigError([vec![mistake], scan.problems].concat().join("; ")).into());
        }
        Ok(seedlet.source(contexts))
    }
}

fn refuse_only_views(scan: &Scan) -> Result<(), ConfigError> {
    if scan.views.is_empty() || scan.seeds.as_ref().is_some_and(|seeds| !seeds.is_empty()) {
        return Ok(());
    }
    let mistake = "these contexts are of a fleet's kubeconfig; pass the clusters' own with --kubeconfig";
    Err(ConfigError(mistake.into()))
}

/// Leaves a config with its sources alone: no worker, program or election.
pub fn only_look(config: &mut Config) {
    config.read_only = true;
    config.coordination.enabled = false;
    config.workers.shoot_state.mode = ModeSetting::Off;
    config.programs.clear();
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
pub async fn await_inventory_with_notes(status: &Status) -> anyhow::Result<()> {
    await_inventory(status).await?;
    for note in status.sources().iter().flat_map(|source| &source.notes) {
        say(format!("Note: {note}"));
    }
    Ok(())
}

/// Waits until each source has listed its seeds or failed. Fails if there is no seed at all.
pub async fn await_inventory(status: &Status) -> anyhow::Result<()> {
    let have_answered = |status: &Status| {
        let sources = status.sources();
        sources
            .iter()
            .all(|source| source.synced || !source.problems.is_empty())
            .then_some(sources)
    };
    let sources = status.wait_for(have_answered).await;
    if sources.iter().any(|source| source.seeds > 0) {
        return Ok(());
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
