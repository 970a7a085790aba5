//! Waiting for what is left of a process group once its leader has ended.

use rustix::process::{Pid, test_kill_process_group};

/// Resolves when the group's last process has ended. Where the system cannot tell us, only if it has already.
pub async fn ended(group: Pid) {
    if test_kill_process_group(group).is_ok() && await_members(group).await.is_err() {
        std::future::pending::<()>().await;
    }
}

#[cfg(target_os = "linux")]
async fn await_members(group: Pid) -> std::io::Result<()> {
    use rustix::process::{PidfdFlags, pidfd_open};
    use tokio::net::unix::pipe::Receiver;

    // One that has ended stays in the group until someone reaps it.
    let mut ended = Vec::new();
    loop {
        let all = procfs::process::all_processes().map_err(std::io::Error::other)?;
        let stats = all.filter_map(|process| process.ok()?.stat().ok());
        let of_the_group = stats.filter(|stat| stat.pgrp == group.as_raw_pid());
        let mut members = of_the_group.filter_map(|stat| Pid::from_raw(stat.pid));
        let Some(member) = members.find(|pid| !ended.contains(pid)) else {
            return Ok(());
        };
        match pidfd_open(member, PidfdFlags::empty()) {
            Err(rustix::io::Errno::SRCH) => {}
            // It turns readable when its process ends.
            opened => Receiver::from_owned_fd_unchecked(opened?)?.readable().await?,
        }
        ended.push(member);
    }
}

#[cfg(not(target_os = "linux"))]
fn await_members(_: Pid) -> impl Future<Output = std::io::Result<()>> {
    std::future::ready(Err(std::io::ErrorKind::Unsupported.into()))
}
