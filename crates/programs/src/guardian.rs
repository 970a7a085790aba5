//! A small process that ends all programs when we end, however that comes about.
//!
//! It reads `+GROUP` and `-GROUP` from a pipe. The kernel closes our end even if we are killed.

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

/// The whole work of the guardian process. Call it from `main` when the process was started as the guardian.
///
/// It makes a private folder for the programs' kubeconfigs, and removes it at the end.
pub fn guard() -> io::Result<()> {
    // What stops our parent must not stop us first.
    SigSet::from_iter([Blocked::SIGHUP, Blocked::SIGINT, Blocked::SIGQUIT, Blocked::SIGTERM]).thread_block()?;
    let private = std::fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new()
        .prefix("seedlet-programs-")
        .permissions(private)
        .tempdir()?;
    writeln!(io::stdout(), "{}", folder.path().display())?;

    let mut groups = BTreeSet::new();
    for line in io::stdin().lines().map_while(Result::ok) {
        match line.parse::<i32>() {
            Ok(group @ 2..) => groups.insert(group),
            Ok(negated) => groups.remove(&negated.saturating_neg()),
            Err(_) => continue,
        };
    }
    for group in groups.into_iter().filter_map(Pid::from_raw) {
        // It may have just ended.
        let _ = kill_process_group(group, Signal::KILL);
    }
    folder.close()
}

/// Our end. It starts the guardian when it is first needed, and again if it has died.
pub struct Guardian {
    command: Command,
    running: Option<(Child, PathBuf)>,
    groups: BTreeSet<i32>,
}

impl Guardian {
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

    /// Its private folder.
    pub fn folder(&mut self) -> anyhow::Result<PathBuf> {
        if let Some((child, folder)) = &mut self.running
            && child.try_wait()?.is_none()
        {
            restore(folder).with_context(|| format!("cannot use {}", folder.display()))?;
            return Ok(folder.clone());
        }
        if self.running.take().is_some() {
            tracing::warn!("the programs' guardian has died, and is started again");
        }
        let mut child = self.command.spawn().context("cannot start the guardian")?;
        let mut folder = String::new();
        BufReader::new(child.stdout.take().context("the guardian has no output")?).read_line(&mut folder)?;
        let folder = PathBuf::from(folder.trim_end_matches('\n'));
        if !folder.is_dir() {
            // Waiting closes its pipe, so it ends if it has not yet, and leaves no zombie.
            child.wait()?;
            bail!("cannot make a folder in {}; set TMPDIR", std::env::temp_dir().display());
        }
        self.running = Some((child, folder.clone()));
        for group in self.groups.clone() {
            self.tell(group)?;
        }
        Ok(folder)
    }

    pub fn watch(&mut self, group: Pid) -> io::Result<()> {
        self.groups.insert(group.as_raw_pid());
        self.tell(group.as_raw_pid())
    }

    pub fn release(&mut self, group: Pid) {
        self.groups.remove(&group.as_raw_pid());
        // A guardian that has died knows no group.
        let _ = self.tell(-group.as_raw_pid());
    }

    fn tell(&mut self, signed_group: i32) -> io::Result<()> {
        let pipe = self.running.as_mut().and_then(|(child, _)| child.stdin.as_mut());
        pipe.ok_or(io::ErrorKind::BrokenPipe)?
            .write_all(format!("{signed_group:+}\n").as_bytes())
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

/// Waiting closes the pipe, and so has the folder removed before we exit.
impl Drop for Guardian {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.running {
            let _ = child.wait();
        }
    }
}
