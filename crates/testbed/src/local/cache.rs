//! Fetches programs for the tests, once, into the user's cache folder.

use std::{
    env,
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};

/// The folder `~/.cache/seedlet`. One process at a time has it open.
pub struct ToolCache {
    folder: PathBuf,
    _lock: File,
}

impl ToolCache {
    /// Waits until no other process has it open.
    pub fn open() -> anyhow::Result<Self> {
        let base = match env::var_os("XDG_CACHE_HOME") {
            Some(base) => PathBuf::from(base),
            None => env::home_dir().context("there is no home folder")?.join(".cache"),
        };
        let folder = base.join("seedlet");
        std::fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        lock.lock()?;
        Ok(Self { folder, _lock: lock })
    }

    /// The subfolder `name`, if an install into it has finished.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        let folder = self.folder.join(name);
        folder.join("installed").exists().then_some(folder)
    }

    /// The subfolder `name`, which `install` makes first if need be.
    pub fn get(&self, name: &str, install: impl FnOnce(&Path) -> anyhow::Result<()>) -> anyhow::Result<PathBuf> {
        if let Some(folder) = self.find(name) {
            return Ok(folder);
        }
        let folder = self.folder.join(name);
        eprintln!("Fetching {}, once.", folder.display());
        // An install that was interrupted may have left a part.
        let _ = std::fs::remove_dir_all(&folder);
        install(&folder)?;
        std::fs::write(folder.join("installed"), "")?;
        Ok(folder)
    }

    /// Installs packages from conda-forge. Their programs are then in `bin`.
    pub fn install_conda(folder: &Path, packages: &[&str]) -> anyhow::Result<()> {
        let options = [
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ];
        let create = |tool| {
            Command::new(tool)
                .args(options)
                .arg(folder)
                .args(packages)
                .output()
                .ok()
        };
        let tools = ["micromamba", "mamba", "conda"];
        let output = tools
            .into_iter()
            .find_map(create)
            .context("no micromamba, mamba or conda")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// Unpacks the first of these packages that apt knows, with those that it needs. That takes no root.
    ///
    /// `program` is a path within it, and can then be started from the subfolder `tool`.
    pub fn install_debian(folder: &Path, packages: &[&str], program: &str) -> anyhow::Result<()> {
        run_script(folder, include_str!("debian.sh"), &[&[program], packages].concat())
    }

    /// Makes a Python environment with one package. Its interpreter is then in the subfolder `tool`, under `name`.
    pub fn install_python(folder: &Path, package: &str, name: &str) -> anyhow::Result<()> {
        run_script(folder, include_str!("python.sh"), &[package, name])
    }
}

fn run_script(folder: &Path, script: &str, arguments: &[&str]) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder)?;
    let output = Command::new("sh")
        .args(["-c", script, "install"])
        .args(arguments)
        .current_dir(folder)
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
