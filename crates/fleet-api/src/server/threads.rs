//! The threads that serve readers. They are not the supervisor's, so no reader can make a Lease late.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

/// When the cores are full, a thread of the supervisor gets three times the share of one of these.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 5;

/// A runtime that stops, without blocking, when this is dropped.
pub struct Threads {
    runtime: Option<Runtime>,
    pub handle: Handle,
}

impl Threads {
    pub fn start() -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.enable_all().thread_name("fleet-api");
        #[cfg(target_os = "linux")]
        builder.on_thread_start(give_way());
        let runtime = builder.build()?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Lowers the priority of the thread that calls the result. Only on Linux does each thread have its own.
#[cfg(target_os = "linux")]
fn give_way() -> impl Fn() {
    use rustix::process::{getpriority_process, setpriority_process};
    let lower = getpriority_process(None).unwrap_or(0) + NICENESS;
    move || {
        // It only tunes.
        let _ = setpriority_process(None, lower);
    }
}
