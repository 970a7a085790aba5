//! This process: its limits, its allocator and what it uses.

use rustix::process::{Resource, getrlimit};

/// For files, login plugins and the garden.
const SPARE_DESCRIPTORS: usize = 64;
const MOST_READERS: usize = 4096;

/// Each step only tunes, so one that the platform refuses is passed over.
pub fn prepare() {
    // Each seed has a socket, and the usual soft limit is 1,024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    // Without this thread an idle process keeps the pages that it has freed.
    let _ = tikv_jemalloc_ctl::background_thread::write(true);
}

/// How the limit on open files is shared out, so that neither seeds nor readers can starve the other.
pub struct Descriptors {
    pub seeds: usize,
    pub readers: usize,
    pub admin: usize,
}

impl Descriptors {
    pub fn share_out(serves_the_fleet: bool) -> Self {
        let limit = getrlimit(Resource::Nofile).current;
        let limit = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
        let readers = if serves_the_fleet { (limit / 4).min(MOST_READERS) } else { 0 };
        let admin = (limit / 32).clamp(4, 256);
        let spare = (SPARE_DESCRIPTORS + admin).min(limit / 2);
        Self { seeds: limit - readers - spare, readers, admin }
    }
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
