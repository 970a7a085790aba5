//! The fleet's one resource version.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Thirty years of a thousand changes a second.
const SPAN: u64 = 1_000_000_000_000;

/// A position in a store's history. A later one is greater.
pub type Version = u64;

/// Why a store cannot answer at a [`Version`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VersionError {
    /// The changes since then are no longer kept.
    #[error("too old resource version")]
    Expired,
    /// Another process issued it.
    #[error("this resource version is from another replica, an earlier run or a seed itself")]
    Foreign,
    /// It has not been issued yet.
    #[error("Too large resource version")]
    Future,
}

pub(crate) struct Clock(AtomicU64);

impl Default for Clock {
    /// Seven random digits tell stores apart, and twelve count changes. The range keeps a version within an `int64`.
    fn default() -> Self {
        Self(AtomicU64::new(fastrand::u64(1_000_000..9_000_000) * SPAN))
    }
}

impl Clock {
    pub fn now(&self) -> Version {
        self.0.load(SeqCst)
    }

    pub fn tick(&self) -> Version {
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub fn check(&self, version: Version) -> Result<(), VersionError> {
        let now = self.now();
        if version / SPAN != now / SPAN {
            return Err(VersionError::Foreign);
        }
        if version > now {
            Err(VersionError::Future)
        } else {
            Ok(())
        }
    }
}
