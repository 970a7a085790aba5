//! A file of silences, which people on call can keep apart from the config.

use std::path::Path;

use figment::{
    Figment,
    providers::{Format, Toml},
};
use seedlet_questions::problems::Silence;
use serde::Deserialize;
use toml_edit::ImDocument;

use super::load::{ConfigError, Fault, fault, offset, position, read, syntax_error};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct File {
    silence: Vec<Silence>,
}

pub fn read_silences(path: &Path) -> Result<Vec<Silence>, ConfigError> {
    let name = path.display().to_string();
    let text = read(path).map_err(|error| ConfigError(format!("cannot read {name}: {error}")))?;
    let document = ImDocument::parse(text.as_str()).map_err(|error| syntax_error(&name, &text, &error))?;
    let file = Figment::from(Toml::string(&text)).extract::<File>().map_err(fault);
    let silences = file.and_then(|file| validate("silence", &file.silence).map(|()| file.silence));
    silences.map_err(|Fault { key, problem }| {
        let place = position(&text, offset(&document, &key).unwrap_or(0));
        ConfigError(format!("{name}:{place}: {key}: {problem}"))
    })
}

pub(super) fn validate(key: &str, silences: &[Silence]) -> Result<(), Fault> {
    match silences.iter().position(Silence::names_nothing) {
        Some(index) => Err(Fault {
            key: format!("{key}.{index}"),
            problem: "it would silence everything; name a cause, seed, namespace or owner".into(),
        }),
        None => Ok(()),
    }
}
