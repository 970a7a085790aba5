//! What `seedlet each` is given to read. Every seed gets all of it, or none gets any.

use std::{
    io::{IsTerminal, Read},
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use tokio::{io::AsyncWriteExt, process::ChildStdin, sync::watch, time::timeout};

use crate::config::ConfigError;

const LARGEST_MIB: u64 = 64;
const FOR_A_SLOW_PIPELINE: Duration = Duration::from_secs(5);

/// Our standard input, which is read in the background.
pub struct Input(watch::Receiver<State>);

#[derive(Clone)]
enum State {
    /// Nothing has come. It may never end, as under some job runners.
    Silent,
    Arriving,
    Whole(Arc<Vec<u8>>),
    Refused(String),
}

impl Input {
    /// A terminal is left to the login plugins, and counts as empty.
    pub fn read() -> Self {
        let (state, receiver) = watch::channel(State::Silent);
        if std::io::stdin().is_terminal() {
            state.send_replace(State::Whole(Arc::default()));
        } else {
            // A read cannot be cancelled, so the runtime must not wait for this thread.
            std::thread::spawn(move || state.send_replace(read_all(&state)));
        }
        Self(receiver)
    }

    /// Waits for the end of an input that has begun. A command that reads none need not wait for a silent one.
    pub async fn await_if_arriving(&self) -> Result<(), ConfigError> {
        match self.wait_for(|state| !matches!(state, State::Arriving)).await {
            State::Refused(why) => Err(ConfigError(why)),
            _ => Ok(()),
        }
    }

    /// All of it. One that stays silent for a while counts as empty.
    pub async fn whole_if_any(&self) -> Result<Arc<Vec<u8>>, ConfigError> {
        drop(
            timeout(
                FOR_A_SLOW_PIPELINE,
                self.wait_for(|state| !matches!(state, State::Silent)),
            )
            .await,
        );
        match self.wait_for(|state| !matches!(state, State::Arriving)).await {
            State::Whole(bytes) => Ok(bytes),
            State::Refused(why) => Err(ConfigError(why)),
            State::Silent | State::Arriving => Ok(Arc::default()),
        }
    }

    /// Resolves if it turns out that no command can be given the input.
    pub async fn refusal(&self) -> ConfigError {
        match self.wait_for(|state| matches!(state, State::Refused(_))).await {
            State::Refused(why) => ConfigError(why),
            _ => std::future::pending().await,
        }
    }

    /// Passes it on once it is whole. Otherwise the pipe stays open, since its end would look like an empty input.
    pub async fn feed(&self, pipe: &mut Option<ChildStdin>) -> std::convert::Infallible {
        if let State::Whole(bytes) = self.wait_for(|state| matches!(state, State::Whole(_))).await
            && let Some(open) = pipe
        {
            // A command need not read its input.
            let _ = open.write_all(&bytes).await;
            *pipe = None;
        }
        std::future::pending().await
    }

    /// Returns the last state if none is wanted.
    async fn wait_for(&self, is_wanted: impl Fn(&State) -> bool) -> State {
        let mut state = self.0.clone();
        let _ = state.wait_for(is_wanted).await;
        state.borrow().clone()
    }
}

fn read_all(state: &watch::Sender<State>) -> State {
    let mut bytes = Vec::new();
    let mut read = |most: u64| std::io::stdin().take(most).read_to_end(&mut bytes);
    let rest = read(1).and_then(|first| {
        state.send_replace(State::Arriving);
        read(if first == 0 { 0 } else { LARGEST_MIB << 20 })
    });
    match rest {
        Ok(rest) if (rest as u64) < LARGEST_MIB << 20 => State::Whole(bytes.into()),
        Ok(_) => State::Refused(format!(
            "standard input is larger than {LARGEST_MIB} MiB; pass a file's name"
        )),
        Err(error) => State::Refused(format!("cannot read standard input: {error}")),
    }
}

/// Refuses a command that names something which the first seed would use up, as `-f <(…)` does.
pub fn refuse_pipes(command: &[String]) -> Result<(), ConfigError> {
    let Some(pipe) = command.iter().find_map(|argument| used_up_by(argument)) else {
        return Ok(());
    };
    Err(ConfigError(format!(
        "{pipe} can be read only once, so only one seed would get it; pass it on standard input, or as a file"
    )))
}

/// An argument may be a path, a flag with one, or a script.
fn used_up_by(argument: &str) -> Option<String> {
    for rest in argument.split("<&").skip(1) {
        let number = rest.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        if number
            .parse()
            .is_ok_and(|number: u32| number > 2 && is_inherited(number))
        {
            return Some(format!("the file descriptor {number}"));
        }
    }
    let words = argument.split(|c: char| c.is_whitespace() || "=,@<;|&()'\"".contains(c));
    let after_a_short_flag = |word: &'_ str| Some(word.strip_prefix('-')?.get(1..)?.to_owned());
    let mut paths = words
        .chain([argument])
        .flat_map(|word| [Some(word.to_owned()), after_a_short_flag(word)])
        .flatten();
    paths.find(|path| is_a_shared_pipe(path.as_ref()))
}

/// Those that we open ourselves are closed when a command starts, and are no plain files or pipes.
fn is_inherited(descriptor: u32) -> bool {
    let found = std::fs::metadata(format!("/dev/fd/{descriptor}"));
    found.is_ok_and(|found| found.is_file() || found.file_type().is_fifo())
}

/// Each command has standard streams of its own.
fn is_a_shared_pipe(path: &Path) -> bool {
    let pipe = |path: &Path| {
        let found = path.metadata().ok().filter(|found| found.file_type().is_fifo())?;
        Some((found.dev(), found.ino()))
    };
    let standard = ["/dev/stdin", "/dev/stdout", "/dev/stderr"].map(|stream| pipe(stream.as_ref()));
    pipe(path).is_some_and(|pipe| !standard.contains(&Some(pipe)))
}
