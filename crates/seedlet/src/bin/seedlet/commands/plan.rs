//! The workers in observe mode behind a closed write gate, and their differences as a diff.

use std::io::Write;

use anyhow::ensure;
use seedlet::{
    gardener::Seed,
    supervisor::status::{Difference, Phase, SeedStatus},
    workers::ModeSetting,
};
use similar::ChangeTag;

use super::{
    survey::{self, is_settled},
    terminal::{self, BAD, DOUBTFUL, GOOD, HEADING, count, paint},
};
use crate::{cli::SurveyArgs, sources::Audience, wiring::Wiring};

pub async fn run(args: &SurveyArgs) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let harmless = config.without_writes();
    let wiring = Wiring::new(&harmless, Audience::Person);
    let survey = survey::take(wiring.add_workers(wiring.with_sources()), args).await?;

    let mut out = terminal::stdout();
    let mut changes = 0;
    let mut unseen = Vec::new();
    for source in survey
        .sources
        .iter()
        .filter(|source| !source.synced || !source.problems.is_empty())
    {
        unseen.push(format!(
            "source {}: {}",
            source.name,
            source.problems.first().map_or("no answer in time", String::as_str)
        ));
    }
    for (description, seed) in &survey.seeds {
        unseen.extend(blind_spot(seed).map(|why| format!("seed {}: {why}", seed.name)));
        for worker in seed
            .workers
            .iter()
            .filter(|worker| !worker.report.differences.is_empty())
        {
            let setting = match worker.name.as_str() {
                "installation_required" => config.workers.installation_required.mode,
                "shoot_state" => config.workers.shoot_state.mode,
                _ => config.workers.network_policy.mode,
            };
            let observes = description
                .payload::<Seed>()
                .is_some_and(|seed| !setting.writes_on(seed));
            let note = match setting {
                _ if config.read_only => " (only reported while read_only is set)",
                ModeSetting::Auto if observes => {
                    " (only reported in mode auto, since a gardenlet may be doing this work)"
                }
                _ if observes => " (only reported in mode observe)",
                _ => "",
            };
            writeln!(
                out,
                "{}{note}",
                paint(HEADING, format!("seed {}, {}", seed.name, worker.name))
            )?;
            worker
                .report
                .differences
                .iter()
                .try_for_each(|difference| write_difference(&mut out, difference))?;
            writeln!(out)?;
            changes += worker.report.differences.len();
        }
    }
    writeln!(
        out,
        "{} on {}. Nothing was written.",
        count(changes, "difference"),
        count(survey.seeds.len(), "seed")
    )?;
    if let Some(note) = config.blind_spot() {
        writeln!(out, "Note: {note}")?;
    }
    for gap in &unseen {
        writeln!(out, "{} {gap}", paint(BAD, "Could not see"))?;
    }
    out.flush()?;
    ensure!(unseen.is_empty(), "the plan is incomplete");
    Ok(())
}

fn blind_spot(seed: &SeedStatus) -> Option<&str> {
    match seed.phase {
        Phase::Running if is_settled(seed) => None,
        _ if seed.reason.is_empty() => Some("no answer in time"),
        _ => Some(&seed.reason),
    }
}

pub fn write_difference(out: &mut impl Write, difference: &Difference) -> std::io::Result<()> {
    let Difference {
        object,
        current,
        wanted,
        ..
    } = difference;
    let action = match (current.is_empty(), wanted.is_empty()) {
        (true, _) => paint(GOOD, "create"),
        (_, true) => paint(BAD, "delete"),
        _ => paint(DOUBTFUL, "update"),
    };
    writeln!(out, "  {action} {object}")?;
    for operation in similar::capture_diff_slices(similar::Algorithm::Myers, current, wanted) {
        for change in operation.iter_changes(current, wanted) {
            match change.tag() {
                ChangeTag::Equal => writeln!(out, "      {}", change.value()),
                ChangeTag::Delete => writeln!(out, "    {}", paint(BAD, format!("- {}", change.value()))),
                ChangeTag::Insert => writeln!(out, "    {}", paint(GOOD, format!("+ {}", change.value()))),
            }?;
        }
    }
    Ok(())
}
