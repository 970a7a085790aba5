//! No reader, and no large fleet, takes the process down.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use seedlet_testbed::Process;

use super::*;

#[tokio::test]
async fn a_reader_that_accepts_nothing_loses_its_socket() -> Result<()> {
    let (mut fleet, _api) = Fleet::start("sockets", "stall_timeout = '1s'").await?;
    let path = fleet.path("pods?fieldSelector=metadata.name=one");
    let before = fleet.seedlet.process()?.usage()?.files;
    let mut stalled = Vec::new();
    for _ in 0..10 {
        let reader = fleet.seedlet.fleet_api("fleet").await?;
        stalled.push((reader.watch(&path).await?, reader));
    }
    assert!(fleet.seedlet.process()?.usage()?.files >= before + 8);
    for round in 0..12 {
        let filler = format!("{round:02}").repeat(100_000);
        fleet
            .a
            .api
            .patch(
                &fleet.path("pods/one"),
                json!({"metadata": {"annotations": {"filler": filler}}}),
            )
            .await?;
    }
    let process = fleet.seedlet.process()?;
    until(|| process.usage().is_ok_and(|usage| usage.files <= before)).await
}

#[tokio::test]
async fn history_gives_way_to_the_budget_and_recent_versions_still_resume() -> Result<()> {
    let mut fleet = Fleet::prepare("history", &format!("{ON_DEMAND}\nmemory_budget_mib = 8")).await?;
    crds::install(&fleet.a.api, vec![crds::crd("history.example.com/v1", "Blob", true)]).await?;
    let api = fleet.serve().await?;
    let blobs = "/apis/history.example.com/v1/blobs";
    let mut versions = Vec::new();
    for round in 0..25 {
        let noise = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(700_000));
        let rest = json!({"round": round, "noise": noise});
        fleet
            .a
            .api
            .apply(object("history.example.com/v1", "Blob", "history/x", rest))
            .await?;
        let list = eventually(async || {
            let list = api.get(blobs).await?;
            ensure!(list["items"][0]["round"] == round, "not there yet");
            Ok(list)
        });
        versions.push(version(&list.await?).to_owned());
    }
    let first_event = async |version: &str| {
        api.watch(&format!("{blobs}?resourceVersion={version}"))
            .await?
            .event()
            .await
    };
    assert_eq!(first_event(&versions[0]).await?["object"]["code"], 410);
    assert_eq!(first_event(&versions[20]).await?["object"]["round"], 21);
    Ok(())
}

#[tokio::test]
async fn log_lines_that_nothing_reads_are_dropped_and_counted() -> Result<()> {
    let fleet = Fleet::prepare("unread", ON_DEMAND).await?;
    let (pipe, unread) = std::io::pipe()?;
    let mut command = fleet.seedlet.command(&["run"]);
    let _daemon = Process::spawn_as_is(
        command.stdout(Stdio::null()).stderr(unread),
        fleet.seedlet.folder.join("log"),
    )?;
    drop(command);
    let api = fleet.seedlet.fleet_api("fleet").await?;
    while fleet.seedlet.metric("seedlet_log_lines_dropped_total").await? < 1.0 {
        futures::future::try_join_all((0..90).map(|_| api.get("/version"))).await?;
    }
    let find = || {
        BufReader::new(pipe)
            .lines()
            .map_while(Result::ok)
            .any(|line| line.contains("dropped log lines"))
    };
    assert!(tokio::time::timeout(std::time::Duration::from_secs(90), tokio::task::spawn_blocking(find)).await??);
    Ok(())
}

#[tokio::test]
async fn seeds_beyond_the_limit_on_open_files_are_named_and_the_rest_are_served() -> Result<()> {
    let fleet = Fleet::prepare(
        "files",
        "resources = [{ name = 'pods', namespaces = [NS] }]\nstrict = false",
    )
    .await?;
    let names = Vec::from_iter((0..90).map(|number| format!("s{number:02}")));
    let direct = fleet.a.cluster.kubeconfig("admin")?;
    fleet.list_seeds(&Vec::from_iter(names.iter().map(|name| (name.as_str(), &direct))))?;
    let own = fleet.seedlet.command(&[]);
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", r#"ulimit -n 80 && exec "$0" run"#])
        .arg(own.get_program());
    limited
        .current_dir(fleet.seedlet.folder.join(""))
        .envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let _daemon = Process::spawn(&mut limited, fleet.seedlet.folder.join("log"))?;

    let api = fleet.seedlet.fleet_api("fleet").await?;
    eventually(async || {
        let answer = api.ask(&fleet.path("pods")).await?;
        ensure!(items(&answer.body()["items"]).count() == 40, "{answer:?}");
        ensure!(
            warnings(&answer).contains("left out, since all 20 sockets are in use"),
            "{answer:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn it_skips_the_contexts_that_lead_to_itself() -> Result<()> {
    let mut fleet = Fleet::prepare("itself", "").await?;
    let own = fleet
        .seedlet
        .folder
        .write("own/seeds", contexts(&[("a", &fleet.a.kubeconfig)]))?;
    fleet
        .run_command(&["--kubeconfig", "own"], "1 of 1 seed connected")
        .await?;
    let merged = std::fs::read_to_string(fleet.seedlet.folder.join("fleet.yaml"))?;
    std::fs::write(own.with_file_name("merged"), merged.replace("127.0.0.1", "localhost"))?;
    fleet
        .seedlet
        .await_log("Note: skipped the contexts that lead to this fleet itself: fleet, qualified")
        .await?;
    assert_eq!(fleet.kubectl("get pods -o name").await?, "pod/one\npod/twin\n");
    Ok(())
}

#[tokio::test]
async fn fleets_that_start_together_each_get_a_port() -> Result<()> {
    let fleet = Fleet::prepare("together", "").await?;
    let start = |number: u8| {
        let mut command = fleet.seedlet.command(&["fleet", "--kubeconfig", "seeds.yaml"]);
        Process::spawn(&mut command, fleet.seedlet.folder.join(format!("log-{number}")))
    };
    let all: Vec<_> = (0..6).map(start).collect::<Result<_>>()?;
    until(|| {
        all.iter()
            .all(|process| process.log().contains("2 of 2 seeds connected"))
    })
    .await?;
    let export = |process: &Process| {
        process
            .log()
            .lines()
            .find(|line| line.starts_with("export"))
            .map(String::from)
    };
    assert_eq!(
        std::collections::BTreeSet::from_iter(all.iter().filter_map(export)).len(),
        6
    );
    Ok(())
}
