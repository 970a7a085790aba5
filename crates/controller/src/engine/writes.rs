//! The one way in which a worker writes.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use parking_lot::Mutex;
use seedlet_supervisor::status::{Difference, Mode};

use super::repairs::RepairLimiter;

/// A live read contradicts what a watch shows. The watch is about to catch up, or to be found dead.
#[derive(Debug, thiserror::Error)]
#[error("nothing was written, since our view of {0} is out of date")]
pub struct StaleView(pub &'static str);

/// The server refuses to change these fields, and will for as long as the object and what is wanted stay the same.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0} cannot be changed, so a person must delete the object or change what is wanted")]
pub struct Immutable(pub String);

/// Holds the writes for one seed to their mode and to the limit on repairs.
#[derive(Default)]
pub struct Writes(Mutex<RepairLimiter>);

impl Writes {
    /// Awaits `write` in write mode, and otherwise returns the difference.
    ///
    /// Repairs are counted for each `subject`. `content` stands for what is written, and `write` says whether it has changed anything.
    pub async fn write(
        &self,
        mode: Mode,
        difference: Difference,
        subject: impl Hash,
        content: impl Hash,
        write: impl Future<Output = anyhow::Result<bool>>,
    ) -> anyhow::Result<Option<Difference>> {
        if mode != Mode::Write {
            return Ok(Some(difference));
        }
        let subject = hash(subject);
        let content = hash(content);
        self.0.lock().admit(subject, content)?;
        if !write.await? {
            return Ok(None);
        }
        self.0.lock().wrote(subject, content);
        let action = match (difference.current.is_empty(), difference.wanted.is_empty()) {
            (true, _) => "created",
            (_, true) => "deleted",
            _ => "updated",
        };
        tracing::info!(object = difference.object, "{action}");
        Ok(None)
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
