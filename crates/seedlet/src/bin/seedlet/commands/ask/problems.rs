use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};

use jiff::Timestamp;
use seedlet::{
    client_map::{describe, printable, provider::KubeconfigFile},
    fleet_store::roster_resource,
    sources::ContextFiles,
};
use seedlet_questions::{
    Client, Gap, Scope,
    problems::{self, Cause, Diagnosis, Example, Problem, Problems, Severity},
};
use serde::Serialize;

use super::{
    ProblemsArgs,
    changes::in_one_line,
    connect::{self, Fleet, Place},
    exit_code,
    layout::{age, fit, names, one_screen, plain},
    write_notes_and_gaps,
};
use crate::{
    cli::Format,
    commands::terminal::{self, BAD, DOUBTFUL, EscapedJson, GOOD, HEADING, count, paint},
    config::read_silences,
};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const MOST_EFFECTS: usize = 5;
const MOST_CHANGES: usize = 3;

#[derive(Default, PartialEq, Serialize)]
struct Answer {
    /// How many were asked.
    seeds: usize,
    problems: Vec<Finding>,
    silenced: usize,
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
    let silences = args.silence.as_deref().map(read_silences).transpose()?;
    let ask = async |mut fleet: Fleet| {
        fleet.options.kinds.clone_from(&args.kinds);
        fleet.options.grace = args.grace.unwrap_or(fleet.options.grace);
        fleet.options.silences.extend(silences.into_iter().flatten());
        if args.watch {
            return watch(&fleet, args).await;
        }
        let look = async |client: &Client, scope: &Scope| problems::find(client, scope, &fleet.options).await;
        let answer = Answer::new(fleet.with_progress(look).await?, &fleet, args);
        let mut out = terminal::stdout();
        out.write_all(&answer.render(args)?)?;
        out.flush()?;
        Ok(exit_code(!answer.problems.is_empty(), &answer.gaps))
    };
    connect::with(&args.choice, args.moment.at, ask).await
}

/// A terminal is redrawn, so that ages advance. Anything else gets each answer that differs from the last.
async fn watch(fleet: &Fleet, args: &ProblemsArgs) -> anyhow::Result<ExitCode> {
    let redraws = args.format == Format::Text && std::io::stdout().is_terminal();
    let mut diagnosis = Diagnosis::new(&fleet.client, &fleet.scope, &fleet.options);
    let mut last = None;
    loop {
        let answer = match diagnosis.again().await {
            Ok(answer) => Answer::new(answer, fleet, args),
            Err(error) if last.is_none() => return Err(error),
            Err(error) => Answer {
                gaps: vec![Gap {
                    seed: None,
                    reason: describe(error.as_ref()),
                }],
                ..Answer::default()
            },
        };
        if redraws {
            console::Term::stdout().clear_screen()?;
            anstream::stdout().write_all(one_screen(&String::from_utf8(answer.render(args)?)?).as_bytes())?;
        } else if last.as_ref() != Some(&answer) {
            anstream::stdout().write_all(&answer.render(args)?)?;
        }
        last = Some(answer);
        tokio::time::sleep(WATCH_INTERVAL).await;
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
            let mut flags = args.choice.source_flags();
            flags.extend(args.moment.at.iter().flat_map(|time| ["--at".into(), time.to_string()]));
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
    } else if *resource == roster_resource().qualified_name() {
        [
            kubectl,
            vec!["get".into(), format!("seeds.fleet/{seed}"), "--output=yaml".into()],
        ]
        .concat()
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
    fn new(answer: seedlet_questions::Answer<Problems>, fleet: &Fleet, args: &ProblemsArgs) -> Self {
        let with_its_command = |problem| Finding {
            command: command(&problem, fleet, args),
            problem,
        };
        Self {
            seeds: answer.seeds,
            problems: answer.value.entries.into_iter().map(with_its_command).collect(),
            silenced: answer.value.silenced,
            gaps: answer.gaps,
            notes: answer.notes,
        }
    }

    fn render(&self, args: &ProblemsArgs) -> anyhow::Result<Vec<u8>> {
        let mut out = Vec::new();
        match args.format {
            Format::Json if args.watch => {
                serde_json::to_writer(EscapedJson(&mut out), self)?;
                writeln!(out)?;
            }
            Format::Json => terminal::json(&mut out, self)?,
            Format::Text => self.write_text(&mut out, args.moment.at.unwrap_or_else(Timestamp::now))?,
        }
        Ok(out)
    }

    fn write_text(&self, out: &mut Vec<u8>, now: Timestamp) -> std::io::Result<()> {
        for finding in &self.problems {
            finding.write_text(out, now)?;
        }
        write_notes_and_gaps(out, &self.notes, &self.gaps)?;
        let seeds = count(self.seeds, "seed");
        let found = match (self.problems.len(), self.gaps.len()) {
            (0, 0) => format!("{} on {seeds}", paint(GOOD, "No problems")),
            (0, _) => "Nothing was found in what could be read".into(),
            (found, _) => format!("{} in a fleet of {seeds}", count(found, "problem")),
        };
        match self.silenced {
            0 => writeln!(out, "{found}."),
            silenced => writeln!(out, "{found}, apart from {silenced} silenced."),
        }
    }
}

impl Finding {
    fn write_text(&self, out: &mut Vec<u8>, now: Timestamp) -> std::io::Result<()> {
        let Problem {
            changes,
            reason,
            event,
            example,
            effects,
            ..
        } = &self.problem;
        writeln!(out, "{}", heading(&self.problem, now))?;
        writeln!(
            out,
            "{}",
            fit(&format!("  {}: {}", printable(&example.name), printable(reason)))
        )?;
        if let Some(event) = event.as_ref().filter(|event| !event.ends_with(reason)) {
            writeln!(out, "{}", fit(&format!("  Event: {}", printable(event))))?;
        }
        for effect in effects.iter().take(MOST_EFFECTS) {
            writeln!(out, "  → {}", heading(effect, now))?;
        }
        if effects.len() > MOST_EFFECTS {
            writeln!(
                out,
                "  → and {} more, which --format json lists",
                effects.len() - MOST_EFFECTS
            )?;
        }
        for change in changes.iter().take(MOST_CHANGES) {
            writeln!(out, "{}", fit(&format!("  {}", in_one_line(change, now))))?;
        }
        writeln!(out, "  $ {}\n", plain(&self.command))
    }
}

/// `Crashing  Deployment/cart in shop: 3 Pods on eu-1, us-1, for 4m; 0 of 2 ready on eu-1`
fn heading(problem: &Problem, now: Timestamp) -> String {
    let Problem {
        cause,
        owner,
        namespace,
        seeds,
        since,
        impact,
        example,
        ..
    } = problem;
    let style = if problem.severity == Severity::Critical {
        BAD
    } else {
        DOUBTFUL
    };
    let place = namespace
        .as_ref()
        .map(|namespace| format!(" in {}", printable(namespace)));
    let is_the_owner = *owner == format!("{}/{}", example.kind, example.name);
    let extent = match cause {
        Cause::SeedUnreachable => names(seeds),
        _ if problem.count == seeds.len() && (is_the_owner || cause.is_seen_in_others()) => {
            format!("on {}", names(seeds))
        }
        _ => format!(
            "{} on {}",
            count(problem.count, &printable(&example.kind)),
            names(seeds)
        ),
    };
    let lasting = since.map(|since| format!(", for {}", age(since, now)));
    let impact = impact.as_ref().map(|impact| format!("; {impact} on {}", example.seed));
    let [place, lasting, impact] = [place, lasting, impact].map(Option::unwrap_or_default);
    let (title, owner) = (paint(style, cause.title()), paint(HEADING, printable(owner)));
    format!("{title}  {owner}{place}: {extent}{lasting}{impact}")
}
