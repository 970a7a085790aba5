use std::{io::Write, process::ExitCode};

use seedlet::client_map::printable;
use seedlet_questions::{
    Answer, Gap,
    compare::{Compared, Comparison, Filter, compare},
};
use serde::Serialize;
use serde_json::Value;

use super::{
    CompareArgs,
    args::targets,
    connect::{self, Fleet},
    exit_code,
    layout::{names, plain, table},
    write_notes_and_gaps,
};
use crate::{
    cli::Format,
    commands::terminal::{self, BAD, GOOD, HEADING, count, paint},
};

const COMMON_START_SHOWN: usize = 100;

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    comparison: &'a Comparison,
    notes: &'a [String],
    gaps: &'a [Gap],
}

pub async fn run(args: &CompareArgs) -> anyhow::Result<ExitCode> {
    let targets = targets(&args.targets);
    let filter = Filter {
        ignore: args.ignore.clone(),
        only: args.only.clone(),
        ..Filter::default()
    };
    let ask = async |client: &_, scope: &_| compare(client, scope, &targets, &filter).await;
    let answer = connect::with(&args.choice, args.moment.at, async |fleet: Fleet| {
        fleet.with_progress(ask).await
    })
    .await?;
    let Answer {
        value: comparison,
        notes,
        gaps,
        ..
    } = &answer;
    let objects = &comparison.objects;
    let mut out = terminal::stdout();
    if args.format == Format::Json {
        terminal::json(
            &mut out,
            &Document {
                comparison,
                notes,
                gaps,
            },
        )?;
    } else {
        let has_several_kinds = comparison.resource.contains(',');
        let name = |object: &Compared| full_name(object, has_several_kinds);
        if !targets.is_empty() && targets.iter().all(|target| target.contains('/')) {
            objects
                .iter()
                .try_for_each(|object| write_in_detail(&mut out, &name(object), object))?;
        } else {
            write_summary(&mut out, objects, name)?;
        }
        write_notes_and_gaps(&mut out, notes, gaps)?;
    }
    out.flush()?;
    Ok(exit_code(!objects.iter().all(Compared::is_uniform), gaps))
}

fn write_in_detail(out: &mut impl Write, name: &str, object: &Compared) -> std::io::Result<()> {
    writeln!(out, "{}: {}.", paint(HEADING, name), verdict(object))?;
    let Some((usual, others)) = object.variants.split_first() else {
        return Ok(());
    };
    for variant in others {
        let against = match Vec::from_iter(&usual.seeds)[..] {
            [only] => only.clone(),
            _ => count(usual.seeds.len(), "seed"),
        };
        writeln!(out, "\nOn {}, against {against}:", names(&variant.seeds))?;
        for difference in &variant.differences {
            let [value, usual] = show_both(&difference.value, &difference.usual);
            writeln!(out, "  {}", plain(&difference.path))?;
            writeln!(
                out,
                "    {}\n    {}",
                paint(BAD, format!("+ {value}")),
                paint(GOOD, format!("- {usual}"))
            )?;
        }
    }
    Ok(())
}

fn write_summary(
    out: &mut impl Write,
    objects: &[Compared],
    name: impl Fn(&Compared) -> String,
) -> std::io::Result<()> {
    let (uniform, mixed): (Vec<_>, Vec<_>) = objects.iter().partition(|object| object.is_uniform());
    let rows = || {
        mixed
            .iter()
            .chain(&uniform)
            .map(|object| vec![name(object), verdict(object)])
    };
    if !objects.is_empty() {
        table(out, &["OBJECT".into(), "SEEDS".into()], rows)?;
    }
    writeln!(
        out,
        "{}: {} the same, {} not.",
        count(objects.len(), "object"),
        uniform.len(),
        mixed.len()
    )
}

fn full_name(object: &Compared, with_its_kind: bool) -> String {
    let kind = with_its_kind.then(|| format!("{} ", object.resource));
    let namespace = object.namespace.as_ref().map(|namespace| format!("{namespace}/"));
    plain(&format!(
        "{}{}{}",
        kind.unwrap_or_default(),
        namespace.unwrap_or_default(),
        object.name
    ))
}

/// `38 seeds agree; eu-1, eu-2 differ; absent on us-1`.
fn verdict(object: &Compared) -> String {
    let Some((usual, others)) = object.variants.split_first() else {
        return String::new();
    };
    let mut parts = vec![match usual.seeds.len() {
        1 => format!("{} has it", names(&usual.seeds)),
        many => paint(GOOD, format!("{many} seeds agree")),
    }];
    let differing: Vec<_> = others.iter().flat_map(|variant| &variant.seeds).collect();
    if !differing.is_empty() {
        let verb = if differing.len() == 1 { "differs" } else { "differ" };
        parts.push(paint(BAD, format!("{} {verb}", names(differing))));
    }
    if !object.absent.is_empty() {
        parts.push(paint(BAD, format!("absent on {}", names(&object.absent))));
    }
    parts.join("; ")
}

/// Two values so that their difference shows. Of texts with several lines, that is the first line that differs.
pub fn show_both(value: &Value, usual: &Value) -> [String; 2] {
    if let [Some(ours), Some(theirs)] = [value, usual].map(Value::as_str)
        && (ours.contains('\n') || theirs.contains('\n'))
    {
        let alike = ours
            .split('\n')
            .zip(theirs.split('\n'))
            .take_while(|(a, b)| a == b)
            .count();
        let line = |text: &str| {
            text.split('\n')
                .nth(alike)
                .map_or("(none)".into(), |line| Value::from(line).to_string())
        };
        let [our_rest, their_rest] = [ours, theirs].map(|text| text.split('\n').skip(alike + 1));
        let more = if our_rest.eq(their_rest) {
            ""
        } else {
            " (later lines differ too; see --format json)"
        };
        let [ours, theirs] = from_near_the_difference([ours, theirs].map(line));
        return [
            format!("line {}: {ours}", alike + 1),
            format!("line {}: {theirs}{more}", alike + 1),
        ];
    }
    let show = |value: &Value| {
        if value.is_null() {
            "(not set)".into()
        } else {
            value.to_string()
        }
    };
    from_near_the_difference([value, usual].map(show))
}

fn from_near_the_difference(texts: [String; 2]) -> [String; 2] {
    let alike = texts[0]
        .chars()
        .zip(texts[1].chars())
        .take_while(|(a, b)| a == b)
        .count();
    let skipped = alike.saturating_sub(COMMON_START_SHOWN);
    // Such as a space that does not break, or one without a width.
    let make_visible = |c: char| {
        if c.is_ascii() && !c.is_control() {
            c.into()
        } else {
            c.escape_debug().to_string()
        }
    };
    texts.map(|text| {
        let rest = String::from_iter(text.chars().skip(skipped).map(make_visible));
        format!("{}{}", if skipped > 0 { "…" } else { "" }, printable(&rest))
    })
}
