//! Placeholders within one argument or value.
//!
//! A placeholder is a lowercase word in braces. Braces that other tools use stay as they are: `${x}`, `{{x}}`, `{.x}`
//! and JSONPath's `{end}`. A backslash keeps any other, as in `\{print}`.

pub struct Values<'a> {
    pub seed: &'a str,
    pub kubeconfig: &'a str,
    pub port: u16,
}

enum Piece<'a> {
    Text(&'a str),
    /// With its braces.
    Placeholder(&'a str),
}

/// An unknown placeholder stays as it is.
pub fn fill(template: &str, values: &Values) -> String {
    let text = |piece| match piece {
        Piece::Placeholder("{seed}") => values.seed.to_owned(),
        Piece::Placeholder("{kubeconfig}") => values.kubeconfig.to_owned(),
        Piece::Placeholder("{port}") => values.port.to_string(),
        Piece::Placeholder(text) | Piece::Text(text) => text.to_owned(),
    };
    pieces(template).into_iter().map(text).collect()
}

pub fn unknown_placeholder(template: &str) -> Option<&str> {
    pieces(template).into_iter().find_map(|piece| match piece {
        Piece::Placeholder("{seed}" | "{kubeconfig}" | "{port}" | "{end}") | Piece::Text(_) => None,
        Piece::Placeholder(unknown) => Some(unknown),
    })
}

fn pieces(template: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut done = 0;
    for (open, _) in template.match_indices('{') {
        let is_in_word = |c: char| c.is_ascii_lowercase() || c == '_' || c == '-';
        let length = template[open + 1..].find(|c| !is_in_word(c)).unwrap_or(0);
        let end = open + length + 2;
        if length == 0 || template.as_bytes()[end - 1] != b'}' {
            continue;
        }
        let before = &template[done..open];
        match before.chars().next_back() {
            Some('$' | '{') => continue,
            Some('\\') => pieces.extend([
                Piece::Text(&before[..before.len() - 1]),
                Piece::Text(&template[open..end]),
            ]),
            _ => pieces.extend([Piece::Text(before), Piece::Placeholder(&template[open..end])]),
        }
        done = end;
    }
    pieces.push(Piece::Text(&template[done..]));
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_placeholders_are_replaced_and_only_once() {
        let values = Values {
            seed: "eu",
            kubeconfig: "/{seed}/é",
            port: 7,
        };
        assert_eq!(fill("{seed}:{port} é{kubeconfig}", &values), "eu:7 é/{seed}/é");
        assert_eq!(fill(r#"{"a":"{seed}"} \{seed}"#, &values), r#"{"a":"eu"} {seed}"#);
        for foreign in [
            "${seed}",
            "{{end}}",
            "{range .items[*]}{.x}{end}",
            "{}",
            "{",
            "{seed",
            "{é}",
        ] {
            assert_eq!(
                (fill(foreign, &values).as_str(), unknown_placeholder(foreign)),
                (foreign, None)
            );
        }
        assert_eq!(unknown_placeholder("--name={sead}"), Some("{sead}"));
    }
}
