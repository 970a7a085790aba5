//! Splits JSON that has been checked already, so it only counts brackets and quotes.
//!
//! Every object is checked as it streams in. Doing that again for each level that we split took a third of a sync.

use std::borrow::Cow;

use crate::json::{self, Member};

/// Like [`json::members`], for valid JSON. On anything else it fails or gives nonsense, and never panics.
pub fn members(json: &str) -> serde_json::Result<Vec<Member<'_>>> {
    // The checking parser knows the other cases, and words the errors.
    split(json).map_or_else(|| json::members(json), Ok)
}

fn split(json: &str) -> Option<Vec<Member<'_>>> {
    let mut members = Vec::with_capacity(12);
    let mut rest = json.strip_prefix('{')?;
    loop {
        let (name, after_name) = rest.split_at_checked(length_of_value(rest.as_bytes())?)?;
        let name = name.trim_ascii().strip_prefix('"')?.strip_suffix('"')?;
        if name.contains('\\') {
            return None;
        }
        let after_colon = after_name.strip_prefix(':')?;
        let (value, after_value) = after_colon.split_at_checked(length_of_value(after_colon.as_bytes())?)?;
        members.push((Cow::Borrowed(name), value.trim_ascii()));
        match after_value.strip_prefix(',') {
            Some(next) => rest = next,
            None => return Some(members),
        }
    }
}

/// Up to the colon, comma or bracket that follows it.
fn length_of_value(bytes: &[u8]) -> Option<usize> {
    let mut depth = 0_usize;
    let mut at = 0;
    loop {
        match *bytes.get(at)? {
            b'"' => at = closing_quote(bytes, at + 1)?,
            b'{' | b'[' => depth += 1,
            b':' | b',' | b'}' | b']' if depth == 0 => return Some(at),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

fn closing_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn text(random: &mut fastrand::Rng) -> String {
        (0..random.usize(..4))
            .filter_map(|_| random.choice(['a', 'a', 'é', '"', '\\', '}', '[', ',', ':', ' ']))
            .collect()
    }

    fn object(random: &mut fastrand::Rng, depth: u32) -> Value {
        (0..random.usize(..4)).map(|_| (text(random), value(random, depth))).collect::<serde_json::Map<_, _>>().into()
    }

    fn value(random: &mut fastrand::Rng, depth: u32) -> Value {
        match random.u8(..if depth == 0 { 3 } else { 5 }) {
            0 => Value::Null,
            1 => json!(-1.5e30),
            2 => text(random).into(),
            3 => (0..random.usize(..3)).map(|_| value(random, depth - 1)).collect(),
            _ => object(random, depth - 1),
        }
    }

    #[test]
    fn it_splits_as_the_checking_parser_does_and_survives_any_start_of_that() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut quickly = 0;
        for _ in 0..1000 {
            let object = object(&mut random, 3);
            for json in [format!("{object}"), format!("{object:#}")] {
                assert_eq!(members(&json).unwrap(), json::members(&json).unwrap(), "{json}");
                quickly += usize::from(split(&json).is_some());
                let cut = json.floor_char_boundary(random.usize(..json.len()));
                assert!(members(&json[..cut]).is_err(), "{}", &json[..cut]);
            }
        }
        assert!(quickly > 500, "{quickly}");
    }
}
