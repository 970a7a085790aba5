//! Cutting fields out of JSON, as text.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde_json::{Value, value::RawValue};

use crate::{
    rule::split_path,
    storage::json::{enclose, members, push_member},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Remove,
    /// Removes what no cell could show, without taking note of it.
    Discard,
    /// Empties a string, and removes anything else.
    Hide,
    /// Keeps the names in a map.
    EmptyValues,
}

/// Paths that share their beginnings.
#[derive(Default)]
pub struct Tree {
    here: Option<Cut>,
    below: BTreeMap<String, Tree>,
}

/// An object's JSON as it is written anew, and the values that were left out of it.
#[derive(Default)]
struct Output<'a> {
    json: Vec<u8>,
    taken: Vec<&'a str>,
}

impl Tree {
    pub fn touches(&self, path: &str) -> bool {
        let mut node = self;
        for name in path.split('.') {
            match node.child(name) {
                Some(below) if below.here.is_none() => node = below,
                found => return found.is_some(),
            }
        }
        true
    }

    fn child(&self, name: &str) -> Option<&Self> {
        self.below.get(name).or_else(|| self.below.get("*"))
    }

    /// Adds a path of the table.
    pub fn hide(&mut self, path: &str) {
        let (path, cut) = match path.strip_suffix(".*") {
            Some(map) => (map, Cut::EmptyValues),
            None => (path, Cut::Hide),
        };
        self.add(split_path(path).iter().map(String::as_str), cut);
    }

    /// Puts a word where it has emptied a text.
    pub fn mark_hidden(&self, value: &mut Value, word: &str) {
        match value {
            Value::String(_) if self.here.is_some() => *value = word.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mark_hidden(item, word)),
            Value::Object(fields) => {
                for (name, value) in fields {
                    if let Some(tree) = self.here.map(|_| self).or(self.child(name)) {
                        tree.mark_hidden(value, word);
                    }
                }
            }
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.below.is_empty()
    }

    pub fn add<'a>(&mut self, path: impl IntoIterator<Item = &'a str>, cut: Cut) {
        let leaf = path
            .into_iter()
            .fold(self, |node, name| node.below.entry(name.into()).or_default());
        leaf.here = Some(cut);
    }

    /// Returns the rest, and the JSON of each value that was taken out.
    pub fn cut<'a>(&self, json: &'a str) -> serde_json::Result<(String, Vec<&'a str>)> {
        let mut output = Output::default();
        self.write(json, &mut output)?;
        Ok((
            String::from_utf8(output.json).map_err(serde_json::Error::custom)?,
            output.taken,
        ))
    }

    fn write<'a>(&self, json: &'a str, out: &mut Output<'a>) -> serde_json::Result<()> {
        let start = out.json.len();
        match json.as_bytes().first() {
            Some(b'{') => {
                for (name, value) in members(json)? {
                    self.write_member(&name, value, out)?;
                }
                enclose(&mut out.json, start, *b"{}");
            }
            Some(b'[') => {
                for item in serde_json::from_str::<Vec<&RawValue>>(json)? {
                    out.json.push(b',');
                    // Lists within lists are left whole, so that a seed cannot choose our depth of recursion.
                    if item.get().starts_with('[') {
                        out.json.extend(item.get().as_bytes());
                    } else {
                        self.write(item.get(), out)?;
                    }
                }
                enclose(&mut out.json, start, *b"[]");
            }
            _ => out.json.extend(json.as_bytes()),
        }
        Ok(())
    }

    fn write_member<'a>(&self, name: &str, value: &'a str, out: &mut Output<'a>) -> serde_json::Result<()> {
        let below = self.child(name);
        let replacement = match (self.here, below, below.and_then(|below| below.here)) {
            (Some(Cut::EmptyValues), ..) => Some(r#""""#),
            (_, None, _) => {
                push_member(&mut out.json, name, value);
                return Ok(());
            }
            (.., Some(Cut::Discard)) => return Ok(()),
            (.., Some(Cut::Hide)) if value.starts_with('"') => Some(r#""""#),
            (.., Some(Cut::Hide | Cut::Remove)) => None,
            (.., Some(Cut::EmptyValues)) if !value.starts_with('{') => Some("null"),
            (_, Some(below), _) => {
                push_member(&mut out.json, name, "");
                return below.write(value, out);
            }
        };
        if let Some(replacement) = replacement {
            push_member(&mut out.json, name, replacement);
        }
        if value != "null" {
            out.taken.push(value);
        }
        Ok(())
    }
}
