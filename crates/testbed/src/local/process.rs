//! Processes and folders that do not outlive us.

use std::{
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};

/// A shell that runs `cleanup` once our end of its input closes, which happens even when we are killed.
struct Undertaker(Child);

impl Undertaker {
    fn hire(cleanup: &str, subject: impl AsRef<std::ffi::OsStr>) -> std::io::Result<Self> {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("trap '' HUP INT TERM; read -r _; {cleanup}"), "sh"])
            .arg(subject)
            .process_group(0);
        shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(Self)
    }
}

impl Drop for Undertaker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary folder.
pub struct Scratch {
    folder: tempfile::TempDir,
    _undertaker: Undertaker,
}

impl Scratch {
    /// Makes one.
    pub fn new() -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("seedlet-").tempdir()?;
        // The pause lets the processes that write there die first.
        Ok(Self {
            _undertaker: Undertaker::hire(r#"sleep 1; rm -rf -- "$1""#, folder.path())?,
            folder,
        })
    }

    /// A path inside it.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file in one step, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> anyhow::Result<PathBuf> {
        let path = self.join(name);
        let draft = self.join(format!(".draft-{}", fastrand::u64(..)));
        std::fs::create_dir_all(path.parent().context("no folder")?)?;
        std::fs::write(&draft, content)?;
        std::fs::rename(draft, &path)?;
        Ok(path)
    }
}

/// A child process, which is killed when this is dropped or we die.
pub struct Process {
    child: Child,
    log: PathBuf,
    /// Dismissed once the child is reaped, after which its id may be another's.
    undertaker: Option<Undertaker>,
}

impl Process {
    /// Starts `command`, appending all its output to `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> anyhow::Result<Self> {
        let file = std::fs::File::options().create(true).append(true).open(&log)?;
        command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file);
        Self::spawn_as_is(command, log)
    }

    /// Starts `command` with the streams that it has. Someone else writes `log`.
    pub fn spawn_as_is(command: &mut Command, log: PathBuf) -> anyhow::Result<Self> {
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let mut process = Self {
            child,
            log,
            undertaker: None,
        };
        process.undertaker = Some(Undertaker::hire(r#"kill -9 "$1""#, process.id().to_string())?);
        Ok(process)
    }

    /// Its id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        anyhow::ensure!(self.undertaker.is_some(), "it has ended");
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten().inspect(|_| self.undertaker = None)
    }

    /// Waits for its end.
    pub async fn wait(&mut self) -> anyhow::Result<ExitStatus> {
        crate::eventually(async || self.exit_status().context("it is still running")).await
    }

    /// Kills it and waits for that.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.undertaker = None;
        let _ = self.child.wait();
    }

    /// What it has used.
    pub fn usage(&self) -> anyhow::Result<Usage> {
        Usage::of(self.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// What a process has used, from Linux's `/proc`.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// User and system time.
    pub cpu_seconds: f64,
    /// Resident memory.
    pub resident_mib: f64,
    /// The most that it has been.
    pub peak_mib: f64,
    /// Open descriptors.
    pub files: usize,
}

impl Usage {
    /// Reads it for a process id.
    #[cfg(target_os = "linux")]
    pub fn of(id: u32) -> anyhow::Result<Self> {
        let process = procfs::process::Process::new(id.try_into()?)?;
        let status = process.status()?;
        let stat = process.stat()?;
        let real = |count: u64| u32::try_from(count).map(f64::from);
        Ok(Self {
            cpu_seconds: real(stat.utime + stat.stime)? / real(procfs::ticks_per_second())?,
            resident_mib: real(status.vmrss.context("no VmRSS")?)? / 1024.0,
            peak_mib: real(status.vmhwm.context("no VmHWM")?)? / 1024.0,
            files: process.fd_count()?,
        })
    }

    /// Fails, since only Linux tells.
    #[cfg(not(target_os = "linux"))]
    pub fn of(_id: u32) -> anyhow::Result<Self> {
        anyhow::bail!("what a process uses can be measured only on Linux")
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    /// Closing our end of the pipe is all that the kernel does when we are killed.
    #[tokio::test]
    async fn a_child_is_killed_when_we_die() {
        let folder = Scratch::new().unwrap();
        let mut process = Process::spawn(Command::new("sleep").arg("600"), folder.join("log")).unwrap();
        drop(process.undertaker.as_mut().unwrap().0.stdin.take());
        assert_eq!(process.wait().await.unwrap().signal(), Some(9));
    }
}
