//! Asks a running daemon, and prints its answer.

use std::{io::Write, net::Ipv4Addr, time::Duration};

use anyhow::{Context, ensure};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, StatusCode, body::Bytes, header};
use hyper_util::rt::TokioIo;
use seedlet::{
    admin::{summary::Summary, words},
    supervisor::status::SeedStatus,
};

use super::{
    plan::write_difference,
    terminal::{self, BAD, HEADING, paint},
};
use crate::cli::StatusArgs;

const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 1 << 30;

pub async fn run(args: &StatusArgs) -> anyhow::Result<()> {
    let address = admin_address(args)?;
    let answer = tokio::time::timeout(TIMEOUT, fetch(&address))
        .await
        .unwrap_or_else(|late| Err(late.into()));
    let mut status =
        answer.with_context(|| format!("no seedlet answers at {address} (choose another with --admin or --config)"))?;

    let seed = args.seed.as_ref().map(|name| {
        status
            .seeds
            .iter()
            .find(|seed| seed.name == *name)
            .with_context(|| format!("there is no seed {name:?}"))
    });
    let mut out = terminal::stdout();
    match (seed.transpose()?, args.json) {
        (Some(seed), true) => terminal::json(&mut out, seed)?,
        (None, true) => terminal::json(&mut out, &status)?,
        (Some(seed), false) => write_seed(&mut out, seed)?,
        (None, false) => {
            status.put_trouble_first();
            write_fleet(&mut out, &status)?;
        }
    }
    Ok(())
}

/// With `--admin` the config is not read, so a daemon can be asked while its config is broken.
fn admin_address(args: &StatusArgs) -> anyhow::Result<String> {
    if let Some(text) = &args.admin {
        return Ok(text.trim_start_matches("http://").trim_end_matches('/').into());
    }
    let config = args
        .config
        .load()
        .context("cannot tell the admin port (name it with --admin)")?;
    let mut listen = config.admin.listen;
    if listen.ip().is_unspecified() {
        listen.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok(listen.to_string())
}

async fn fetch(address: &str) -> anyhow::Result<Summary> {
    let stream = TokioIo::new(tokio::net::TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let response = sender
        .send_request(
            Request::get("/status")
                .header(header::HOST, address)
                .body(Empty::<Bytes>::new())?,
        )
        .await?;
    ensure!(
        response.status() != StatusCode::FORBIDDEN,
        "it shows its status only at localhost; use a port-forward, or set admin.remote_status"
    );
    ensure!(response.status().is_success(), "the answer is {}", response.status());
    let body = Limited::new(response.into_body(), LARGEST_ANSWER)
        .collect()
        .await
        .map_err(anyhow::Error::from_boxed)?;
    serde_json::from_slice(&body.to_bytes()).context("the answer is not a seedlet's status")
}

fn write_fleet(out: &mut impl Write, status: &Summary) -> std::io::Result<()> {
    writeln!(out, "{}", status.headline())?;
    for problem in status.problems() {
        writeln!(out, "{} {problem}", paint(BAD, "Problem:"))?;
    }
    for note in status.notes() {
        writeln!(out, "Note: {note}")?;
    }
    let heading = [
        "SEED",
        "PHASE",
        "VERSION",
        "CONTACT",
        "EXPIRY",
        "DIFFERENCES",
        "WORKERS",
        "REASON",
    ];
    let row = |seed: &SeedStatus| {
        vec![
            seed.name.clone(),
            terminal::phase(seed.phase),
            seed.version.clone().unwrap_or("-".into()),
            words::relative(seed.last_contact),
            words::relative(seed.credential_expiry),
            words::differences(seed).to_string(),
            words::modes(seed),
            seed.reason.clone(),
        ]
    };
    writeln!(out)?;
    let mut rows = vec![heading.map(|text| paint(HEADING, text)).to_vec()];
    rows.extend(status.seeds.iter().map(row));
    terminal::table(out, || rows.iter().cloned(), None)
}

fn write_seed(out: &mut impl Write, seed: &SeedStatus) -> std::io::Result<()> {
    let mut rows = vec![
        vec!["Seed".into(), seed.name.clone()],
        vec!["Phase".into(), terminal::phase(seed.phase)],
    ];
    rows.extend(
        words::facts(seed)
            .into_iter()
            .map(|(name, value)| vec![name.into(), value]),
    );
    terminal::table(out, || rows.iter().cloned(), None)?;
    for worker in &seed.workers {
        writeln!(out, "\n{}: {}", paint(HEADING, &worker.name), words::activity(worker))?;
        for problem in worker.problems() {
            writeln!(out, "  {} {problem}", paint(BAD, "problem"))?;
        }
        for line in worker.program.iter().flat_map(|program| &program.last_lines) {
            writeln!(out, "  | {line}")?;
        }
        worker
            .report
            .differences
            .iter()
            .try_for_each(|difference| write_difference(out, difference))?;
    }
    Ok(())
}
