//! Logs that show no credentials: on standard error, as text or as one flat JSON object a line.
//!
//! [`Seedlet::run`](crate::Seedlet::run) starts them, unless the program has a subscriber of its own. Such a program
//! adds [`safe`] to that.

use std::fmt;

use anstyle::{AnsiColor, Style};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tracing::{Event, Level, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::{
        FmtContext, FormatEvent, FormatFields, FormattedFields,
        format::{JsonFields, Writer},
    },
    layer::SubscriberExt,
    registry::LookupSpan,
};

/// kube logs the whole of an answer that fails to decode, and the HTTP libraries log headers.
const INDISCREET: [&str; 7] = [
    "h2::",
    "hyper::",
    "hyper_util::",
    "kube_client::",
    "kube_core::",
    "rustls::",
    "tower_http::",
];

/// The form of a line.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// For people.
    Text,
    /// One flat object.
    Json,
}

/// Keeps from a subscriber the logs of the libraries that quote bodies and headers.
///
/// ```
/// use tracing_subscriber::util::SubscriberInitExt;
///
/// seedlet::logging::safe(tracing_subscriber::fmt().finish()).init();
/// assert!(tracing::enabled!(target: "mine", tracing::Level::INFO));
/// assert!(!tracing::enabled!(target: "kube_client::client", tracing::Level::WARN));
/// ```
pub fn safe<S: Subscriber>(subscriber: S) -> tracing_subscriber::layer::Layered<impl Layer<S>, S> {
    let silenced = INDISCREET.map(|target| (target, LevelFilter::OFF));
    subscriber.with(Targets::new().with_default(LevelFilter::TRACE).with_targets(silenced))
}

/// Starts to log these targets, unless the program has a subscriber already. Returns whether it has started.
pub fn start(format: Format, targets: Targets) -> bool {
    let coloured = anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(|| crate::stderr::Queue)
        .with_ansi(coloured)
        .log_internal_errors(false)
        .fmt_fields(JsonFields::new())
        .event_format(Flat(format));
    let subscriber = tracing_subscriber::registry().with(targets).with(layer);
    tracing::subscriber::set_global_default(safe(subscriber)).is_ok()
}

/// Logs the targets in `RUST_LOG`, or else all from the level `info`.
pub(crate) fn start_by_default() {
    let chosen = std::env::var("RUST_LOG").ok().filter(|targets| !targets.is_empty());
    let chosen = chosen.and_then(|targets| targets.parse().ok());
    let is_ours = start(Format::Text, chosen.unwrap_or(Targets::new().with_default(Level::INFO)));
    if !is_ours && tracing::enabled!(target: "kube_client::client", Level::WARN) {
        tracing::warn!("this subscriber can log the values of Secrets; pass it through seedlet::logging::safe");
    }
}

/// The stock formats nest the fields of spans, which would put `seed` in a different place from line to line.
struct Flat(Format);

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for Flat {
    fn format_event(&self, context: &FmtContext<S, JsonFields>, mut out: Writer, event: &Event) -> fmt::Result {
        let mut fields = Map::new();
        let mut add = |json: &str| fields.extend(serde_json::from_str::<Map<_, _>>(json).unwrap_or_default());
        for span in context
            .event_scope()
            .into_iter()
            .flat_map(tracing_subscriber::registry::Scope::from_root)
        {
            span.extensions()
                .get::<FormattedFields<JsonFields>>()
                .inspect(|json| add(json));
        }
        let mut own = String::new();
        context.format_fields(Writer::new(&mut own), event)?;
        add(&own);
        let time = format!("{:.3}", jiff::Timestamp::now());
        let level = *event.metadata().level();
        if self.0 == Format::Text {
            return write_text(&mut out, &time, level, fields);
        }
        fields.extend([
            ("time".into(), time.into()),
            ("level".into(), level.as_str().to_lowercase().into()),
        ]);
        writeln!(out, "{}", Value::Object(fields))
    }
}

fn write_text(out: &mut Writer, time: &str, level: Level, mut fields: Map<String, Value>) -> fmt::Result {
    let style = if level <= Level::WARN && out.has_ansi_escapes() {
        AnsiColor::Yellow.on_default()
    } else {
        Style::new()
    };
    let message = fields.remove("message").unwrap_or_default();
    write!(
        out,
        "{time} {style}{level:5}{style:#} {}",
        message.as_str().unwrap_or_default()
    )?;
    let leading = ["seed", "worker"].map(|name| fields.remove_entry(name));
    for (name, value) in leading.into_iter().flatten().chain(fields) {
        let is_plain = |text: &&str| !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && c != '"');
        match value.as_str().filter(is_plain) {
            Some(text) => write!(out, " {name}={text}"),
            None => write!(out, " {name}={value}"),
        }?;
    }
    writeln!(out)
}
