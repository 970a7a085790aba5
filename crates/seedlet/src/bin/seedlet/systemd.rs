//! Talking to systemd. Without `NOTIFY_SOCKET`, all of this does nothing.

use std::{convert::Infallible, future::pending, time::Duration};

use sd_notify::NotifyState;
use seedlet::supervisor::Status;

const LONGEST_FAREWELL: Duration = Duration::from_millis(500);

/// Feeds the watchdog only while the seed queue turns. An outage does not stop it, since a restart would not help.
pub async fn report_running(status: Status) -> Infallible {
    // An unreachable garden must not fail the unit's start, so this does not wait for `/readyz`.
    notify(NotifyState::Ready).await;
    let Some(deadline) = sd_notify::watchdog_enabled() else {
        return pending().await;
    };
    loop {
        if status.stalled_for() < deadline {
            notify(NotifyState::Watchdog).await;
        }
        tokio::time::sleep(deadline / 4).await;
    }
}

pub async fn report_stopping() {
    let _ = tokio::time::timeout(LONGEST_FAREWELL, notify(NotifyState::Stopping)).await;
}

/// Sending blocks while systemd does not read its socket.
async fn notify(state: NotifyState<'static>) {
    if let Ok(Err(error)) = tokio::task::spawn_blocking(move || sd_notify::notify(&[state])).await {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
