//! The seven tools. The doc comments of their arguments are what an assistant reads.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use rmcp::{
    model::{JsonObject, Tool, ToolAnnotations},
    schemars::JsonSchema,
};
use seedlet::fleet_store::SEED_LABEL;
use seedlet_questions::{
    Client, Scope, changes,
    compare::{self, Filter},
    objects::{self, Log},
    problems::{self, Options},
    query::{self, Limits},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::Reply;
use crate::commands::{
    ask::{self, changes_options},
    past::parse_time,
    terminal::count,
};

pub const QUERY_LIMITS: Limits = Limits {
    time: Duration::from_secs(30),
    memory_mib: 1024,
};
const MOST_LINES: u32 = 2000;

/// What the command line has chosen. A call can only narrow its scope.
pub struct Fleet {
    pub client: Client,
    pub scope: Scope,
    pub options: Options,
}

/// Declares a tool's arguments, beside the three that all have. A flattened struct would let a mistyped one pass.
macro_rules! arguments {
    ($name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        #[schemars(crate = "rmcp::schemars")]
        pub struct $name {
            $($(#[$meta])* $field: $type,)*
            /// Only this seed, or several with commas between them. By default all.
            seed: Option<String>,
            /// Only this namespace. By default all.
            namespace: Option<String>,
            /// A label selector, such as app=cart. One such as seed.seedlet.dev/env=prod chooses seeds by their labels.
            selector: Option<String>,
        }

        impl $name {
            async fn scope(&self, fleet: &Fleet) -> anyhow::Result<Scope> {
                fleet.narrowed(self.seed.as_deref(), self.namespace.as_deref(), self.selector.as_deref()).await
            }
        }
    };
}

arguments! { Seeds {} }

arguments! { Problems {
    /// A past time, such as 2h or 2026-12-29T14:05:00Z, if the fleet has a history.
    at: Option<String>,
}}

arguments! { Changes {
    /// Such as deployments. By default all kinds.
    kind: Option<String>,
    /// One object of that kind.
    name: Option<String>,
    /// How long ago, such as 30m, or a time such as 2026-12-29T14:05:00Z. By default 1h.
    since: Option<String>,
    /// Likewise. By default now.
    until: Option<String>,
    /// Also changes of the status, and what controllers derive.
    #[serde(default)]
    all: bool,
}}

arguments! { Compare {
    /// Such as deployments. Without it, the whole namespace.
    kind: Option<String>,
    /// One object of that kind. By default each.
    name: Option<String>,
    /// Compare only these fields, such as spec.template.spec.containers.image.
    #[serde(default)]
    only: Vec<String>,
    /// Leave out these fields, such as spec.replicas.
    #[serde(default)]
    ignore: Vec<String>,
}}

arguments! { Query {
    /// One SELECT, in SQLite's dialect. Without it, the answer lists the tables with their columns.
    sql: Option<String>,
    /// Without sql: list the columns of this table alone.
    table: Option<String>,
    /// A past time, such as 2h or 2026-12-29T14:05:00Z, if the fleet has a history.
    at: Option<String>,
}}

arguments! { Get {
    /// As kubectl names it, such as pods, deploy or certificates.cert-manager.io.
    kind: String,
    /// With a name, the answer has whole objects. Without, it has a row for each.
    name: Option<String>,
    /// Such as involvedObject.name=cart-0 for events, or spec.nodeName=node-7 for pods.
    field_selector: Option<String>,
    /// A past time, such as 2h or 2026-12-29T14:05:00Z, if the fleet has a history.
    at: Option<String>,
}}

arguments! { Logs {
    /// The Pod's name.
    #[serde(alias = "name")]
    pod: String,
    /// Needed if the Pod has several.
    container: Option<String>,
    /// Read the log of the container's run before this one, which shows why it has crashed.
    #[serde(default)]
    previous: bool,
    /// How many of the last lines. By default 100, and at most 2000.
    lines: Option<u32>,
}}

pub enum Call {
    Seeds(Seeds),
    Problems(Problems),
    Changes(Changes),
    Compare(Compare),
    Query(Query),
    Get(Get),
    Logs(Logs),
}

pub fn all() -> Vec<Tool> {
    vec![
        tool::<Seeds>(
            "seeds",
            "Lists the clusters with their phase, version and labels, and those in trouble first.",
        ),
        tool::<Problems>(
            "problems",
            "Finds what is broken now, worst first. Each entry is one cause with its effects, an example object, and the changes made shortly before it began.",
        ),
        tool::<Changes>(
            "changes",
            "Lists what people and pipelines have changed, newest first: when, where, who, and the fields with their old and new values. A field without `old` may or may not be what that write changed.",
        ),
        tool::<Compare>(
            "compare",
            "Shows how objects differ between the clusters. Clusters that agree form a variant, and each variant has its differences from the largest.",
        ),
        tool::<Query>(
            "query",
            "Runs SQL over all clusters. Each kind is a table under its plural, with seed, namespace, name, created, labels, the columns of `kubectl get -o wide` in lower case, and object as JSON, as in object ->> '$.spec.replicas'. The table containers has seed, namespace, pod, name, image, ready, restarts, node, cpu_request, memory_request, cpu_limit and memory_limit.",
        ),
        tool::<Get>(
            "get",
            "Reads objects of any kind, Events too, as `kubectl get` does. The values of Secrets are hidden.",
        ),
        tool::<Logs>("logs", "Reads the end of one container's log."),
    ]
}

fn tool<T: JsonSchema + 'static>(name: &'static str, description: &'static str) -> Tool {
    let annotations = ToolAnnotations::new().read_only(true).destructive(false);
    Tool::new(name, description, JsonObject::new())
        .with_input_schema::<T>()
        .with_annotations(annotations)
}

impl Call {
    pub fn parse(name: &str, arguments: JsonObject) -> anyhow::Result<Self> {
        let arguments = Value::Object(arguments);
        let call = match name {
            "seeds" => serde_path_to_error::deserialize(arguments).map(Self::Seeds),
            "problems" => serde_path_to_error::deserialize(arguments).map(Self::Problems),
            "changes" => serde_path_to_error::deserialize(arguments).map(Self::Changes),
            "compare" => serde_path_to_error::deserialize(arguments).map(Self::Compare),
            "query" => serde_path_to_error::deserialize(arguments).map(Self::Query),
            "get" => serde_path_to_error::deserialize(arguments).map(Self::Get),
            "logs" => serde_path_to_error::deserialize(arguments).map(Self::Logs),
            _ => anyhow::bail!("there is no such tool; use seeds, problems, changes, compare, query, get or logs"),
        };
        call.map_err(|error| anyhow!("the arguments of {name} are wrong: {error}"))
    }

    pub async fn answer(&self, fleet: &Fleet) -> anyhow::Result<Reply> {
        match self {
            Self::Seeds(call) => {
                let answer = objects::seeds(&fleet.client, &call.scope(fleet).await?).await?;
                Reply::new(answer, "seed", "Pass seed or selector.", |seeds| seeds)
            }
            Self::Problems(call) => call.answer(fleet).await,
            Self::Changes(call) => call.answer(fleet).await,
            Self::Compare(call) => call.answer(fleet).await,
            Self::Query(call) => call.answer(fleet).await,
            Self::Get(call) => call.answer(fleet).await,
            Self::Logs(call) => call.answer(fleet).await,
        }
    }
}

impl Problems {
    async fn answer(&self, fleet: &Fleet) -> anyhow::Result<Reply> {
        let mut answer = problems::find(
            &fleet.client_at(self.at.as_deref())?,
            &self.scope(fleet).await?,
            &fleet.options,
        )
        .await?;
        let silenced = answer.value.silenced;
        answer
            .notes
            .extend((silenced > 0).then(|| format!("The config silences {}.", count(silenced, "more problem"))));
        Reply::new(answer, "problem", "Pass seed, namespace or selector.", |found| {
            found.entries
        })
    }
}

impl Changes {
    async fn answer(&self, fleet: &Fleet) -> anyhow::Result<Reply> {
        let options = changes_options(
            time("since", self.since.as_deref())?,
            time("until", self.until.as_deref())?,
            self.all,
        )?;
        let targets = targets(self.kind.as_deref(), self.name.as_deref())?;
        let answer = changes::changes(&fleet.client, &self.scope(fleet).await?, &targets, &options).await?;
        Reply::new(
            answer,
            "change",
            "Pass kind, namespace, seed, since or until.",
            |changes| changes,
        )
    }
}

impl Compare {
    async fn answer(&self, fleet: &Fleet) -> anyhow::Result<Reply> {
        let filter = Filter {
            only: self.only.clone(),
            ignore: self.ignore.clone(),
            ..Filter::default()
        };
        let targets = targets(self.kind.as_deref(), self.name.as_deref())?;
        let mut answer = compare::compare(&fleet.client, &self.scope(fleet).await?, &targets, &filter).await?;
        let uniform = answer
            .value
            .objects
            .extract_if(.., |object| object.is_uniform())
            .count();
        answer.notes.push(format!(
            "The same on every seed that has answered: {}.",
            count(uniform, "object")
        ));
        Reply::new(
            answer,
            "differing object",
            "Pass name, namespace, only or ignore.",
            |found| found.objects,
        )
    }
}

impl Query {
    async fn answer(&self, fleet: &Fleet) -> anyhow::Result<Reply> {
        let (client, scope) = (fleet.client_at(self.at.as_deref())?, self.scope(fleet).await?);
        let (answer, hint) = match &self.sql {
            Some(sql) => (
                query::query(&client, &scope, sql, QUERY_LIMITS).await?,
                "Use WHERE, GROUP BY, or LIMIT with OFFSET, and select fewer columns.",
            ),
            None => (
                query::schema(&client, &scope, self.table.as_deref()).await?,
                "Pass table.",
            ),
        };
        let total = answer.value.rows.len();
        let rows = |rows: query::Rows| {
            let row = |cells: &Vec<query::Cell>| {
                Value::from_iter(rows.columns.iter().cloned().zip(cells.iter().map(ask::cell_as_json)))
            };
            Vec::from_iter(rows.rows.iter().take(Reply::MOST_ITEMS).map(row))
        };
        Ok(Reply::new(answer, "row", hint, rows)?.of(total))
    }
}

impl Get {
    async fn answer(&self, fleet: &Fleet) -> anyhow::Result<Reply> {
        let (kind, name) = self.kind.split_once('/').map_or(
            (&*self.kind, self.name.as_deref().filter(|name| !name.is_empty())),
            |(kind, name)| (kind, Some(name)),
        );
        let answer = objects::get(
            &fleet.client_at(self.at.as_deref())?,
            &self.scope(fleet).await?,
            kind,
            name,
            self.field_selector.as_deref().unwrap_or_default(),
        )
        .await?;
        let total = answer.value.count;
        let hint = "Pass seed, namespace, selector or name. To count, or to read one field, use query.";
        Ok(Reply::new(answer, "object", hint, |objects| objects.first)?.of(total))
    }
}

impl Logs {
    async fn answer(&self, fleet: &Fleet) -> anyhow::Result<Reply> {
        let log = Log {
            pod: &self.pod,
            container: self.container.as_deref(),
            previous: self.previous,
            lines: self.lines.unwrap_or(100).min(MOST_LINES),
        };
        let answer = objects::log(&fleet.client, &self.scope(fleet).await?, &log).await?;
        let lines = |text: String| Vec::from_iter(text.lines().rev().map(|line| json!(line)));
        Ok(Reply::new(answer, "line", "These are the last. Pass fewer lines.", lines)?.reversed())
    }
}

impl Fleet {
    fn client_at(&self, at: Option<&str>) -> anyhow::Result<Client> {
        Ok(time("at", at)?.into_iter().fold(self.client.clone(), Client::at))
    }

    async fn narrowed(
        &self,
        seed: Option<&str>,
        namespace: Option<&str>,
        selector: Option<&str>,
    ) -> anyhow::Result<Scope> {
        let [seed, namespace, selector] =
            [seed, namespace, selector].map(|given| given.filter(|text| !text.is_empty()));
        let mut scope = self.scope.clone();
        if let Some(namespace) = namespace {
            let own = scope
                .namespace
                .get_or_insert(ask::namespace(namespace).map_err(|error| anyhow!("namespace: {error}"))?);
            ensure!(
                own == namespace,
                "this server was started for the namespace {own} alone"
            );
        }
        let terms = [
            Some(scope.selector.to_string()),
            seed.map(|seeds| format!("{SEED_LABEL} in ({seeds})")),
            selector.map(String::from),
        ];
        let terms = Vec::from_iter(terms.into_iter().flatten().filter(|term| !term.is_empty()));
        scope.selector = terms
            .join(",")
            .parse()
            .map_err(|error| anyhow!("seed or selector is wrong, and neither takes wildcards: {error}"))?;
        // The others would answer, as if they were all.
        if let Some(names) = seed.filter(|names| names.contains(',')) {
            let known = objects::seeds(
                &self.client,
                &Scope {
                    with_aliases: true,
                    ..scope.clone()
                },
            )
            .await?
            .value;
            let unknown = names
                .split(',')
                .map(str::trim)
                .find(|name| !known.iter().any(|seed| seed["seed"] == *name));
            ensure!(
                unknown.is_none(),
                "no seed {} matches; the tool seeds lists them",
                unknown.unwrap_or_default()
            );
        }
        Ok(scope)
    }
}

fn time(argument: &str, text: Option<&str>) -> anyhow::Result<Option<Timestamp>> {
    let given = text.filter(|text| !text.is_empty());
    given
        .map(parse_time)
        .transpose()
        .map_err(|error| anyhow!("{argument}: {error}"))
}

fn targets(kind: Option<&str>, name: Option<&str>) -> anyhow::Result<Vec<String>> {
    ensure!(kind.is_some() || name.is_none(), "name needs kind");
    let words = Vec::from_iter(
        [kind, name]
            .into_iter()
            .flatten()
            .filter(|word| !word.is_empty())
            .map(String::from),
    );
    Ok(ask::targets(&words))
}
