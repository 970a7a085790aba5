//! Lending the terminal to one plugin at a time, as a shell does for its jobs.

use std::{
    fs::File,
    io::{self, IsTerminal},
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::Duration,
};

use nix::sys::signal::{SigSet, SigmaskHow, Signal::SIGTTOU};
use rustix::{
    process::{Pid, Signal, WaitId, WaitIdOptions, getpgrp, kill_process_group, waitid},
    termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp},
};
use tokio::sync::{Mutex, MutexGuard};

const FOREGROUND_POLL: Duration = Duration::from_millis(200);

/// A process has one terminal.
static LINE: Mutex<()> = Mutex::const_new(());

pub async fn wait_in_line() -> MutexGuard<'static, ()> {
    LINE.lock().await
}

/// Whether our input is a terminal on which the kernel stops nobody, so that any plugin may be reading it.
pub fn lacks_job_control() -> bool {
    io::stdin().is_terminal() && tcgetpgrp(io::stdin()).is_err()
}

/// Whether a child has been stopped since this was last asked.
pub fn has_stopped(child: Pid) -> bool {
    waitid(WaitId::Pid(child), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG).is_ok_and(|change| change.is_some())
}

/// Our controlling terminal.
pub struct Terminal(File);

/// While this lives, a plugin is in the foreground.
pub struct Turn {
    terminal: File,
    /// Put back afterwards, since a plugin that is killed at a password prompt leaves the echo off.
    modes: Termios,
    _place: MutexGuard<'static, ()>,
}

impl Terminal {
    pub fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    /// Waits for the plugins before this one, and until we are in the foreground ourselves.
    pub async fn hand_to(&self, group: Pid) -> io::Result<Turn> {
        let place = wait_in_line().await;
        while tcgetpgrp(&self.0)? != getpgrp() {
            tokio::time::sleep(FOREGROUND_POLL).await;
        }
        let turn = Turn {
            terminal: self.0.try_clone()?,
            modes: tcgetattr(&self.0)?,
            _place: place,
        };
        tcsetpgrp(&self.0, group)?;
        Ok(turn)
    }
}

impl Turn {
    /// Passes on a Ctrl-C, which reached only the plugin.
    pub fn end_after(self, status: ExitStatus) {
        drop(self);
        if status.signal() == Some(Signal::INT.as_raw()) {
            // Our own group always exists.
            let _ = kill_process_group(getpgrp(), Signal::INT);
        }
    }

    fn take_back(&self) -> io::Result<()> {
        // Asking from the background would stop us, unless this signal is blocked.
        let mask = SigSet::from(SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let taken = tcsetpgrp(&self.terminal, getpgrp());
        mask.thread_set_mask()?;
        taken?;
        Ok(tcsetattr(&self.terminal, OptionalActions::Now, &self.modes)?)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Err(error) = self.take_back() {
            tracing::warn!(%error, "cannot take the terminal back from a login plugin");
        }
    }
}
