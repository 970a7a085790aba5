//! The query string of a read.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{StatusCode, Uri};
use jiff::Timestamp;
use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::{Cursor, Read, Version, past::ChangeQuery};
use seedlet_watch::Selector;

use crate::protocol::failure::Failure;

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent parameters")]
pub struct Options {
    pub watch: bool,
    pub bookmarks: bool,
    pub send_initial_events: Option<bool>,
    pub labels: Selector,
    pub fields: String,
    pub limit: Option<usize>,
    pub timeout: Option<Duration>,
    pub include_object: String,
    /// Ours: whether a list's metadata gets the field `coverage`.
    pub include_coverage: bool,
    /// Ours: whether the reader of a Table wants only its objects.
    pub omits_cells: bool,
    /// Ours: with these, a list has the recorded changes instead of the objects.
    changes_since: Option<Timestamp>,
    changes_until: Option<Timestamp>,
    changes_after: Option<(i64, i64)>,
    include_derived: bool,
    /// None for `0` too.
    pub version: Option<Version>,
    pub version_given: bool,
    version_match: String,
    token: String,
    /// Binds a continue token, or a forwarded list's version, to its list.
    pub question: u64,
    exact: bool,
}

impl Options {
    pub fn parse(uri: &Uri) -> Result<Self, Failure> {
        let mut options = Self::default();
        for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            let bad = || Failure::bad_request(format!("invalid {name}: {value:?}"));
            let flag = !["0", "false"].contains(&&*value.to_lowercase());
            // To an API server, a number that is not above zero is as good as none.
            let positive = || match value.parse::<i128>() {
                Ok(..=0) => Ok(None),
                Ok(number) => u64::try_from(number).map(Some).map_err(|_| bad()),
                Err(_) => Err(bad()),
            };
            match &*name {
                "watch" => options.watch = flag,
                _ if value.is_empty() => {}
                "allowWatchBookmarks" => options.bookmarks = flag,
                "sendInitialEvents" => options.send_initial_events = Some(flag),
                "labelSelector" => options.labels = value.parse().map_err(|e| Failure::bad_request(format!("{e}")))?,
                "fieldSelector" => options.fields = value.into(),
                "limit" => options.limit = positive()?.and_then(|limit| limit.try_into().ok()),
                "timeoutSeconds" => options.timeout = positive()?.map(Duration::from_secs),
                "includeObject" if !["None", "Metadata", "Object"].contains(&&*value) => return Err(bad()),
                "includeObject" => options.include_object = value.into(),
                "changesSince" => options.changes_since = Some(value.parse().map_err(|_| bad())?),
                "changesUntil" => options.changes_until = Some(value.parse().map_err(|_| bad())?),
                "changesAfter" => {
                    let (object, row) = value.split_once('.').ok_or_else(bad)?;
                    options.changes_after = Some(object.parse().ok().zip(row.parse().ok()).ok_or_else(bad)?);
                }
                "includeDerived" => options.include_derived = flag,
                "includeCells" => options.omits_cells = !flag,
                "includeCoverage" => options.include_coverage = flag,
                "resourceVersion" if value.starts_with('-') => return Err(bad()),
                "resourceVersion" => {
                    options.version = positive()?;
                    options.version_given = true;
                }
                "resourceVersionMatch" => options.version_match = value.into(),
                "continue" => options.token = value.into(),
                _ => {}
            }
        }
        let mut hasher = DefaultHasher::new();
        (uri.path(), &options.labels, &options.fields).hash(&mut hasher);
        options.question = hasher.finish();
        options.exact =
            options.version_match == "Exact" || (options.version_match.is_empty() && options.limit.is_some());
        if let Some(why) = options.contradiction() {
            return Err(Failure::new(StatusCode::UNPROCESSABLE_ENTITY, why));
        }
        Ok(options)
    }

    /// None for a usual read.
    pub fn changes(&self, resource: &Resource) -> Option<ChangeQuery> {
        Some(ChangeQuery {
            resource: resource.qualified_name(),
            namespace: None,
            name: None,
            since: self.changes_since.filter(|_| !self.watch)?,
            until: self.changes_until.unwrap_or(Timestamp::MAX).min(Timestamp::now()),
            with_derived: self.include_derived,
            after: self.changes_after,
        })
    }

    fn contradiction(&self) -> Option<&'static str> {
        let has_match = !self.version_match.is_empty();
        let initial = self.send_initial_events.is_some();
        let rules = [
            (
                has_match && !["Exact", "NotOlderThan"].contains(&&*self.version_match),
                "resourceVersionMatch is Exact or NotOlderThan",
            ),
            (
                has_match && !self.token.is_empty(),
                "resourceVersionMatch is forbidden with continue",
            ),
            (initial && !self.watch, "sendInitialEvents is forbidden on a list"),
            (
                initial && self.version_match != "NotOlderThan",
                "sendInitialEvents needs resourceVersionMatch=NotOlderThan",
            ),
            (
                has_match && self.watch && !initial,
                "resourceVersionMatch on a watch needs sendInitialEvents",
            ),
            (
                has_match && !self.watch && !self.version_given,
                "resourceVersionMatch needs a resourceVersion",
            ),
            (
                self.version_match == "Exact" && self.version.is_none(),
                "resourceVersionMatch=Exact is forbidden for version 0",
            ),
        ];
        rules.into_iter().find_map(|(broken, rule)| broken.then_some(rule))
    }

    pub fn is_a_later_page(&self) -> bool {
        !self.token.is_empty()
    }

    /// The latest state, if it is no older than asked for.
    pub fn latest(&self) -> Read {
        self.version.map_or(Read::Latest, Read::NotOlderThan)
    }

    /// The state that a list should show.
    pub fn read(&self) -> Result<Read, Failure> {
        if self.token.is_empty() {
            return Ok(match self.version {
                Some(version) if self.exact => Read::Exactly(version),
                _ => self.latest(),
            });
        }
        let token: Option<(u64, Cursor)> = BASE64_URL_SAFE_NO_PAD
            .decode(&self.token)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        match token.ok_or_else(|| Failure::bad_request("the continue token is not valid"))? {
            _ if self.version.is_some() => Err(Failure::bad_request("resourceVersion is forbidden with continue")),
            (question, cursor) if self.question == question => Ok(Read::Continue(cursor)),
            _ => Err(Failure::bad_request("the continue token belongs to another list")),
        }
    }

    pub fn token_for(&self, cursor: &Cursor) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!([self.question, cursor]).to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_mean_what_they_mean_to_kubernetes() {
        let read = |query: &str| {
            Options::parse(&format!("/?{query}").parse().unwrap())
                .and_then(|o| o.read())
                .map_err(|f| f.code.as_u16())
        };
        assert_eq!(read("resourceVersion=0&limit=500"), Ok(Read::Latest));
        assert_eq!(read("resourceVersion=7"), Ok(Read::NotOlderThan(7)));
        assert_eq!(read("resourceVersion=7&limit=1"), Ok(Read::Exactly(7)));
        assert_eq!(
            read("resourceVersion=7&limit=1&resourceVersionMatch=NotOlderThan"),
            Ok(Read::NotOlderThan(7))
        );
        for bad in ["resourceVersion=x", "continue=x", "limit=many", "labelSelector=a%20b"] {
            assert_eq!(read(bad), Err(400), "{bad}");
        }
        let exact = "resourceVersionMatch=Exact";
        for bad in [
            exact,
            &format!("{exact}&resourceVersion=0"),
            "watch=1&sendInitialEvents=true",
            "sendInitialEvents=true",
        ] {
            assert_eq!(read(bad), Err(422), "{bad}");
        }
    }
}
