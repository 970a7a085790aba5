//! One scrape's answer. Each family is encoded as it comes, so a large fleet's series are never all held at once.

use std::fmt::Write;

use num_traits::ToPrimitive;
use prometheus::{
    TextEncoder,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

pub const TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Default)]
pub struct Exposition(String);

type Labels = Vec<(&'static str, String)>;

impl Exposition {
    /// A name that ends in `_total` is a counter.
    pub fn family<V: ToPrimitive>(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, V)>) {
        let (kind, kind_name) = if name.ends_with("_total") {
            (MetricType::COUNTER, "counter")
        } else {
            (MetricType::GAUGE, "gauge")
        };
        let series = series.into_iter().map(|(labels, value)| metric(kind, labels, &value));
        let series = Vec::from_iter(series);
        if series.is_empty() {
            // The encoder refuses such a family, but its name tells a reader what there is to alert on.
            let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind_name}");
            return;
        }
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(series);
        self.append(&[family]);
    }

    pub fn single(&mut self, name: &str, help: &str, value: Option<impl ToPrimitive>) {
        self.family(name, help, value.map(|value| (Labels::new(), value)));
    }

    pub fn append(&mut self, families: &[MetricFamily]) {
        if let Err(error) = TextEncoder::new().encode_utf8(families, &mut self.0) {
            tracing::warn!(%error, "cannot write a metric");
        }
    }

    pub fn into_text(self) -> String {
        self.0
    }
}

fn metric(kind: MetricType, labels: Labels, value: &impl ToPrimitive) -> Metric {
    let value = value.to_f64().unwrap_or(f64::NAN);
    let mut metric = Metric::from_label(labels.into_iter().map(label).collect());
    if kind == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(value);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
    }
    metric
}

fn label((name, value): (&str, String)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value);
    pair
}
