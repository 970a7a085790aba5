//! Notices when another writer keeps undoing ours.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(60);
const MOST_REPAIRS: usize = 5;

#[derive(Debug, thiserror::Error)]
#[error("another writer keeps undoing our change; backing off to one write a minute")]
pub struct Contested;

/// The recent writes to each subject, by its hash. Writing the same thing again means that someone undid it.
#[derive(Default)]
pub struct RepairLimiter(HashMap<u64, History>);

struct History {
    content: u64,
    last: Instant,
    repairs: Vec<Instant>,
    contested: bool,
}

impl RepairLimiter {
    /// Something new may always be written.
    pub fn admit(&mut self, subject: u64, content: u64) -> Result<(), Contested> {
        let Some(history) = self.0.get_mut(&subject).filter(|history| history.content == content) else {
            return Ok(());
        };
        history.repairs.retain(|at| at.elapsed() < WINDOW);
        let since = history.last.elapsed();
        history.contested = history.repairs.len() >= MOST_REPAIRS || (history.contested && since < WINDOW * 2);
        if history.contested && since < WINDOW {
            Err(Contested)
        } else {
            Ok(())
        }
    }

    pub fn wrote(&mut self, subject: u64, content: u64) {
        let last = Instant::now();
        if let Some(history) = self.0.get_mut(&subject).filter(|history| history.content == content) {
            history.last = last;
            history.repairs.push(last);
            return;
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, history| history.last.elapsed() < WINDOW * 2);
        }
        self.0.insert(
            subject,
            History {
                content,
                last,
                repairs: Vec::new(),
                contested: false,
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn writes_in_ten_minutes(every: u64, content: impl Fn(u64) -> u64) -> u64 {
        let mut limiter = RepairLimiter::default();
        let mut writes = 0;
        for turn in 0..600 / every {
            if limiter.admit(0, content(turn)).is_ok() {
                limiter.wrote(0, content(turn));
                writes += 1;
            }
            tokio::time::advance(Duration::from_secs(every)).await;
        }
        writes
    }

    #[tokio::test(start_paused = true)]
    async fn only_frequent_repairs_are_slowed() {
        assert_eq!(writes_in_ten_minutes(1, |_| 7).await, 1 + 5 + 9);
        assert_eq!(writes_in_ten_minutes(20, |_| 7).await, 30);
        assert_eq!(writes_in_ten_minutes(1, |turn| turn % 2).await, 600);
    }
}
