//! What this process uses.

pub struct Usage {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub open_files: usize,
    pub max_files: u64,
}

#[cfg(target_os = "linux")]
pub fn usage() -> Option<Usage> {
    use rustix::process::{Resource, getrlimit};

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
