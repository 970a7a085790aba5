use crate::Cell;

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i32); 9] = [
    ("n", -9),
    ("u", -6),
    ("m", -3),
    ("k", 3),
    ("M", 6),
    ("G", 9),
    ("T", 12),
    ("P", 15),
    ("E", 18),
];

/// A Kubernetes quantity as a number: `500m` is 0.5, and `2Ki` is 2048. Null if the text is none.
pub fn parse(text: &str) -> Cell {
    let Some(number) = value_of(text.trim()).filter(|number| number.is_finite()) else {
        return Cell::Null;
    };
    number.to_string().parse().map_or(Cell::Real(number), Cell::Integer)
}

fn value_of(text: &str) -> Option<f64> {
    for (suffix, power) in BINARY.into_iter().zip(1..) {
        if let Some(number) = text.strip_suffix(suffix) {
            return Some(number.parse::<f64>().ok()? * 1024_f64.powi(power));
        }
    }
    // As an exponent, so that 100m is the same number as 0.1.
    let scaled = DECIMAL
        .into_iter()
        .find_map(|(suffix, power)| Some(format!("{}e{power}", text.strip_suffix(suffix)?)));
    scaled.as_deref().unwrap_or(text).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_is_read() {
        for (text, number) in [
            ("2Gi", 2 << 30),
            ("1.5Ki", 1536),
            ("129e6", 129_000_000),
            ("1E", 10_i64.pow(18)),
            ("2000m", 2),
        ] {
            assert_eq!(parse(text), Cell::Integer(number), "{text}");
        }
        assert_eq!(parse("100m"), Cell::Real(0.1));
        for text in ["", "Gi", "1K", "inf", "nan", "1 core"] {
            assert_eq!(parse(text), Cell::Null, "{text}");
        }
    }
}
