//! A small process that ends our process groups when we end, however that comes about.
//!
//! It reads `+GROUP`, `-GROUP` and `folder` from a pipe. The kernel closes our end even if we are killed.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, BufReader, Write},
    os::unix::{
        fs::{DirBuilderExt, MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, bail, ensure};
use nix::sys::signal::{SigSet, Signal as Blocked};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

/// The whole work of the guardian process. Call it from `main` when the process was started as the guardian.
pub fn guard() -> io::Result<()> {
    // What stops our parent must not stop us first.
    SigSet::from_iter([Blocked::SIGHUP, Blocked::SIGINT, Blocked::SIGQUIT, Blocked::SIGTERM]).thread_block()?;
    let mut groups = BTreeSet::new();
    let mut folder = None;
    for line in io::stdin().lines().map_while(Result::ok) {
        match line.parse::<i32>() {
            Ok(group @ 2..) => drop(groups.insert(group)),
            Ok(negated) => drop(groups.remove(&negated.saturating_neg())),
            Err(_) => folder = make_a_folder(),
        }
    }
    for group in groups.into_iter().filter_map(Pid::from_raw) {
        // It may have just ended.
        let _ = kill_process_group(group, Signal::KILL);
    }
    folder.map_or(Ok(()), TempDir::close)
}

/// Prints its path, or an empty line.
fn make_a_folder() -> Option<TempDir> {
    let folder = tempfile::Builder::new()
        .prefix("seedlet-programs-")
        .permissions(std::fs::Permissions::from_mode(0o700))
        .tempdir()
        .ok();
    let path = folder.as_ref().map_or(Path::new(""), TempDir::path);
    writeln!(io::stdout(), "{}", path.display()).ok()?;
    folder
}

/// Our end. The guardian runs only while it has a group or a folder, and is started again if it has died.
pub struct Guardian {
    command: Command,
    running: Option<Running>,
    groups: BTreeSet<i32>,
}

struct Running {
    child: Child,
    folder: Option<PathBuf>,
}

impl Guardian {
    /// `command` must start a process that calls [`guard`], such as your own executable with a flag.
    pub fn new(mut command: Command) -> Self {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0);
        Self {
            command,
            running: None,
            groups: BTreeSet::new(),
        }
    }

    /// A private folder, which the guardian removes at the end.
    pub fn folder(&mut self) -> anyhow::Result<PathBuf> {
        let running = self.start()?;
        if running.folder.is_none() {
            running.folder = running.ask_for_a_folder()?;
        }
        let Some(folder) = running.folder.clone() else {
            self.stop_if_idle();
            bail!("cannot make a folder in {}; set TMPDIR", std::env::temp_dir().display());
        };
        restore(&folder).with_context(|| format!("cannot use {}", folder.display()))?;
        Ok(folder)
    }

    /// Has the group killed at our end, unless it is released before.
    pub fn watch(&mut self, group: Pid) -> anyhow::Result<()> {
        self.groups.insert(group.as_raw_pid());
        let told = self.start()?.tell(group.as_raw_pid());
        told.context("the guardian has died")
    }

    /// Forgets a group.
    pub fn release(&mut self, group: Pid) {
        self.groups.remove(&group.as_raw_pid());
        if let Some(running) = &mut self.running {
            // A guardian that has died knows no group.
            let _ = running.tell(-group.as_raw_pid());
        }
        self.stop_if_idle();
    }

    fn start(&mut self) -> anyhow::Result<&mut Running> {
        if let Some(mut running) = self.running.take() {
            if running.child.try_wait()?.is_none() {
                return Ok(self.running.insert(running));
            }
            tracing::warn!("the guardian has died, and is started again");
        }
        let child = self.command.spawn().context("cannot start the guardian")?;
        let running = self.running.insert(Running { child, folder: None });
        for group in &self.groups {
            running.tell(*group)?;
        }
        Ok(running)
    }

    fn stop_if_idle(&mut self) {
        self.running
            .take_if(|running| running.folder.is_none() && self.groups.is_empty());
    }
}

impl Running {
    fn ask_for_a_folder(&mut self) -> anyhow::Result<Option<PathBuf>> {
        self.send("folder\n")?;
        let output = self.child.stdout.as_mut().context("the guardian has no output")?;
        let path = BufReader::new(output).lines().next();
        let path = path.context("the guardian has died")??;
        Ok((!path.is_empty()).then(|| path.into()))
    }

    fn tell(&mut self, signed_group: i32) -> io::Result<()> {
        self.send(&format!("{signed_group:+}\n"))
    }

    fn send(&mut self, line: &str) -> io::Result<()> {
        let pipe = self.child.stdin.as_mut();
        pipe.ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes())
    }
}

/// Waiting closes the pipe. So the folder is removed before we exit, and no zombie stays.
impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

/// Whatever cleans up temporary files may have removed the folder.
fn restore(folder: &Path) -> anyhow::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    ensure!(
        folder.symlink_metadata()?.uid() == rustix::process::geteuid().as_raw(),
        "it is another user's"
    );
    Ok(())
}
