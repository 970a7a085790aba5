//! Durations as kubectl prints them.

use std::fmt;

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const YEAR: i64 = 365 * DAY;
/// What a time to come prints as.
const INVALID: &str = "<invalid>";

/// A number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Age(pub i64);

impl Age {
    /// The youngest age that prints as `text`.
    pub fn parse(text: &str) -> Option<Self> {
        if text == INVALID {
            return Some(Self(-2));
        }
        let mut seconds = None;
        for part in text.split_inclusive(|c: char| !c.is_ascii_digit()) {
            let (number, unit) = part.split_at_checked(part.len() - 1)?;
            let size = match unit {
                "s" => 1,
                "m" => MINUTE,
                "h" => HOUR,
                "d" => DAY,
                "y" => YEAR,
                _ => return None,
            };
            seconds = i64::from(number.parse::<u16>().ok()?)
                .checked_mul(size)?
                .checked_add(seconds.unwrap_or(0));
        }
        seconds.map(Self)
    }
}

impl fmt::Display for Age {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0;
        let ((size, unit), smaller) = match seconds {
            ..-1 => return f.write_str(INVALID),
            _ if seconds < 2 * MINUTE => ((1, 's'), None),
            _ if seconds < 10 * MINUTE => ((MINUTE, 'm'), Some((1, 's'))),
            _ if seconds < 3 * HOUR => ((MINUTE, 'm'), None),
            _ if seconds < 8 * HOUR => ((HOUR, 'h'), Some((MINUTE, 'm'))),
            _ if seconds < 2 * DAY => ((HOUR, 'h'), None),
            _ if seconds < 8 * DAY => ((DAY, 'd'), Some((HOUR, 'h'))),
            _ if seconds < 2 * YEAR => ((DAY, 'd'), None),
            _ if seconds < 8 * YEAR => ((YEAR, 'y'), Some((DAY, 'd'))),
            _ => ((YEAR, 'y'), None),
        };
        write!(f, "{}{unit}", seconds.max(0) / size)?;
        match smaller {
            Some((small, unit)) if seconds % size >= small => write!(f, "{}{unit}", seconds % size / small),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn precision_falls_with_age_and_what_is_printed_parses() {
        let ages = [119, 120, 121, 600, 10_860, 172_800, 180_000, 63_158_400].map(Age);
        assert_eq!(
            ages.map(|age| age.to_string()),
            ["119s", "2m", "2m1s", "10m", "3h1m", "2d", "2d2h", "2y1d"]
        );
        assert_eq!(ages.map(|age| Age::parse(&age.to_string()).unwrap()), ages);
        for other in ["", "5", "m", "<unknown>", "2026-01-01T00:00:00Z", "5é"] {
            assert_eq!(Age::parse(other), None, "{other}");
        }
    }
}
