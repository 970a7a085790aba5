//! Reading the config, and saying where it is wrong.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fmt,
    io::Read,
    path::{Path, PathBuf},
};

use figment::{
    Figment,
    error::Kind,
    providers::{Format, Serialized, Toml},
};
use toml_edit::{ImDocument, TomlError};

use super::{Config, IN_CLUSTER, Source, environment};

const LARGEST: u64 = 1 << 20;

/// Bad usage or a bad config: the process exits with 2.
#[derive(Debug)]
pub struct ConfigError(pub String);

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ConfigError {}

/// What is wrong with a key, whose path has dots and list indexes: `sources.0.path`.
pub(super) struct Fault {
    pub key: String,
    pub problem: String,
}

impl Config {
    pub fn load(
        file: Option<&Path>,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, ConfigError> {
        let name = file.map_or("the config".into(), |path| path.display().to_string());
        let text = file
            .map(read)
            .transpose()
            .map_err(|error| ConfigError(format!("cannot read {name}: {error}")))?;
        let text = text.as_deref().unwrap_or_default();
        let document = ImDocument::parse(text).map_err(|error| syntax_error(&name, text, &error))?;
        let lossy = |text: OsString| text.to_string_lossy().into_owned();
        let variables: BTreeMap<_, _> = variables
            .into_iter()
            .map(|(name, value)| (lossy(name), lossy(value)))
            .collect();
        let overrides = environment::overrides(&variables)?;

        let mut figment = Figment::from(Toml::string(text));
        for entry in &overrides {
            figment = figment.merge(Serialized::default(&entry.key, &entry.value));
        }
        let extracted = figment
            .extract::<Self>()
            .map_err(fault)
            .and_then(|config| config.validate().map(|()| config));
        let mut config = extracted.map_err(|Fault { key, problem }| {
            let is_about = |other: &str| {
                let other = format!("{other}.");
                let key = format!("{key}.");
                key.starts_with(&other) || (other.starts_with(&key) && offset(&document, &key).is_none())
            };
            let variable = overrides
                .iter()
                .find(|entry| is_about(&entry.key))
                .map(|entry| entry.variable.clone());
            let in_file =
                || offset(&document, &key).map_or(name.clone(), |at| format!("{name}:{}", position(text, at)));
            ConfigError(format!("{}: {key}: {problem}", variable.unwrap_or_else(in_file)))
        })?;
        if config.read_only && config.seeds.secret.is_none() && !figment.contains("seeds.read_secrets") {
            config.seeds.read_secrets = false;
        }
        config.anchor_paths(file.and_then(Path::parent).unwrap_or(Path::new("")));
        config.anchor_commands(file.and_then(Path::parent).unwrap_or(Path::new("")));
        config.fall_back_on(&variables);
        if let Some(path) = &config.problems.silence_file {
            config.problems.silence.extend(super::read_silences(path)?);
        }
        Ok(config)
    }

    /// The files and folders that it names for reading, each with its key.
    pub fn files_to_read(&self) -> Vec<(String, &Path)> {
        // A gardenlet writes that of the variable, perhaps later.
        let is_named =
            |path: &&PathBuf| std::env::var_os("GARDEN_KUBECONFIG").is_none_or(|variable| **path != variable);
        let mut files = vec![
            (
                "garden.kubeconfig".into(),
                self.garden.kubeconfig.as_ref().filter(is_named),
            ),
            ("fleet.tls_cert".into(), self.fleet.tls_cert.as_ref()),
            ("fleet.tls_key".into(), self.fleet.tls_key.as_ref()),
            ("fleet.tls_ca".into(), self.fleet.tls_ca.as_ref()),
            ("fleet.token_file".into(), self.fleet.token_file.as_ref()),
        ];
        for (index, source) in self.sources.iter().enumerate() {
            let keys = [
                ("path", &source.path),
                ("kubeconfig", &source.kubeconfig),
                ("providers", &source.providers),
            ];
            files.extend(keys.map(|(key, path)| (format!("sources.{index}.{key}"), path.as_ref())));
        }
        let of_seeds = self.seeds.kubeconfigs.iter();
        files.extend(of_seeds.map(|(seed, path)| (format!("seeds.kubeconfigs.{seed}"), Some(path))));
        let named = files.into_iter().filter_map(|(key, path)| Some((key, path?.as_path())));
        named.filter(|(_, path)| *path != IN_CLUSTER).collect()
    }

    fn anchor_paths(&mut self, folder: &Path) {
        let fleet = &mut self.fleet;
        let optional = [
            &mut self.garden.kubeconfig,
            &mut fleet.state_dir,
            &mut fleet.tls_cert,
            &mut fleet.tls_key,
            &mut fleet.tls_ca,
            &mut fleet.token_file,
            &mut self.problems.silence_file,
            &mut self.history.path,
        ];
        let of_sources = self
            .sources
            .iter_mut()
            .flat_map(|source| [&mut source.path, &mut source.kubeconfig, &mut source.providers]);
        let others = self.seeds.kubeconfigs.values_mut().chain([&mut fleet.kubeconfig]);
        for path in optional
            .into_iter()
            .chain(of_sources)
            .flatten()
            .chain(others)
            .filter(|path| *path != IN_CLUSTER)
        {
            *path = anchored(path, folder);
        }
    }

    /// An executable without a slash is looked for on `PATH`.
    fn anchor_commands(&mut self, folder: &Path) {
        let executables = self
            .programs
            .iter_mut()
            .filter_map(|program| program.command.first_mut());
        for executable in executables.filter(|name| name.contains('/')) {
            *executable = anchored(Path::new(executable), folder).to_string_lossy().into();
        }
    }

    /// These variables are what Gardener gives to the extensions that it installs.
    fn fall_back_on(&mut self, variables: &BTreeMap<String, String>) {
        let variable = |name: &str| variables.get(name).filter(|value| !value.is_empty()).cloned();
        if self.garden.kubeconfig.is_none() {
            self.garden.kubeconfig = variable("GARDEN_KUBECONFIG").map(PathBuf::from);
        }
        if self.seeds.names.is_empty() {
            self.seeds.names.extend(variable("SEED_NAME"));
        }
        if self.sources.is_empty() {
            self.sources.push(Source::default());
        }
    }
}

fn anchored(path: &Path, folder: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

pub(super) fn read(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    if std::fs::File::open(path)?.take(LARGEST + 1).read_to_end(&mut bytes)? as u64 > LARGEST {
        return Err(std::io::Error::other("it is larger than 1 MiB"));
    }
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    if is_damaged {
        return Err(std::io::Error::other("it is not UTF-8, as TOML must be"));
    }
    Ok(text.into_owned())
}

/// Shows the position and none of the text, in case this file is a kubeconfig.
pub(super) fn syntax_error(name: &str, text: &str, error: &TomlError) -> ConfigError {
    let place = position(text, error.span().map_or(0, |span| span.start));
    let cause = match error.message().trim() {
        // The parser has no words for a control character, such as a lone carriage return.
        "" => "unexpected character; lines must end in LF or CRLF".into(),
        message => message.replace('\n', "; "),
    };
    ConfigError(format!("{name}:{place}: not valid TOML: {cause}"))
}

pub(super) fn fault(error: figment::Error) -> Fault {
    let choices = |found: &str, known: &[&str]| match closest(found, known.iter().copied()) {
        Some(meant) => format!("did you mean {meant}? Allowed: {}", known.join(", ")),
        None => format!("allowed: {}", known.join(", ")),
    };
    let problem = match error.kind {
        Kind::UnknownField(found, known) => {
            let elsewhere = environment::keys()
                .into_keys()
                .filter(|key| key.rsplit('.').next() == Some(&found));
            match &Vec::from_iter(elsewhere)[..] {
                [only] if *only == found => "unknown key here; it belongs at the top, above the first [table]".into(),
                [only] => format!("unknown key here; did you mean {only}? Allowed: {}", known.join(", ")),
                _ => format!("unknown key; {}", choices(&found, known)),
            }
        }
        Kind::UnknownVariant(found, known) => format!("unknown value {found:?}; {}", choices(&found, known)),
        Kind::InvalidType(found, expected) | Kind::InvalidValue(found, expected) => {
            format!("expected {}, found {found}", in_plain_words(&expected))
        }
        Kind::MissingField(key) => format!("the key {key} is missing"),
        Kind::Message(message) if message.contains("socket address") => {
            "expected IP:PORT, such as 127.0.0.1:2790".into()
        }
        other => other.to_string(),
    };
    Fault {
        key: error.path.join("."),
        problem,
    }
}

fn in_plain_words(expected: &str) -> &str {
    match expected {
        "a nonzero u32" | "a nonzero usize" => "a whole number above 0",
        "u32" => "a whole number",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "a duration" => r#"a duration such as "30s" or "5m""#,
        _ if expected.starts_with("struct ") || expected == "a map" => "a table",
        _ => expected,
    }
}

fn closest<'a>(found: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.map(|name| (strsim::jaro_winkler(&found.to_lowercase(), name), name));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Where a key is written or, if it is not, the nearest table around it.
pub(super) fn offset(document: &ImDocument<&str>, key: &str) -> Option<usize> {
    let mut item = document.as_item();
    let mut offset = None;
    for step in key.split('.') {
        let named = item.as_table_like().and_then(|table| table.get_key_value(step));
        let indexed = || {
            step.parse::<usize>()
                .ok()
                .and_then(|index| item.get(index))
                .map(|item| (item.span(), item))
        };
        let Some((span, next)) = named.map(|(key, item)| (key.span(), item)).or_else(indexed) else {
            break;
        };
        item = next;
        offset = span.map(|span| span.start).or(offset);
    }
    offset
}

pub(super) fn position(text: &str, offset: usize) -> String {
    let before = &text[..text.floor_char_boundary(offset)];
    let column = before.rsplit('\n').next().map_or(0, |line| line.chars().count());
    format!("{}:{}", before.matches('\n').count() + 1, column + 1)
}
