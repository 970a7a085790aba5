//! Kubernetes quantities.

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

/// A quantity as a number: `500m` is 0.5, and `2Ki` is 2048.
pub fn parse_quantity(text: &str) -> Option<f64> {
    value_of(text.trim()).filter(|number| number.is_finite())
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
