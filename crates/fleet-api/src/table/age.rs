//! Durations as kubectl prints them.

use jiff::Timestamp;
use serde_json::Value;

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

pub fn since(value: &Value) -> String {
    time(value).map_or("<unknown>".into(), |at| between(at, Timestamp::now()))
}

pub fn between(start: Timestamp, end: Timestamp) -> String {
    const MINUTE: i64 = 60;
    const HOUR: i64 = 60 * MINUTE;
    const DAY: i64 = 24 * HOUR;
    const YEAR: i64 = 365 * DAY;
    let seconds = end.duration_since(start).as_secs();
    let both = |large: i64, unit, small: i64, subunit| match seconds % large / small {
        0 => format!("{}{unit}", seconds / large),
        rest => format!("{}{unit}{rest}{subunit}", seconds / large),
    };
    match seconds {
        ..-1 => "<invalid>".into(),
        _ if seconds < 2 * MINUTE => format!("{}s", seconds.max(0)),
        _ if seconds < 10 * MINUTE => both(MINUTE, 'm', 1, 's'),
        _ if seconds < 3 * HOUR => format!("{}m", seconds / MINUTE),
        _ if seconds < 8 * HOUR => both(HOUR, 'h', MINUTE, 'm'),
        _ if seconds < 2 * DAY => format!("{}h", seconds / HOUR),
        _ if seconds < 8 * DAY => both(DAY, 'd', HOUR, 'h'),
        _ if seconds < 2 * YEAR => format!("{}d", seconds / DAY),
        _ if seconds < 8 * YEAR => both(YEAR, 'y', DAY, 'd'),
        _ => format!("{}y", seconds / YEAR),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn precision_falls_with_age() {
        let ages = [119, 120, 121, 600, 10_860, 172_800, 180_000, 63_158_400];
        let printed = ages.map(|seconds| between(Timestamp::UNIX_EPOCH, Timestamp::from_second(seconds).unwrap()));
        assert_eq!(printed, ["119s", "2m", "2m1s", "10m", "3h1m", "2d", "2d2h", "2y1d"]);
    }
}
