//! This process: its limits, its allocator and what it uses.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Each step only tunes, so one that the platform refuses is passed over.
pub fn prepare() {
    // Each seed has a socket, and the usual soft limit is 1,024.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    // Without this thread an idle process keeps the pages that it has freed.
    let _ = tikv_jemalloc_ctl::background_thread::write(true);
}

pub struct Usage {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub open_files: usize,
    pub max_files: u64,
}

#[cfg(target_os = "linux")]
pub fn usage() -> Option<Usage> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The numbers are those of proc(5). The second field, the name, may hold spaces.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let milliseconds = (field(14)? + field(15)?) * 1000 / rustix::param::clock_ticks_per_second();
    Some(Usage {
        cpu_seconds: std::time::Duration::from_millis(milliseconds).as_secs_f64(),
        resident_bytes: field(24)? * rustix::param::page_size() as u64,
        open_files: std::fs::read_dir("/proc/self/fd").ok()?.count(),
        max_files: getrlimit(Resource::Nofile).current?,
    })
}

#[cfg(not(target_os = "linux"))]
pub fn usage() -> Option<Usage> {
    None
}
