use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use seedlet_client_map::{
    Credentials, KubeconfigReader, Trust, describe,
    provider::{Known, KubeconfigFile},
};
use seedlet_supervisor::{Inventory, Seed, Source};
use wildmatch::WildMatch;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The contexts of kubeconfigs on this machine, each a seed. They are trusted as kubectl trusts them.
#[derive(Clone)]
pub struct Contexts {
    place: Place,
    patterns: Vec<WildMatch>,
    is_own_fleet: Arc<dyn Fn(&Credentials) -> bool + Send + Sync>,
}

/// What one look at the files found.
#[derive(Default)]
struct Scan {
    seeds: Vec<Seed>,
    /// The contexts that lead back to this process.
    skipped: Vec<String>,
    /// The patterns that no context matches.
    unmatched: Vec<WildMatch>,
}

impl Scan {
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.skipped.is_empty() {
            let names = self.skipped.join(", ");
            notes.push(format!("skipped the contexts that lead to this fleet itself: {names}"));
        }
        for pattern in &self.unmatched {
            notes.push(format!(
                "no context matches {pattern}; `kubectl config get-contexts` has their names"
            ));
        }
        notes
    }
}

#[derive(Clone)]
enum Place {
    FileOrFolder(PathBuf),
    Merged(Vec<PathBuf>),
}

/// What was last read, by the files that were read together.
type Readings = BTreeMap<Vec<PathBuf>, KubeconfigReader>;

impl Contexts {
    /// One file, or each file in a folder whose name does not start with a dot.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self::at(Place::FileOrFolder(path.into()))
    }

    fn at(place: Place) -> Self {
        Self {
            place,
            patterns: Vec::new(),
            is_own_fleet: Arc::new(|_| false),
        }
    }

    /// The files that kubectl would read, merged as it does.
    pub fn from_env() -> anyhow::Result<Self> {
        let files = KubeconfigFile::from_env().context("KUBECONFIG is not set and ~/.kube/config does not exist")?;
        Ok(Self::merged(files.paths().to_vec()))
    }

    /// Several files, merged as kubectl merges a `KUBECONFIG` list.
    pub fn merged(paths: Vec<PathBuf>) -> Self {
        Self::at(Place::Merged(paths))
    }

    /// Takes only contexts that match one of these patterns, with `*` and `?` as wildcards. None means all.
    pub fn matching(self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self {
            patterns: patterns
                .into_iter()
                .map(|pattern| WildMatch::new(pattern.as_ref()))
                .collect(),
            ..self
        }
    }

    /// Skips, with a note, the contexts that lead to this process's own fleet API. It would otherwise serve itself.
    #[doc(hidden)]
    pub fn except_own_fleet(self, is_own_fleet: impl Fn(&Credentials) -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_own_fleet: Arc::new(is_own_fleet),
            ..self
        }
    }

    fn groups(&self) -> anyhow::Result<Vec<Vec<PathBuf>>> {
        let folder = match &self.place {
            Place::Merged(paths) => return Ok(vec![paths.clone()]),
            Place::FileOrFolder(path) => path,
        };
        let unreadable = || format!("cannot read {}", folder.display());
        if !folder.metadata().with_context(unreadable)?.is_dir() {
            return Ok(vec![vec![folder.clone()]]);
        }
        let entries = folder
            .read_dir()
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .with_context(unreadable)?;
        let visible = entries
            .iter()
            .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        Ok(visible
            .map(std::fs::DirEntry::path)
            .filter(|path| !path.is_dir())
            .map(|path| vec![path])
            .collect())
    }

    /// The seeds, or `None` if no file has ever been read. A file that breaks keeps the seeds that it had.
    fn scan(&self, readings: &mut Readings) -> anyhow::Result<Option<Scan>> {
        let groups = self.groups()?;
        readings.retain(|paths, _| groups.contains(paths));
        for paths in groups {
            readings
                .entry(paths)
                .or_insert_with_key(|paths| KubeconfigReader::new(paths))
                .refresh();
        }
        let mut scan = Scan {
            unmatched: self.patterns.clone(),
            ..Scan::default()
        };
        for (paths, config) in readings
            .iter()
            .filter_map(|(paths, reading)| Some((paths, reading.kubeconfig()?)))
        {
            let selected = |name: &&str| self.patterns.is_empty() || self.patterns.iter().any(|p| p.matches(name));
            for name in config.contexts().into_iter().filter(selected) {
                scan.unmatched.retain(|pattern| !pattern.matches(name));
                let file = if let [only] = &paths[..] {
                    format!(" of {}", only.display())
                } else {
                    String::new()
                };
                let origin = format!("context {name}{file}");
                // Resolved at each scan, since the certificate files that it names may have changed.
                let credentials = config.credentials(Some(name), &Trust::everything()).map_err(Into::into);
                if credentials.as_ref().is_ok_and(&*self.is_own_fleet) {
                    scan.skipped.push(name.into());
                } else {
                    scan.seeds
                        .push(Seed::new(name, origin.clone(), Known::new(origin, credentials)));
                }
            }
        }
        Ok((readings.is_empty() || readings.values().any(|reading| reading.kubeconfig().is_some())).then_some(scan))
    }
}

impl Source for Contexts {
    fn name(&self) -> String {
        "kubeconfig".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        let mut readings = Readings::new();
        let mut published = None;
        loop {
            let this = self.clone();
            let scanned;
            (scanned, readings) = tokio::task::spawn_blocking(move || (this.scan(&mut readings), readings)).await?;
            let unreadable = scanned.as_ref().err().map(|error| describe(error.as_ref()));
            inventory.report(
                unreadable
                    .into_iter()
                    .chain(readings.values().flat_map(KubeconfigReader::problems)),
            );
            if let Ok(Some(scan)) = scanned {
                inventory.note(scan.notes());
                let seeds = scan.seeds;
                if published.as_ref() != Some(&seeds) {
                    inventory.publish(seeds.iter().cloned());
                    published = Some(seeds);
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
