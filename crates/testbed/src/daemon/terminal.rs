use std::{ffi::OsStr, fs::File, io::Write, os::unix::ffi::OsStrExt, path::PathBuf, process::Command};

use rustix::{
    fs::OFlags,
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
};

use crate::Process;

/// A process in the foreground of a terminal of its own.
pub struct Terminal {
    /// Its log is all that the terminal has shown.
    pub process: Process,
    keyboard: File,
}

impl Terminal {
    /// Starts `command` with exactly the variables that are set on it.
    pub fn start(command: &Command, log: PathBuf) -> anyhow::Result<Self> {
        let keyboard = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?);
        grantpt(&keyboard)?;
        unlockpt(&keyboard)?;
        let name = ptsname(&keyboard, Vec::new())?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let terminal = rustix::fs::open(OsStr::from_bytes(name.as_bytes()), flags, rustix::fs::Mode::empty())?;

        let mut session = Command::new("setsid");
        session
            .arg("--ctty")
            .arg(command.get_program())
            .args(command.get_args());
        session
            .env_clear()
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        session.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        session
            .stdin(terminal.try_clone()?)
            .stdout(terminal.try_clone()?)
            .stderr(terminal);
        let mut shown = File::create(&log)?;
        let mut screen = keyboard.try_clone()?;
        // Ends with an error once the process has closed the terminal.
        std::thread::spawn(move || std::io::copy(&mut screen, &mut shown));
        Ok(Self {
            process: Process::spawn_as_is(&mut session, log)?,
            keyboard,
        })
    }

    /// Types these keys.
    pub fn type_in(&mut self, keys: &str) -> std::io::Result<()> {
        self.keyboard.write_all(keys.as_bytes())
    }
}
