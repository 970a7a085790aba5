//! The manual's systemd recipe, and what the manual promises of the unit.

use anyhow::{Context, ensure};
use seedlet_testbed::{Api, Port, eventually_within};
use serde_json::Value;

use super::{Host, PATIENCE, output};

const CONFIG: &str = "/etc/seedlet/seedlet.toml";
/// The test bed gives this user only what RBAC grants.
const USER: &str = "limited-host";
/// It ends at once unless the unit lets it set its limits and its priority.
const PROGRAM: &str = r#"
[[programs]]
name = "sleeper"
command = ["sh", "-ec", "ulimit -n 512; renice -n 3 $$; exec sleep infinity"]
"#;

pub async fn check(host: &Host) -> anyhow::Result<()> {
    println!("\nThe unit, installed from the archive as the manual says.");
    install(host).await?;
    let fleet = Port::reserve()?;
    add_work(host, fleet.address.port()).await?;
    reload(host).await?;
    kill(host).await?;
    watchdog(host).await?;
    bad_config(host).await?;
    uninstall(host).await
}

/// The first shell script under a heading of the manual.
fn recipe(heading: &str) -> anyhow::Result<String> {
    let manual = std::fs::read_to_string(crate::cargo::root().join("docs/deployment.md"))?;
    let mut sections = manual.split("\n## ");
    let section = sections.find(|section| section.lines().next() == Some(heading));
    let section = section.with_context(|| format!("the manual has no section {heading:?}"))?;
    let (_, rest) = section
        .split_once("```sh\n")
        .with_context(|| format!("{heading:?} has no recipe"))?;
    let (script, _) = rest.split_once("```").context("the recipe does not end")?;
    Ok(script.into())
}

async fn install(host: &Host) -> anyhow::Result<()> {
    let machine = &host.machine;
    machine
        .run("test ! -e /bin/kill")
        .await
        .context("this Debian is not minimal")?;
    let rbac = ["rbac", "--config=deploy/observer.toml", "--for=garden", "--user", USER];
    let rbac = output(host.tool(&host.binary, &rbac), &[]).await?;
    output(host.kubectl(&["apply", "--filename=-"])?, rbac.as_bytes()).await?;
    let archive = crate::dist::pack(&host.binary, &host.folder.join("dist"), flate2::Compression::fast())?;
    machine
        .copy(&archive, &archive.file_name().context("no archive")?.to_string_lossy())
        .await?;
    machine
        .write("garden.yaml", host.garden.cluster.kubeconfig(USER)?.to_string())
        .await?;

    machine.run(&recipe("systemd")?).await?;
    machine
        .run("systemctl is-active seedlet; systemctl is-enabled seedlet")
        .await?;
    // The Seed is no ManagedSeed, so it is Unreachable once every route to credentials has been tried.
    await_status(host, |status| {
        status["ready"] == true && status["seeds"][0]["phase"] == "Unreachable"
    })
    .await?;
    let requests = host.garden.cluster.requests(USER)?;
    let unwanted = requests
        .iter()
        .find(|request| request.is_write() || request.uri.contains("/secrets"));
    ensure!(unwanted.is_none(), "the observer sent {unwanted:?}");
    host.conclude("it starts and lists the garden's Seed, with no write and no request for a Secret");
    Ok(())
}

/// Gives the preset a kubeconfig for the seed, the fleet API and a program.
async fn add_work(host: &Host, fleet_port: u16) -> anyhow::Result<()> {
    let machine = &host.machine;
    machine
        .write("a.yaml", host.garden.cluster.kubeconfig("seed-user")?.to_string())
        .await?;
    machine.run("install -o seedlet -m 600 a.yaml /etc/seedlet/").await?;
    let preset = machine.run(&format!("cat {CONFIG}")).await?;
    let preset = preset.replace("kubeconfigs = {}", r#"kubeconfigs = { a = "a.yaml" }"#);
    let fleet = format!("[fleet]\nlisten = \"127.0.0.1:{fleet_port}\"\nresources = [\"namespaces\"]");
    machine.write(CONFIG, format!("{preset}\n{fleet}\n{PROGRAM}")).await?;
    machine.run("systemctl restart seedlet").await?;
    machine.expose(fleet_port).await?;

    await_program(host).await?;
    ensure!(
        !fleet_api(host).await?.list("/api/v1/namespaces").await?.is_empty(),
        "the fleet API is empty"
    );
    let process = property(host, "MainPID").await?;
    let priorities = machine
        .run(&format!(
            "sed 's/.*) //' /proc/{process}/task/*/stat | cut -d ' ' -f 17"
        ))
        .await?;
    ensure!(
        priorities.lines().any(|niceness| niceness != "0"),
        "no thread has lowered its priority"
    );
    host.conclude("the seed is Running, and the fleet API, a program and setpriority work in the sandbox");
    Ok(())
}

async fn reload(host: &Host) -> anyhow::Result<()> {
    let machine = &host.machine;
    let before = property(host, "MainPID").await?;
    let fleet = fleet_api(host).await?;
    ensure!(
        fleet.list("/api/v1/services").await.is_err(),
        "Services are served already"
    );
    machine
        .run(&format!(
            r#"sed -i 's/"namespaces"/&, "services"/' {CONFIG}; systemctl reload seedlet"#
        ))
        .await?;
    eventually_within(PATIENCE, async || {
        fleet.list("/api/v1/services").await?.pop().context("no Service")
    })
    .await?;

    machine
        .run(&format!("cp {CONFIG} good.toml; echo 'no_such_key = 1' >>{CONFIG}"))
        .await?;
    ensure!(
        machine.run("systemctl reload seedlet").await.is_err(),
        "a bad config was reloaded"
    );
    machine.run(&format!("cp good.toml {CONFIG}")).await?;
    ensure!(property(host, "MainPID").await? == before, "a reload restarted it");
    host.conclude("the same process takes a new resource on reload, and refuses a bad config");
    Ok(())
}

async fn kill(host: &Host) -> anyhow::Result<()> {
    let program = await_program(host).await?;
    restart_by(host, "KILL").await?;
    host.machine
        .run(&format!("test ! -e /proc/{program}"))
        .await
        .context("the old program still runs")?;
    host.conclude("it comes back after kill -9, and its old program is gone");
    Ok(())
}

async fn watchdog(host: &Host) -> anyhow::Result<()> {
    let process = property(host, "MainPID").await?;
    let last_ping = property(host, "WatchdogTimestampMonotonic").await?;
    eventually_within(PATIENCE, async || {
        ensure!(
            property(host, "WatchdogTimestampMonotonic").await? != last_ping,
            "the watchdog hears nothing"
        );
        Ok(())
    })
    .await?;
    ensure!(
        property(host, "MainPID").await? == process,
        "it was restarted while it was well"
    );

    restart_by(host, "STOP").await?;
    let journal = host.machine.run("journalctl --unit seedlet").await?;
    ensure!(
        journal.matches("Watchdog timeout").count() == 1,
        "the watchdog should have fired once"
    );
    host.conclude("it feeds the watchdog, which restarts it when it hangs");
    Ok(())
}

async fn bad_config(host: &Host) -> anyhow::Result<()> {
    let machine = &host.machine;
    machine.run("systemctl stop seedlet").await?;
    ensure!(property(host, "Result").await? == "success", "it did not stop cleanly");
    machine.run(&format!("echo 'no_such_key = 1' >>{CONFIG}")).await?;
    ensure!(
        machine.run("systemctl start seedlet").await.is_err(),
        "it started with a bad config"
    );
    ensure!(property(host, "ExecMainStatus").await? == "2", "it did not exit with 2");
    ensure!(property(host, "SubState").await? == "failed", "it is being restarted");
    machine
        .run(&format!("cp good.toml {CONFIG}; systemctl start seedlet"))
        .await?;
    await_program(host).await?;
    host.conclude("it stops cleanly, and a bad config ends it with 2 and no restart");
    Ok(())
}

async fn uninstall(host: &Host) -> anyhow::Result<()> {
    let machine = &host.machine;
    let user = machine.run("id -u seedlet").await?;
    machine.run(&recipe("Uninstall")?).await?;
    let left = machine
        .run(&format!(
            "find /etc /tmp /usr/local /var -name '*seedlet*' -o -uid {user}"
        ))
        .await?;
    ensure!(left.is_empty(), "left behind:\n{left}");
    ensure!(
        machine.run("grep seedlet /etc/passwd /etc/group").await.is_err(),
        "the user or its group is left"
    );
    ensure!(
        property(host, "LoadState").await? == "not-found",
        "systemd still knows the unit"
    );
    host.conclude("uninstalling leaves no file, user or unit");
    Ok(())
}

/// Sends the daemon a signal, and waits until its successor works.
async fn restart_by(host: &Host, signal: &str) -> anyhow::Result<()> {
    let old = property(host, "MainPID").await?;
    ensure!(old != "0", "it does not run");
    host.machine.run(&format!("kill -{signal} {old}")).await?;
    eventually_within(PATIENCE, async || {
        ensure!(
            property(host, "MainPID").await? != old,
            "the old process is still there"
        );
        host.machine.run("systemctl is-active seedlet").await
    })
    .await?;
    await_program(host).await?;
    Ok(())
}

/// Waits until the seed is Running and its program has got to its `sleep`. Returns the program's process id.
async fn await_program(host: &Host) -> anyhow::Result<u64> {
    eventually_within(PATIENCE, async || {
        let status = await_status(host, |status| status["seeds"][0]["phase"] == "Running").await?;
        let mut workers = status["seeds"][0]["workers"].as_array().into_iter().flatten();
        let id = workers
            .find_map(|worker| worker["program"]["pid"].as_u64())
            .context("no program runs")?;
        host.machine.run(&format!("grep -x sleep /proc/{id}/comm")).await?;
        Ok(id)
    })
    .await
}

async fn await_status(host: &Host, is_wanted: impl Fn(&Value) -> bool) -> anyhow::Result<Value> {
    eventually_within(PATIENCE / 2, async || {
        let status = serde_json::from_str(&host.machine.run("/usr/local/bin/seedlet status --json").await?)?;
        ensure!(is_wanted(&status), "the status is {status}");
        Ok(status)
    })
    .await
}

async fn fleet_api(host: &Host) -> anyhow::Result<Api> {
    let kubeconfig = host.machine.run("cat /var/lib/seedlet/fleet.yaml").await?;
    Api::connect(kubeconfig.as_bytes(), None).await
}

async fn property(host: &Host, name: &str) -> anyhow::Result<String> {
    host.machine
        .run(&format!("systemctl show seedlet --value --property {name}"))
        .await
}
