//! Standard error that never blocks. A thread writes it, and lines that do not fit into its queue are dropped.

use std::{
    io::{self, Write},
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    time::{Duration, Instant},
};

const QUEUED_LINES: usize = 4096;
const LONGEST_FLUSH: Duration = Duration::from_secs(1);

static QUEUE: LazyLock<SyncSender<Vec<u8>>> = LazyLock::new(|| {
    let (sender, receiver) = sync_channel(QUEUED_LINES);
    std::thread::spawn(move || write_all(&receiver));
    sender
});
static UNWRITTEN: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// Takes a whole line with each write.
pub(crate) struct Queue;

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        UNWRITTEN.fetch_add(1, Relaxed);
        if QUEUE.try_send(line.into()).is_err() {
            UNWRITTEN.fetch_sub(1, Relaxed);
            DROPPED.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints a line for a person. Its colours show only on a terminal.
pub fn say(line: impl std::fmt::Display) {
    // The queue does not fail.
    let _ = Queue.write(format!("{line}\n").as_bytes());
}

/// How many lines have been dropped.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

/// Waits a short while for what is queued. Blocks.
pub fn flush() {
    let started = Instant::now();
    while UNWRITTEN.load(Relaxed) > 0 && started.elapsed() < LONGEST_FLUSH {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn write_all(queue: &Receiver<Vec<u8>>) {
    let mut out = anstream::stderr();
    let mut reported = 0;
    for line in queue {
        // There is nowhere to report that this fails.
        let _ = out.write_all(&line);
        // The report is a line too, so it waits until there is room for it.
        let dropped = dropped_lines();
        if dropped > reported && UNWRITTEN.load(Relaxed) == 1 {
            tracing::error!(
                lines = dropped - reported,
                "dropped log lines, since nothing read standard error"
            );
            reported = dropped;
        }
        UNWRITTEN.fetch_sub(1, Relaxed);
    }
}
