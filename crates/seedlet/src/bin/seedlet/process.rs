//! This process: its limits, its allocator and its guardian.

use std::{os::unix::process::CommandExt, process::Command, time::Duration};

use rustix::process::{Resource, getrlimit};
use seedlet::{client_map::guard_plugins, programs::Launcher};

/// For files, login plugins and the garden.
const SPARE_DESCRIPTORS: usize = 64;
const MOST_READERS: usize = 4096;

/// seedlet works without any of these steps, so one that the platform refuses is passed over.
pub fn prepare() {
    // Each seed has a socket, and the usual soft limit is 1,024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    // Without this thread an idle process keeps the pages that it has freed.
    let _ = tikv_jemalloc_ctl::background_thread::write(true);
    if let Ok(guardian) = guardian() {
        guard_plugins(guardian);
    }
}

/// Connecting to many seeds at once starts dozens of threads for blocking work, and each holds memory while it waits.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_keep_alive(Duration::from_secs(1))
        .build()
}

/// Whether SIGHUP is ignored, as under `nohup`. Listening for it would undo that.
#[cfg(target_os = "linux")]
pub fn ignores_hangups() -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    // The lowest bit stands for signal 1.
    status.is_ok_and(|status| status.sigign & 1 == 1)
}

/// `nohup` leaves no output on the terminal, which is all that can be seen of it here.
#[cfg(not(target_os = "linux"))]
pub fn ignores_hangups() -> bool {
    !std::io::IsTerminal::is_terminal(&std::io::stderr())
}

/// This executable, as the guardian of programs or login plugins.
fn guardian() -> std::io::Result<Command> {
    // That path still works after an upgrade has replaced the file.
    let own = if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe()?
    };
    let mut guardian = Command::new(own);
    guardian.arg0("seedlet").arg("guardian");
    Ok(guardian)
}

pub fn launcher() -> anyhow::Result<Launcher> {
    Launcher::new(guardian()?)
}

/// How the limit on open files is shared out, so that neither seeds nor readers can starve the other.
pub struct Descriptors {
    pub seeds: usize,
    pub readers: usize,
    pub admin: usize,
}

impl Descriptors {
    pub fn share_out(serves_the_fleet: bool) -> Self {
        let limit = getrlimit(Resource::Nofile).current;
        let limit = limit
            .and_then(|limit| usize::try_from(limit).ok())
            .unwrap_or(usize::MAX);
        let readers = if serves_the_fleet {
            (limit / 4).min(MOST_READERS)
        } else {
            0
        };
        let admin = (limit / 32).clamp(4, 256);
        let spare = (SPARE_DESCRIPTORS + admin).min(limit / 2);
        Self {
            seeds: limit - readers - spare,
            readers,
            admin,
        }
    }
}
