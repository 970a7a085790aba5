//! Talking to systemd. Without `NOTIFY_SOCKET`, all of this does nothing.

use std::{convert::Infallible, future::pending};

use sd_notify::NotifyState;
use seedlet::supervisor::Status;

pub fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

/// Feeds the watchdog only while the seed queue turns. An outage does not stop it, since a restart would not help.
pub async fn feed_watchdog(status: Status) -> Infallible {
    let Some(deadline) = sd_notify::watchdog_enabled() else { return pending().await };
    loop {
        if status.stalled_for() < deadline {
            notify(NotifyState::Watchdog);
        }
        tokio::time::sleep(deadline / 4).await;
    }
}
