//! From the flags that choose clusters to a supervisor, for the commands that need no config.

use std::path::{Path, PathBuf};

use anyhow::Context;
use seedlet::{
    Seedlet,
    client_map::{Kubeconfig, provider::KubeconfigFile},
    fleet_api::FleetApi,
    sources::Contexts,
    supervisor::Status,
    workers::ModeSetting,
};

use crate::{
    cli::SourceArgs,
    config::{Access, Config, ConfigError, ShootAccessSetting, Source, SourceKind},
    stderr::say,
    wiring::Wiring,
};

/// Of the folder of a fleet that is served for one command.
pub const TEMPORARY_PREFIX: &str = "seedlet-fleet-";

impl SourceArgs {
    /// The config as it is written, with the sources that the flags name.
    pub fn load(&self) -> Result<Config, ConfigError> {
        let mut config = Config::load(self.config.as_deref(), std::env::vars_os())?;
        if self.config.is_some() {
            return Ok(config);
        }
        if let Some(mistake) = self.mistake() {
            return Err(ConfigError(mistake.into()));
        }
        let selector = self.selector.clone().unwrap_or_default();
        config.seeds.selector = selector.clone();
        config.garden.kubeconfig = self.kubeconfig.clone().or(config.garden.kubeconfig);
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
        } else {
            None
        }
    }

    /// `own_fleet` is the fleet API of this process, with the path of its kubeconfig.
    pub fn add_to(
        &self,
        seedlet: Seedlet,
        wiring: &Wiring,
        own_fleet: Option<(&FleetApi, &Path)>,
    ) -> anyhow::Result<Seedlet> {
        let (api, output) = own_fleet.unzip();
        if self.source != SourceKind::Kubeconfig || self.config.is_some() {
            return Ok(wiring.add_sources(seedlet, api));
        }
        let contexts = match &self.kubeconfig {
            Some(path) => Contexts::new(path),
            None => own_contexts(output)?,
        };
        let contexts = contexts.matching(&self.context);
        Ok(match api {
            Some(api) => seedlet.source(contexts.except_own_fleet(api.recognizer())),
            None => seedlet.source(contexts),
        })
    }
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

/// Whether a fleet API wrote this kubeconfig. Its contexts are then views, and not clusters.
pub fn is_of_a_fleet(path: &Path) -> bool {
    // A pipe can be read only once.
    if !path.is_file() {
        return false;
    }
    let Ok(kubeconfig) = Kubeconfig::read_merged(&[path.into()]) else {
        return false;
    };
    let contexts = kubeconfig.contexts();
    contexts.contains(&"fleet") && contexts.contains(&"qualified")
}

/// The shell may still have the export of a fleet, whose views are not the clusters that the person means.
///
/// `output` is the kubeconfig of this process's own fleet API, if it has one.
fn own_contexts(output: Option<&Path>) -> anyhow::Result<Contexts> {
    let is_ours = |path: &PathBuf| {
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
        Some(&**path) == output
            || folder.to_string_lossy().starts_with(TEMPORARY_PREFIX)
            || state_folder().is_ok_and(|folder| path.starts_with(folder))
    };
    let named = KubeconfigFile::from_env()
        .map(|files| files.paths().to_vec())
        .unwrap_or_default();
    let (exported, paths): (Vec<_>, Vec<_>) = named.into_iter().partition(is_ours);
    if !paths.is_empty() {
        return Ok(Contexts::merged(paths));
    }
    let home = std::env::home_dir().context("KUBECONFIG is not set, and there is no home folder")?;
    let usual = home.join(".kube/config");
    if !exported.is_empty() {
        // That fleet may hold other clusters, so only a fleet API, which cannot write, may guess.
        if output.is_none() {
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
