//! The contexts of kubeconfig files.

mod backups;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use parking_lot::Mutex;
use seedlet_client_map::{
    Credentials, Kubeconfig, KubeconfigReader, Trust,
    provider::{Known, KubeconfigFile},
};
use seedlet_supervisor::{Inventory, Seed, Source, dns_label};
use seedlet_text::describe;
use tokio::time::Instant;
use wildmatch::WildMatch;

use self::backups::is_a_backup;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A file that comes back empty or broken within this time has its last contexts again.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

/// The contexts of kubeconfigs on this machine, each a seed. They are trusted as kubectl trusts them.
#[derive(Clone)]
pub struct Contexts {
    place: Place,
    patterns: Vec<WildMatch>,
    /// Whether a pattern may also match the name that a context has as a seed.
    by_seed_name: bool,
    is_own_fleet: Arc<dyn Fn(&Credentials) -> bool + Send + Sync>,
    views_in: fn(&Kubeconfig) -> BTreeSet<&str>,
    /// By the files that are read together, each with when it was last there.
    readers: Arc<Mutex<Readers>>,
}

type Readers = BTreeMap<Vec<PathBuf>, (KubeconfigReader, Instant)>;

#[derive(Clone)]
enum Place {
    FileOrFolder(PathBuf),
    Merged(Vec<PathBuf>),
}

/// The [payload](Seed::payload) of a context's seed: the files that were read together for it.
#[derive(PartialEq)]
pub struct ContextFiles(pub Vec<PathBuf>);

/// What one look at the files of [`Contexts`] has found.
#[derive(Default)]
pub struct Scan {
    /// None if no file could ever be read.
    pub seeds: Option<Vec<Seed>>,
    /// What is wrong with the files.
    pub problems: Vec<String>,
    /// The patterns that no context matches.
    unmatched: Vec<String>,
    /// The contexts that were skipped as [views](Contexts::except_views).
    pub views: Vec<String>,
    /// The contexts that lead back to this process.
    own_views: Vec<String>,
    backups: Vec<String>,
}

impl Scan {
    fn notes(&self) -> Vec<String> {
        let skipped = [
            ("the contexts that lead to this fleet itself", &self.own_views),
            ("the contexts that lead to a fleet API", &self.views),
            ("the files that look like backups", &self.backups),
        ];
        let mut notes = Vec::new();
        for (what, names) in skipped.into_iter().filter(|(_, names)| !names.is_empty()) {
            notes.push(format!("skipped {what}: {}", names.join(", ")));
        }
        notes.extend(self.what_matches_nothing());
        notes
    }

    /// A sentence about the patterns that no context matches, if there are any.
    pub fn what_matches_nothing(&self) -> Option<String> {
        let patterns = self.unmatched.join(", ");
        let sentence = format!("no context matches {patterns}; `kubectl config get-contexts` has their names");
        (!self.unmatched.is_empty()).then_some(sentence)
    }
}

impl Contexts {
    /// One file, or each file in a folder but for hidden ones and backups, such as `prod~` and `prod.bak`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self::at(Place::FileOrFolder(path.into()))
    }

    fn at(place: Place) -> Self {
        Self {
            place,
            patterns: Vec::new(),
            by_seed_name: false,
            is_own_fleet: Arc::new(|_| false),
            views_in: |_| BTreeSet::new(),
            readers: Arc::default(),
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

    /// Has the patterns also match a context's name as a seed, such as `admin-prod` for `admin@Prod`.
    pub fn or_by_seed_name(self) -> Self {
        Self {
            by_seed_name: true,
            ..self
        }
    }

    /// Skips, with a note, the contexts that lead to this process's own fleet API. It would otherwise serve itself.
    pub fn except_own_fleet(self, is_own_fleet: impl Fn(&Credentials) -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_own_fleet: Arc::new(is_own_fleet),
            ..self
        }
    }

    /// Skips, with a note, the contexts that `views_in` knows for those of any fleet API.
    pub fn except_views(self, views_in: fn(&Kubeconfig) -> BTreeSet<&str>) -> Self {
        Self { views_in, ..self }
    }

    /// Reads the files that have changed. A file that breaks keeps the seeds that it had. Blocks.
    pub fn scan(&self) -> Scan {
        let mut scan = Scan::default();
        let groups = match self.groups(&mut scan.backups) {
            Ok(groups) => groups,
            Err(error) => {
                scan.problems.push(describe(error.as_ref()));
                return scan;
            }
        };
        scan.unmatched = self.patterns.iter().map(ToString::to_string).collect();
        scan.seeds = groups.is_empty().then(Vec::new);
        let mut readers = self.readers.lock();
        for paths in &groups {
            let new = |paths: &Vec<_>| (KubeconfigReader::new(paths), Instant::now());
            let (reader, last_seen) = readers.entry(paths.clone()).or_insert_with_key(new);
            *last_seen = Instant::now();
            reader.refresh();
            scan.problems.extend(reader.problems());
            if let Some(kubeconfig) = reader.kubeconfig() {
                self.take_contexts(kubeconfig, paths, &mut scan);
            }
        }
        readers.retain(|paths, (_, last_seen)| groups.contains(paths) || last_seen.elapsed() < REMEMBERED_FOR);
        scan
    }

    /// The files that are read together.
    fn groups(&self, backups: &mut Vec<String>) -> anyhow::Result<BTreeSet<Vec<PathBuf>>> {
        let folder = match &self.place {
            Place::Merged(paths) => return Ok([paths.clone()].into()),
            Place::FileOrFolder(path) => path,
        };
        let unreadable = || format!("cannot read {}", folder.display());
        if !folder.metadata().with_context(unreadable)?.is_dir() {
            return Ok([vec![folder.clone()]].into());
        }
        let mut groups = BTreeSet::new();
        for entry in folder.read_dir().with_context(unreadable)? {
            let entry = entry.with_context(unreadable)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with('.') || entry.path().is_dir() {
                continue;
            }
            if is_a_backup(&name) {
                backups.push(name);
            } else {
                groups.insert(vec![entry.path()]);
            }
        }
        backups.sort();
        Ok(groups)
    }

    fn take_contexts(&self, kubeconfig: &Kubeconfig, paths: &[PathBuf], scan: &mut Scan) {
        let seeds = scan.seeds.get_or_insert_default();
        let views = (self.views_in)(kubeconfig);
        let file = match paths {
            [only] => format!(" of {}", only.display()),
            _ => String::new(),
        };
        let matches = |pattern: &WildMatch, name: &str| {
            pattern.matches(name) || (self.by_seed_name && pattern.matches(&dns_label(name)))
        };
        let is_selected = |name: &&str| self.patterns.is_empty() || self.patterns.iter().any(|p| matches(p, name));
        for name in kubeconfig.contexts().into_iter().filter(is_selected) {
            scan.unmatched
                .retain(|pattern| !matches(&WildMatch::new(pattern), name));
            // Resolved at each scan, since the certificate files that it names may have changed.
            let credentials = kubeconfig.credentials(Some(name), &Trust::everything());
            if views.contains(name) {
                scan.views.push(name.into());
            } else if credentials.as_ref().is_ok_and(&*self.is_own_fleet) {
                scan.own_views.push(name.into());
            } else {
                let origin = format!("context {name}{file}");
                let provider = Known::new(&origin, credentials.map_err(Into::into));
                seeds.push(Seed::new(name, origin, provider).with_payload(ContextFiles(paths.into())));
            }
        }
    }
}

impl Source for Contexts {
    fn name(&self) -> String {
        "kubeconfig".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        let mut published = None;
        loop {
            let this = self.clone();
            let scan = tokio::task::spawn_blocking(move || this.scan()).await?;
            if let Some(seeds) = &scan.seeds {
                inventory.note(scan.notes());
                if published != scan.seeds {
                    inventory.publish(seeds.iter().cloned());
                    published = scan.seeds;
                }
            }
            inventory.report(scan.problems);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
