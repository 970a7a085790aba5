//! The JSONPath of printer columns. Kubernetes has a dialect of its own, which crates for RFC 9535 refuse.

use serde_json::Value;

use super::text;

const MOST_STEPS: usize = 32;

/// One that cannot be parsed finds nothing.
pub struct Path(Option<Vec<Step>>);

enum Step {
    Field(String),
    Index(isize),
    Every,
    Where { field: Vec<String>, value: Option<String>, negated: bool },
}

impl Path {
    pub fn parse(text: &str) -> Self {
        Self(steps(text).filter(|steps| steps.len() <= MOST_STEPS))
    }

    /// A column shows only the first match.
    pub fn first<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        first(self.0.as_ref()?, object)
    }
}

fn steps(mut rest: &str) -> Option<Vec<Step>> {
    let unquote = |text: &str| text.trim().trim_matches(['"', '\'']).replace(r"\.", ".");
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let inner;
        if let Some(after) = rest.strip_prefix("[?(") {
            (inner, rest) = after.split_once(")]")?;
            let comparison = inner.split_once("==").or_else(|| inner.split_once("!="));
            let field = comparison
                .map_or(inner, |(field, _)| field)
                .trim()
                .strip_prefix("@.")?
                .split('.')
                .map(String::from)
                .collect();
            steps.push(Step::Where {
                field,
                value: comparison.map(|(_, value)| unquote(value)),
                negated: !inner.contains("=="),
            });
        } else if let Some(after) = rest.strip_prefix('[') {
            (inner, rest) = after.split_once(']')?;
            steps.push(match inner.trim_end_matches(':').parse() {
                Ok(index) => Step::Index(index),
                Err(_) if inner == "*" || inner == ":" => Step::Every,
                Err(_) => Step::Field(unquote(inner)),
            });
        } else {
            let after = rest.strip_prefix('.')?;
            let end = after.match_indices(['.', '[']).map(|(at, _)| at).find(|at| !after[..*at].ends_with('\\'));
            (inner, rest) = after.split_at(end.unwrap_or(after.len()));
            steps.extend(
                (!inner.is_empty()).then(|| if inner == "*" { Step::Every } else { Step::Field(unquote(inner)) }),
            );
        }
    }
    Some(steps)
}

fn first<'a>(steps: &[Step], value: &'a Value) -> Option<&'a Value> {
    let Some((step, rest)) = steps.split_first() else { return Some(value) };
    let mut children = super::items(value).chain(value.as_object().into_iter().flat_map(|fields| fields.values()));
    match step {
        Step::Field(name) => first(rest, value.get(name)?),
        Step::Index(index) => {
            let from = if *index < 0 { value.as_array()?.len() } else { 0 };
            first(rest, value.get(from.checked_add_signed(*index)?)?)
        }
        Step::Every => children.find_map(|child| first(rest, child)),
        Step::Where { field, value: wanted, negated } => {
            let passes = |child: &&Value| {
                let found = field.iter().fold(*child, |parent, name| &parent[name]);
                !found.is_null() && wanted.as_ref().is_none_or(|wanted| (text(found) == *wanted) != *negated)
            };
            children.filter(passes).find_map(|child| first(rest, child))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_what_real_definitions_ask_for() {
        let object = json!({"a.b/c-d": 1, "list": [{"type": "A", "n": 2}, {"type": "B", "n": 3}]});
        let cases = [
            (r".a\.b/c-d", Some(1)),
            ("['a.b/c-d']", Some(1)),
            (r#".list[?(@.type=="B")].n"#, Some(3)),
            (".list[?(@.type != 'A')].n", Some(3)),
            (".list[*].n", Some(2)),
            (".list[-1:].n", Some(3)),
            (".list[9].n", None),
            (".list[?(", None),
        ];
        for (path, expected) in cases {
            assert_eq!(Path::parse(path).first(&object).and_then(Value::as_i64), expected, "{path}");
        }
    }
}
