use std::{io::Write, process::ExitCode};

use seedlet::client_map::printable;
use seedlet_questions::{
    Gap,
    compare::{Compared, Comparison, Filter, compare},
};
use serde::Serialize;
use serde_json::Value;

use super::{
    CompareArgs,
    connect::{self, Fleet},
    exit_code,
    layout::{names, plain, table},
    print, write_gaps, write_json,
};
use crate::{
    cli::Format,
    commands::terminal::{BAD, GOOD, HEADING, count, paint},
};

const COMMON_START_SHOWN: usize = 100;

#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    comparison: Comparison,
    gaps: Vec<Gap>,
}

pub async fn run(args: &CompareArgs) -> anyhow::Result<ExitCode> {
    let target = args.target();
    let filter = Filter {
        ignore: args.ignore.clone(),
        only: args.only.clone(),
    };
    let ask = async |fleet: Fleet| {
        let ask = async |client: &_, scope: &_| compare(client, scope, &target, &filter).await;
        let answer = fleet.with_progress(ask).await?;
        Ok(Answer {
            comparison: answer.value,
            gaps: answer.gaps,
        })
    };
    let answer = connect::with(&args.choice, ask).await?;
    let Comparison { objects, notes, .. } = &answer.comparison;
    let mut out = Vec::new();
    if args.format == Format::Json {
        write_json(&mut out, &answer)?;
    } else {
        if target.contains('/') {
            objects
                .iter()
                .try_for_each(|object| write_in_detail(&mut out, object))?;
        } else {
            write_summary(&mut out, objects)?;
        }
        notes.iter().try_for_each(|note| writeln!(out, "{note}"))?;
        write_gaps(&mut out, &answer.gaps)?;
    }
    print(&out)?;
    Ok(exit_code(!objects.iter().all(Compared::is_uniform), &answer.gaps))
}

fn write_in_detail(out: &mut Vec<u8>, object: &Compared) -> std::io::Result<()> {
    writeln!(out, "{}: {}.", paint(HEADING, full_name(object)), verdict(object))?;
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
            let (value, usual) = excerpts(&difference.value, &difference.usual);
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

fn write_summary(out: &mut Vec<u8>, objects: &[Compared]) -> std::io::Result<()> {
    let mut rows = vec![vec!["OBJECT".to_owned(), "SEEDS".into()]];
    let (uniform, mixed): (Vec<_>, Vec<_>) = objects.iter().partition(|object| object.is_uniform());
    rows.extend(
        mixed
            .iter()
            .chain(&uniform)
            .map(|object| vec![full_name(object), verdict(object)]),
    );
    if !objects.is_empty() {
        table(out, &rows)?;
    }
    writeln!(
        out,
        "{}: {} the same, {} not.",
        count(objects.len(), "object"),
        uniform.len(),
        mixed.len()
    )
}

fn full_name(object: &Compared) -> String {
    plain(
        &object
            .namespace
            .as_ref()
            .map_or(object.name.clone(), |namespace| format!("{namespace}/{}", object.name)),
    )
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

/// Of two texts with several lines, such as config files, the first line that differs.
fn excerpts(value: &Value, usual: &Value) -> (String, String) {
    if let Some(ours) = value.as_str()
        && let Some(theirs) = usual.as_str()
        && (ours.contains('\n') || theirs.contains('\n'))
    {
        let alike = ours
            .split('\n')
            .zip(theirs.split('\n'))
            .take_while(|(a, b)| a == b)
            .count();
        let line = |text: &str| {
            format!(
                "line {}: {}",
                alike + 1,
                printable(text.split('\n').nth(alike).unwrap_or("(none)"))
            )
        };
        return (line(ours), line(theirs));
    }
    let show = |value: &Value| {
        if value.is_null() {
            "(not set)".into()
        } else {
            value.to_string()
        }
    };
    let texts = [show(value), show(usual)];
    let alike = texts[0]
        .chars()
        .zip(texts[1].chars())
        .take_while(|(a, b)| a == b)
        .count();
    let skipped = alike.saturating_sub(COMMON_START_SHOWN);
    let from_near_the_difference = |text: String| match skipped {
        0 => printable(&text),
        _ => format!("…{}", printable(&text.chars().skip(skipped).collect::<String>())),
    };
    texts.map(from_near_the_difference).into()
}
