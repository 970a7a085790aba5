//! Texts that stand for numbers, so that SQL can compare them.

use std::cmp::Ordering;

use seedlet_text::parse_quantity;

use crate::query::Cell;

/// A Kubernetes quantity as a number: `500m` is 0.5, and `2Ki` is 2048. Null if the text is none.
///
/// It is never an integer, since SQLite would round the quotient of two.
pub fn parse(text: &str) -> Cell {
    parse_quantity(text).map_or(Cell::Null, Cell::Real)
}

/// A text that sorts as the version does: `1.9` before `v1.31.0-rc.1` before `1.31`. An image stands for its tag.
pub fn version_key(text: &str) -> Option<String> {
    let without_digest = text.split('@').next()?;
    let tag = without_digest.rsplit('/').next()?.rsplit(':').next()?;
    let tag = tag.trim().trim_start_matches(['v', 'V']);
    let end = tag.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(tag.len());
    let (numbers, rest) = tag.split_at(end);
    let is_a_hash = !numbers.contains('.') && rest.starts_with(|c: char| c.is_ascii_alphanumeric());
    if is_a_hash {
        return None;
    }
    let numbers = numbers
        .trim_end_matches('.')
        .split('.')
        .map(|number| number.parse::<u64>().ok());
    let mut numbers = numbers.collect::<Option<Vec<_>>>()?;
    numbers.resize(numbers.len().max(4), 0);
    // Any other suffix is a vendor's, as in `-eks-2d5f260`.
    let stage = ["alpha", "beta", "rc"].into_iter().find_map(|stage| {
        let number = rest
            .trim_start_matches('-')
            .strip_prefix(stage)?
            .trim_start_matches('.');
        let digits = String::from_iter(number.chars().take_while(char::is_ascii_digit));
        Some(format!("-{stage}{digits:0>10}"))
    });
    let numbers = Vec::from_iter(numbers.iter().map(|number| format!("{number:010}")));
    Some(numbers.join(".") + &stage.unwrap_or("~".into()))
}

/// Orders ages as kubectl prints them, such as `3d2h`. A plain number is seconds, and any other text comes last.
pub fn compare_ages(one: &str, other: &str) -> Ordering {
    let key = |text| seconds(text).ok_or(text);
    key(one).cmp(&key(other))
}

fn seconds(age: &str) -> Option<i64> {
    // That is how a time in the future is printed.
    if age == "<invalid>" {
        return Some(-1);
    }
    let of_a_part = |part: &str| {
        let (number, unit) = part.split_at_checked(part.len().checked_sub(1)?)?;
        let units = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400), ("y", 365 * 86_400)];
        let (_, seconds) = units.into_iter().find(|(name, _)| *name == unit)?;
        number.parse::<i64>().ok()?.checked_mul(seconds)
    };
    let mut parts = age.split_inclusive(char::is_alphabetic).map(of_a_part);
    let plain = age.split('.').next()?.parse().ok();
    plain.or_else(|| parts.try_fold(0_i64, |sum, part| sum.checked_add(part?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_is_read() {
        for (text, number) in [
            ("2Ki", 2048.0),
            ("1.5Ki", 1536.0),
            ("129e6", 129e6),
            ("1E", 1e18),
            ("100m", 0.1),
        ] {
            assert_eq!(parse(text), Cell::Real(number), "{text}");
        }
        for text in ["", "Gi", "1K", "inf", "nan", "1 core"] {
            assert_eq!(parse(text), Cell::Null, "{text}");
        }
    }

    #[test]
    fn versions_and_ages_sort_by_what_they_mean() {
        let versions = [
            "1.9",
            "v1.31.0-alpha.2",
            "1.31.0-rc.9",
            "1.31.0-rc.10",
            "v1.31.0-eks-1",
            "host:5000/a:1.31.1",
        ];
        assert!(
            versions
                .map(|text| version_key(text).unwrap())
                .is_sorted_by(|a, b| a < b)
        );
        assert_eq!(
            (version_key("1.31"), version_key("latest")),
            (version_key("v1.31.0+k3s1"), None)
        );
        assert_eq!(["reg:5000/nginx", "app:3f9a1c2"].map(version_key), [None, None]);
        assert!(
            ["<invalid>", "59s", "2m3s", "200.5", "10m", "3d2h", "2y", "never"]
                .is_sorted_by(|a, b| compare_ages(a, b).is_lt())
        );
    }
}
