//! The place of a field, and the patterns that people type for one.

use std::fmt::Write;

pub enum Step<'a> {
    Field(&'a str),
    /// Such as `name=main`, or an index.
    Item(String),
}

/// `spec.containers[name=main].image`. It is also a pattern for just that field.
pub fn spell(path: &[Step]) -> String {
    let mut text = String::new();
    for step in path {
        // Writing to a string cannot fail.
        let _ = match step {
            Step::Field(name) => write!(text, ".{}", name.replace('.', r"\.")),
            Step::Item(key) => write!(text, "[{key}]"),
        };
    }
    text.trim_start_matches('.').into()
}

/// If `pattern` names `path` or something above it: how many steps it takes.
///
/// A pattern passes through lists, `*` stands for any one name or item, and a dot within a name needs no backslash.
pub fn depth_of_match(pattern: &str, path: &[Step]) -> Option<usize> {
    let mut rest = pattern;
    for (depth, step) in path.iter().enumerate() {
        rest = rest.strip_prefix('.').unwrap_or(rest);
        if rest.is_empty() {
            return Some(depth);
        }
        rest = match step {
            Step::Field(name) => after_field(rest, name)?,
            Step::Item(key) if let Some(item) = rest.strip_prefix('[') => after_item(item, key)?,
            Step::Item(_) => rest,
        };
    }
    // A list of plain values is one field.
    ["", "[]", "[*]"].contains(&rest).then_some(path.len())
}

fn after_field<'a>(pattern: &'a str, name: &str) -> Option<&'a str> {
    let escaped = || pattern.contains('\\').then(|| name.replace('.', r"\."));
    let rest = pattern
        .strip_prefix(name)
        .or_else(|| pattern.strip_prefix(&escaped()?))
        .or(pattern.strip_prefix('*'))?;
    (rest.is_empty() || rest.starts_with(['.', '['])).then_some(rest)
}

fn after_item<'a>(pattern: &'a str, key: &str) -> Option<&'a str> {
    let value = key.split_once('=').map_or(key, |(_, value)| value);
    [key, value, "*", ""]
        .into_iter()
        .find_map(|spelling| pattern.strip_prefix(spelling)?.strip_prefix(']'))
}
