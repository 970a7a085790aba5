use seedlet_text::parse_quantity;

use crate::query::Cell;

/// A Kubernetes quantity as a number: `500m` is 0.5, and `2Ki` is 2048. Null if the text is none.
pub fn parse(text: &str) -> Cell {
    let Some(number) = parse_quantity(text) else {
        return Cell::Null;
    };
    number.to_string().parse().map_or(Cell::Real(number), Cell::Integer)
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
