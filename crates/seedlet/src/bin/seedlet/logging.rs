//! Logs on standard error, as text or as one flat JSON object a line.

use std::fmt;

use serde_json::{Map, Value};
use tracing::{Event, Subscriber};
use tracing_subscriber::{
    filter::Targets,
    fmt::{
        FmtContext, FormatEvent, FormatFields, FormattedFields,
        format::{JsonFields, Writer},
    },
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use crate::config::{Log, LogFormat};

pub fn start(log: &Log) {
    // Only our own crates: kube logs whole answers that fail to decode, and HTTP libraries log headers.
    let filter = Targets::new().with_target("seedlet", tracing::Level::from(log.level));
    let (registry, layer) = (tracing_subscriber::registry().with(filter), tracing_subscriber::fmt::layer());
    let layer = layer.with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let coloured = anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
    match log.format {
        LogFormat::Text => registry.with(layer.with_ansi(coloured)).init(),
        LogFormat::Json => registry.with(layer.fmt_fields(JsonFields::new()).event_format(FlatJson)).init(),
    }
}

/// The stock format nests the fields of spans, which would put `seed` in a different place from line to line.
struct FlatJson;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for FlatJson {
    fn format_event(&self, context: &FmtContext<S, JsonFields>, mut out: Writer, event: &Event) -> fmt::Result {
        let mut line = Map::new();
        let mut add = |fields: &str| line.extend(serde_json::from_str::<Map<_, _>>(fields).unwrap_or_default());
        for span in context.event_scope().into_iter().flat_map(tracing_subscriber::registry::Scope::from_root) {
            span.extensions().get::<FormattedFields<JsonFields>>().inspect(|fields| add(fields));
        }
        let mut own = String::new();
        context.format_fields(Writer::new(&mut own), event)?;
        add(&own);
        line.insert("time".into(), format!("{:.3}", jiff::Timestamp::now()).into());
        line.insert("level".into(), event.metadata().level().as_str().to_lowercase().into());
        writeln!(out, "{}", Value::Object(line))
    }
}
