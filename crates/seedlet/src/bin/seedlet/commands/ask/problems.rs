use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};

use seedlet::{
    client_map::{describe, printable, provider::KubeconfigFile},
    sources::ContextFiles,
};
use seedlet_questions::{
    Client, Gap,
    problems::{self, Cause, Example, Problem},
};
use serde::Serialize;

use super::{
    ProblemsArgs,
    connect::{self, Fleet, Place},
    exit_code,
    layout::{age, fit, names, one_screen, plain},
    write_notes_and_gaps,
};
use crate::{
    cli::Format,
    commands::terminal::{self, BAD, EscapedJson, GOOD, HEADING, count, paint},
};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(PartialEq, Serialize)]
struct Answer {
    /// How many were asked.
    seeds: usize,
    problems: Vec<Finding>,
    gaps: Vec<Gap>,
    notes: Vec<String>,
}

#[derive(PartialEq, Serialize)]
struct Finding {
    #[serde(flatten)]
    problem: Problem,
    command: String,
}

pub async fn run(args: &ProblemsArgs) -> anyhow::Result<ExitCode> {
    let ask = async |fleet: Fleet| {
        let answer = fleet
            .with_progress(async |client, _| look(client, &fleet, args).await)
            .await?;
        if args.watch {
            return watch(fleet, args, answer).await;
        }
        let mut out = terminal::stdout();
        out.write_all(&answer.render(args)?)?;
        out.flush()?;
        Ok(exit_code(!answer.problems.is_empty(), &answer.gaps))
    };
    connect::with(&args.choice, ask).await
}

async fn look(client: &Client, fleet: &Fleet, args: &ProblemsArgs) -> anyhow::Result<Answer> {
    let answer = problems::find(client, &fleet.scope, &args.kinds).await?;
    let with_its_command = |problem| Finding {
        command: command(&problem, fleet, args),
        problem,
    };
    Ok(Answer {
        seeds: answer.seeds,
        problems: answer.value.into_iter().map(with_its_command).collect(),
        gaps: answer.gaps,
        notes: answer.notes,
    })
}

/// A terminal is redrawn, so that ages advance. Anything else gets each answer that differs from the last.
async fn watch(fleet: Fleet, args: &ProblemsArgs, mut answer: Answer) -> anyhow::Result<ExitCode> {
    let redraws = args.format == Format::Text && std::io::stdout().is_terminal();
    let mut last = None;
    loop {
        if redraws {
            console::Term::stdout().clear_screen()?;
            anstream::stdout().write_all(one_screen(&String::from_utf8(answer.render(args)?)?).as_bytes())?;
        } else if last.as_ref() != Some(&answer) {
            anstream::stdout().write_all(&answer.render(args)?)?;
        }
        last = Some(answer);
        tokio::time::sleep(WATCH_INTERVAL).await;
        let again = look(&fleet.client, &fleet, args);
        answer = again.await.unwrap_or_else(|error| Answer {
            seeds: 0,
            problems: Vec::new(),
            notes: Vec::new(),
            gaps: vec![Gap {
                seed: None,
                reason: describe(error.as_ref()),
            }],
        });
    }
}

/// With the person's own context, or else through the same fleet.
fn command(problem: &Problem, fleet: &Fleet, args: &ProblemsArgs) -> String {
    let Example {
        seed,
        resource,
        namespace,
        name,
        ..
    } = &problem.example;
    let kubectl = match &fleet.place {
        Place::Running(path) => vec!["kubectl".into(), "--kubeconfig".into(), path.display().to_string()],
        Place::Here(_) => {
            let flags = args.choice.source_flags();
            [
                vec!["seedlet".into(), "fleet".into()],
                flags,
                vec!["--".into(), "kubectl".into()],
            ]
            .concat()
        }
    };
    let words = if problem.cause == Cause::SeedUnreachable {
        [kubectl, vec!["get".into(), "seeds.fleet".into()]].concat()
    } else {
        let in_its_view = [kubectl, vec!["--context".into(), format!("seeds/{seed}")]].concat();
        let mut words = with_its_own_context(&fleet.place, seed).unwrap_or(in_its_view);
        words.extend(namespace.iter().flat_map(|namespace| ["-n".into(), namespace.clone()]));
        words.extend(["describe".into(), format!("{resource}/{name}")]);
        words
    };
    // Only a NUL cannot be quoted, and no name has one.
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

fn with_its_own_context(place: &Place, seed: &str) -> Option<Vec<String>> {
    let Place::Here(status) = place else { return None };
    let seed = status.seed(seed)?.description();
    let ContextFiles(files) = seed.payload()?;
    let mut words = vec!["kubectl".into()];
    if KubeconfigFile::from_env().is_none_or(|usual| usual.paths() != files) {
        let [file] = &files[..] else { return None };
        // A pipe is used up.
        file.is_file()
            .then(|| words.extend(["--kubeconfig".into(), file.display().to_string()]))?;
    }
    words.extend(["--context".into(), seed.given_name().into()]);
    Some(words)
}

impl Answer {
    fn render(&self, args: &ProblemsArgs) -> anyhow::Result<Vec<u8>> {
        let mut out = Vec::new();
        match args.format {
            Format::Json if args.watch => {
                serde_json::to_writer(EscapedJson(&mut out), self)?;
                writeln!(out)?;
            }
            Format::Json => terminal::json(&mut out, self)?,
            Format::Text => self.write_text(&mut out)?,
        }
        Ok(out)
    }

    fn write_text(&self, out: &mut Vec<u8>) -> std::io::Result<()> {
        for finding in &self.problems {
            finding.write_text(out)?;
        }
        write_notes_and_gaps(out, &self.notes, &self.gaps)?;
        let seeds = count(self.seeds, "seed");
        match (self.problems.len(), self.gaps.len()) {
            (0, 0) => writeln!(out, "{} on {seeds}.", paint(GOOD, "No problems")),
            (0, _) => writeln!(out, "Nothing was found in what could be read."),
            (found, _) => writeln!(out, "{} in a fleet of {seeds}.", count(found, "problem")),
        }
    }
}

impl Finding {
    fn write_text(&self, out: &mut Vec<u8>) -> std::io::Result<()> {
        let Problem {
            cause,
            owner,
            namespace,
            seeds,
            since,
            reason,
            event,
            example,
            ..
        } = &self.problem;
        let place = namespace
            .as_ref()
            .map(|namespace| format!(" in {}", printable(namespace)))
            .unwrap_or_default();
        let lasting = since.map(|since| format!(", for {}", age(since))).unwrap_or_default();
        let extent = match cause {
            Cause::SeedUnreachable => names(seeds),
            _ => format!(
                "{} on {}",
                count(self.problem.count, &printable(&example.kind)),
                names(seeds)
            ),
        };
        let heading = format!(
            "{}  {}{place}: {extent}{lasting}",
            paint(BAD, cause.title()),
            paint(HEADING, printable(owner))
        );
        writeln!(out, "{heading}")?;
        writeln!(
            out,
            "{}",
            fit(&format!("  {}: {}", printable(&example.name), printable(reason)))
        )?;
        if let Some(event) = event {
            writeln!(out, "{}", fit(&format!("  Event: {}", printable(event))))?;
        }
        writeln!(out, "  $ {}\n", plain(&self.command))
    }
}
