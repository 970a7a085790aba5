use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};

use seedlet::client_map::describe;
use seedlet_questions::{
    Client, Gap,
    problems::{self, Cause, Example, Problem},
};
use serde::Serialize;

use super::{
    ProblemsArgs,
    connect::{self, Fleet},
    exit_code,
    layout::{age, fit, names, one_screen},
    print, write_gaps, write_json,
};
use crate::{
    cli::Format,
    commands::terminal::{BAD, GOOD, HEADING, count, paint},
};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(PartialEq, Serialize)]
struct Answer {
    /// How many were asked.
    seeds: usize,
    problems: Vec<Finding>,
    gaps: Vec<Gap>,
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
        print(&answer.render(args)?)?;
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
            gaps: vec![Gap {
                seed: None,
                reason: describe(error.as_ref()),
            }],
        });
    }
}

/// It goes through the same fleet, since a seed's name need not be that of a context.
fn command(problem: &Problem, fleet: &Fleet, args: &ProblemsArgs) -> String {
    let Example {
        seed,
        resource,
        namespace,
        name,
        ..
    } = &problem.example;
    let mut words = match &fleet.kubeconfig {
        Some(path) => vec!["kubectl".into(), "--kubeconfig".into(), path.display().to_string()],
        None => [
            vec!["seedlet".into(), "fleet".into()],
            args.choice.source_flags(),
            vec!["--".into(), "kubectl".into()],
        ]
        .concat(),
    };
    if problem.cause == Cause::SeedUnreachable {
        words.extend(["get".into(), "seeds.fleet".into()]);
    } else {
        words.extend(["--context".into(), format!("seeds/{seed}")]);
        words.extend(namespace.iter().flat_map(|namespace| ["-n".into(), namespace.clone()]));
        words.extend(["describe".into(), format!("{resource}/{name}")]);
    }
    // No word has a control character, which alone cannot be quoted.
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

impl Answer {
    fn render(&self, args: &ProblemsArgs) -> anyhow::Result<Vec<u8>> {
        let mut out = Vec::new();
        match args.format {
            Format::Json if args.watch => writeln!(out, "{}", serde_json::to_string(self)?)?,
            Format::Json => write_json(&mut out, self)?,
            Format::Text => self.write_text(&mut out)?,
        }
        Ok(out)
    }

    fn write_text(&self, out: &mut Vec<u8>) -> std::io::Result<()> {
        for finding in &self.problems {
            finding.write_text(out)?;
        }
        write_gaps(out, &self.gaps)?;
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
            .map(|namespace| format!(" in {namespace}"))
            .unwrap_or_default();
        let lasting = since.map(|since| format!(", for {}", age(since))).unwrap_or_default();
        let extent = match cause {
            Cause::SeedUnreachable => names(seeds),
            _ => format!("{} on {}", count(self.problem.count, &example.kind), names(seeds)),
        };
        let heading = format!(
            "{}  {}{place}: {extent}{lasting}",
            paint(BAD, cause.title()),
            paint(HEADING, owner)
        );
        writeln!(out, "{heading}")?;
        writeln!(out, "{}", fit(&format!("  {}: {reason}", example.name)))?;
        if let Some(event) = event {
            writeln!(out, "{}", fit(&format!("  Event: {event}")))?;
        }
        writeln!(out, "  $ {}\n", self.command)
    }
}
