//! Logs on standard error, as text or as one flat JSON object a line.

use std::fmt;

use clap::builder::styling::{AnsiColor, Style};
use serde_json::{Map, Value};
use tracing::{Event, Level, Subscriber};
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
    let filter = Targets::new().with_target("seedlet", Level::from(log.level));
    let coloured = anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(|| crate::stderr::Queue)
        .with_ansi(coloured);
    let layer = layer
        .log_internal_errors(false)
        .fmt_fields(JsonFields::new())
        .event_format(Flat(log.format));
    tracing_subscriber::registry().with(filter).with(layer).init();
}

/// The stock formats nest the fields of spans, which would put `seed` in a different place from line to line.
struct Flat(LogFormat);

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
        if self.0 == LogFormat::Text {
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
