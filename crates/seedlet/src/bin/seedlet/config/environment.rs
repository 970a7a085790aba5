//! `SEEDLET_SECTION__KEY`. figment's own provider guesses types, and so could not set a namespace called `123`.

use std::collections::BTreeMap;

use figment::value::Value;

use super::{Config, ConfigError};

pub struct Override {
    pub variable: String,
    pub key: String,
    pub value: Value,
}

/// Every key outside lists, with its default.
pub fn keys() -> BTreeMap<String, serde_json::Value> {
    let mut keys = BTreeMap::new();
    let mut tables = vec![(String::new(), serde_json::json!(Config::default()))];
    while let Some((prefix, table)) = tables.pop() {
        for (name, value) in table.as_object().into_iter().flatten() {
            match value.as_object() {
                Some(inner) if !inner.is_empty() => tables.push((format!("{prefix}{name}."), value.clone())),
                _ => drop(keys.insert(format!("{prefix}{name}"), value.clone())),
            }
        }
    }
    keys
}

pub fn overrides(variables: &BTreeMap<String, String>) -> Result<Vec<Override>, ConfigError> {
    let keys = keys();
    let mut overrides = Vec::new();
    for (variable, text) in variables {
        let Some(name) = variable.strip_prefix("SEEDLET_") else {
            continue;
        };
        let key = name.to_lowercase().replace("__", ".");
        if key.contains('.') || keys.contains_key(&key) {
            overrides.push(Override {
                variable: variable.clone(),
                value: parse(text, keys.get(&key)),
                key,
            });
            continue;
        }
        // Kubernetes sets SEEDLET_PORT and the like for a Service of our name, so only a near miss is an error.
        let letters = |key: &str| key.replace(['_', '.'], "");
        if let Some(meant) = keys.keys().find(|known| letters(known) == letters(&key)) {
            let meant = meant.to_uppercase().replace('.', "__");
            return Err(ConfigError(format!(
                "{variable}: unknown variable; did you mean SEEDLET_{meant}?"
            )));
        }
    }
    Ok(overrides)
}

/// The key's default tells its type.
fn parse(text: &str, default: Option<&serde_json::Value>) -> Value {
    use serde_json::Value::{Array, Null, String};
    match default {
        None | Some(Null | String(_)) => text.into(),
        Some(Array(_)) if !text.trim_start().starts_with('[') => {
            Vec::from_iter(text.split(',').map(str::trim).filter(|item| !item.is_empty())).into()
        }
        Some(_) => text.parse().unwrap_or_else(|_| text.into()),
    }
}
