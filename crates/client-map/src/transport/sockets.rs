//! A bound on the sockets of many clients together.

use std::sync::Arc;

use anyhow::anyhow;
use seedlet_pacing::{Admission, Admitted};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// When the network comes back, every client dials, and each handshake takes a millisecond of a core.
const DIALS_AT_ONCE: usize = 64;

/// How many sockets the clients that share it may hold. One more fails to connect, and says why.
///
/// It keeps a large fleet from taking every file descriptor of the process. The default is no limit. Either
/// way those clients take turns to dial.
#[derive(Clone, Debug)]
pub struct SocketLimit {
    free: Arc<Semaphore>,
    most: usize,
    dials: Admission,
}

impl SocketLimit {
    /// Allows this many.
    pub fn new(most: usize) -> Self {
        Self {
            free: Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS))),
            most,
            dials: Admission::new(DIALS_AT_ONCE),
        }
    }

    pub(super) async fn turn_to_dial(&self) -> Admitted {
        self.dials.admit().await
    }

    pub(super) fn take(&self) -> anyhow::Result<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_owned().map_err(|_| {
            anyhow!(
                "left out, since all {} sockets are in use; raise the limit on open files (ulimit -n)",
                self.most
            )
        })
    }
}

impl Default for SocketLimit {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}
