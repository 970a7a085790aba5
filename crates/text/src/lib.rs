//! Errors and outside text, made fit for logs, terminals and status pages.

mod quantity;

use std::error::Error;

pub use quantity::parse_quantity;

const LONGEST: usize = 600;

/// Outside text as one line of at most 600 characters, with control and direction characters made spaces.
pub fn printable(text: &str) -> String {
    let mut chars = without_controls(text.trim());
    let mut line: String = chars.by_ref().take(LONGEST).collect();
    if chars.next().is_some() {
        line.push('…');
    }
    line
}

/// The same without a limit.
pub fn without_controls(text: &str) -> impl Iterator<Item = char> {
    text.chars().map(|c| if is_hazardous(c) { ' ' } else { c })
}

/// Whether a terminal would obey this character, or reorder a line by it.
pub fn is_hazardous(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A hash that is the same in every process and release (FNV-1a, then mixed), for names and shards.
pub fn stable_hash(text: &str) -> u64 {
    let hash = text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, b| {
        (hash ^ u64::from(b)).wrapping_mul(0x100_0000_01b3)
    });
    // The low bits of FNV depend only on the low bits of the input.
    hash ^ (hash >> 32)
}

/// An error and its causes as one [`printable`] line, which never quotes a body that failed to decode.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut line = String::new();
    for cause in std::iter::successors(Some(error), |&error| error.source()) {
        let (text, is_last) = match cause.downcast_ref::<kube::Error>() {
            Some(kube::Error::Api(status)) => (format!("{} (HTTP {})", status.message, status.code), true),
            Some(kube::Error::SerdeError(_) | kube::Error::FromUtf8(_)) => ("the answer did not decode".into(), true),
            // These only wrap their source in a type name.
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => continue,
            Some(kube::Error::ReadEvents(error)) => match error.get_ref() {
                Some(inner) => (describe(inner), true),
                None => continue,
            },
            _ => (cause.to_string(), false),
        };
        if !line.contains(&text) {
            line += if line.is_empty() { "" } else { ": " };
            line += &text;
        }
        if is_last {
            break;
        }
    }
    printable(&line)
}

/// The HTTP status with which an API server refused, if that is among the error's causes.
pub fn status_code(error: &(dyn Error + 'static)) -> Option<u16> {
    std::iter::successors(Some(error), |&error| error.source()).find_map(|cause| match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_stays_one_bounded_line() {
        assert_eq!(printable("a\u{1b}[2J\nb\u{202e}c"), "a [2J b c");
        assert_eq!(printable(&"é".repeat(9000)).chars().count(), LONGEST + 1);
    }

    #[test]
    fn decode_errors_quote_nothing() {
        let cause = serde_json::from_str::<u8>("\"hunter2\"").unwrap_err();
        let error = anyhow::Error::new(kube::Error::SerdeError(cause)).context("reading");
        assert_eq!(describe(error.as_ref()), "reading: the answer did not decode");
    }
}
