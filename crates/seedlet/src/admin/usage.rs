//! What this process uses.

pub struct Usage {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub open_files: usize,
    pub max_files: u64,
}

#[cfg(target_os = "linux")]
pub fn usage() -> Option<Usage> {
    use procfs::{WithCurrentSystemInfo, process::Process};
    use rustix::process::{Resource, getrlimit};

    let process = Process::myself().ok()?;
    let stat = process.stat().ok()?;
    let milliseconds = (stat.utime + stat.stime) * 1000 / procfs::ticks_per_second();
    Some(Usage {
        cpu_seconds: std::time::Duration::from_millis(milliseconds).as_secs_f64(),
        resident_bytes: stat.rss_bytes().get(),
        open_files: process.fd_count().ok()?,
        max_files: getrlimit(Resource::Nofile).current?,
    })
}

#[cfg(not(target_os = "linux"))]
pub fn usage() -> Option<Usage> {
    None
}
