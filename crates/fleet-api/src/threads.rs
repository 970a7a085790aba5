//! The threads that serve readers. They are not the supervisor's, so no reader can make a Lease late.

use std::io;

use http::Request;
use kube::{Client, client::Body};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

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
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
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

/// A client that sends from the supervisor's threads. A socket that it opens is shared, and must not live on ours.
pub fn sending_from(home: &Handle, client: &Client) -> Client {
    let home = home.clone();
    let inner = client.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let inner = inner.clone();
        let sending = AbortOnDropHandle::new(home.spawn(async move { inner.send(request).await }));
        async { Ok::<_, tower::BoxError>(sending.await??) }
    });
    Client::new(service, client.default_namespace())
}
