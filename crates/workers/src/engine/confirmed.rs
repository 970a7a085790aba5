//! One live read that vouches for a burst of writes.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

/// The value that a live read last bore out. Refutations are not remembered.
pub struct Confirmed<T>(Mutex<Option<(T, Instant)>>);

impl<T> Default for Confirmed<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: PartialEq> Confirmed<T> {
    /// Awaits `confirm`, unless `value` was confirmed within `max_age`.
    pub async fn check(
        &self,
        value: T,
        max_age: Duration,
        confirm: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let mut last = self.0.lock().await;
        if !last
            .as_ref()
            .is_some_and(|(known, at)| *known == value && at.elapsed() < max_age)
        {
            *last = None;
            confirm.await?;
            *last = Some((value, Instant::now()));
        }
        Ok(())
    }
}
