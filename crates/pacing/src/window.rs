//! A limit on the requests in flight, which follows how the server bears them.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

const LEAST: u32 = 2;
const MOST: u32 = 32;
/// Below this, a latency that has doubled is noise.
const NOISE: Duration = Duration::from_millis(50);

/// Grows by one for each window of quick answers. Halves at a refusal, or when answers take twice their best time.
pub struct Window {
    /// Its holder is the next to be let in.
    line: tokio::sync::Mutex<()>,
    state: watch::Sender<State>,
}

struct State {
    limit: u32,
    in_flight: u32,
    /// Since the limit last changed.
    answers: u32,
    their_time: Duration,
    /// The lowest mean latency of a window. It drifts up, since a server can get slower for good.
    best: Option<Duration>,
    last_cut: Instant,
}

/// Counts as a request in flight until it is dropped.
pub struct InFlight(watch::Sender<State>);

impl Default for Window {
    fn default() -> Self {
        Self {
            line: ().into(),
            state: watch::Sender::new(State {
                limit: 2 * LEAST,
                in_flight: 0,
                answers: 0,
                their_time: Duration::ZERO,
                best: None,
                last_cut: Instant::now(),
            }),
        }
    }
}

impl Window {
    /// Waits until there is room, however long that takes.
    pub async fn enter(&self) -> InFlight {
        let _first = self.line.lock().await;
        let mut state = self.state.subscribe();
        // We hold the sender, so this does not fail.
        let _ = state.wait_for(|state| state.in_flight < state.limit).await;
        self.state.send_modify(|state| state.in_flight += 1);
        InFlight(self.state.clone())
    }

    /// Notes that a request has succeeded.
    pub fn note_answer(&self, asked: Instant) {
        self.state.send_modify(|state| {
            state.answers += 1;
            state.their_time += asked.elapsed();
            if state.answers < state.limit {
                return;
            }
            let mean = state.their_time / state.answers;
            let best = state.best.map_or(mean, |best| mean.min(best.mul_f64(1.01)));
            state.best = Some(best);
            if mean > best * 2 + NOISE {
                state.halve(asked);
            } else {
                state.set_limit(state.limit + 1);
            }
        });
    }

    /// Notes that the server was too busy for a request.
    pub fn note_refusal(&self, asked: Instant) {
        self.state.send_modify(|state| state.halve(asked));
    }
}

impl State {
    /// What was asked before the last cut says nothing about the present limit.
    fn halve(&mut self, asked: Instant) {
        if asked >= self.last_cut {
            self.last_cut = Instant::now();
            self.set_limit(self.limit / 2);
        }
    }

    fn set_limit(&mut self, limit: u32) {
        self.limit = limit.clamp(LEAST, MOST);
        self.answers = 0;
        self.their_time = Duration::ZERO;
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.in_flight -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    const WORK: Duration = Duration::from_millis(200);

    /// Sends 1,000 requests to a server that shares its cores among them, and refuses those beyond `seats`.
    /// Returns how long that took, the longest latency, and the refusals.
    async fn run(cores: u32, seats: u32) -> (Duration, Duration, usize) {
        let window = Window::default();
        let began = Instant::now();
        let request = async |_| {
            let _in_flight = window.enter().await;
            let asked = Instant::now();
            let load = window.state.borrow().in_flight;
            if load > seats {
                window.note_refusal(asked);
                return None;
            }
            sleep(WORK * load.max(cores) / cores).await;
            window.note_answer(asked);
            Some(asked.elapsed())
        };
        let answers = Vec::from_iter(join_all((0..1000).map(request)).await.into_iter().flatten());
        (began.elapsed(), *answers.iter().max().unwrap(), 1000 - answers.len())
    }

    #[tokio::test(start_paused = true)]
    async fn it_fills_a_strong_server_and_spares_a_weak_one() {
        assert!(run(64, u32::MAX).await.0 < Duration::from_secs(15));

        let (took, slowest, _) = run(4, u32::MAX).await;
        assert!(took < WORK * 1000 / 3, "{took:?}");
        assert!(slowest <= WORK * 5, "{slowest:?}");

        let (_, _, refusals) = run(64, 10).await;
        assert!((1..50).contains(&refusals), "{refusals}");
    }
}
