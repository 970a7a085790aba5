//! A minimal Debian in qemu, and a root shell in it.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail, ensure};
use seedlet_testbed::{Port, Process, Scratch, eventually_within};

use super::{PATIENCE, output};

const MAKE_DISK: &str = include_str!("debian.sh");
const KERNEL_ARGUMENTS: &str = "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off";

/// It stops when this is dropped, and its disk keeps no change.
pub struct Machine {
    /// The one connection, which all commands and tunnels share.
    _connection: Process,
    _qemu: Process,
    ssh: Ssh,
}

struct Ssh {
    port: Port,
    key: PathBuf,
    folder: Scratch,
}

impl Machine {
    pub async fn boot() -> anyhow::Result<Self> {
        let files = disk_folder()?;
        let ssh = Ssh {
            port: Port::reserve()?,
            key: files.join("key"),
            folder: Scratch::new()?,
        };
        println!("Booting Debian in qemu.");
        let mut qemu = Process::spawn(&mut qemu(&files, &ssh.port), ssh.folder.join("console.log"))?;
        let booted = eventually_within(PATIENCE, async || {
            if qemu.exit_status().is_some() {
                return Ok(false);
            }
            output(ssh.command(&[], "true").into(), &[]).await.map(|_| true)
        });
        let booted = booted.await;
        if !matches!(booted, Ok(true)) {
            bail!("the machine did not boot ({booted:?}):\n{}", qemu.log());
        }
        let connection = Process::spawn(&mut ssh.command(&["-M", "-N"], ""), ssh.folder.join("ssh.log"))?;
        eventually_within(PATIENCE, async || ssh.control(&["-O", "check"]).await).await?;
        Ok(Self {
            _connection: connection,
            _qemu: qemu,
            ssh,
        })
    }

    /// Runs a script as root, in `/root`, and returns what it printed. It stops at the first command that fails.
    pub async fn run(&self, script: &str) -> anyhow::Result<String> {
        self.run_with(script, &[]).await
    }

    pub async fn write(&self, path: &str, content: impl AsRef<[u8]>) -> anyhow::Result<()> {
        self.run_with(&format!("cat >{path}"), content.as_ref()).await?;
        Ok(())
    }

    pub async fn copy(&self, ours: &Path, path: &str) -> anyhow::Result<()> {
        let content = std::fs::read(ours).with_context(|| format!("cannot read {}", ours.display()))?;
        self.write(path, content).await
    }

    /// Has `port`, on all the machine's addresses, lead to the same port on our loopback.
    pub async fn let_reach(&self, port: u16) -> anyhow::Result<()> {
        self.ssh
            .control(&["-O", "forward", "-R", &format!("*:{port}:127.0.0.1:{port}")])
            .await
    }

    /// Has `port` on our loopback lead to the same port on the machine's.
    pub async fn expose(&self, port: u16) -> anyhow::Result<()> {
        self.ssh
            .control(&["-O", "forward", "-L", &format!("127.0.0.1:{port}:127.0.0.1:{port}")])
            .await
    }

    async fn run_with(&self, script: &str, input: &[u8]) -> anyhow::Result<String> {
        let command = self.ssh.command(&[], &format!("set -euo pipefail\n{script}"));
        let printed = output(command.into(), input)
            .await
            .with_context(|| format!("in the machine: {script}"))?;
        Ok(printed.trim().into())
    }
}

impl Ssh {
    fn command(&self, options: &[&str], script: &str) -> Command {
        let mut command = Command::new("ssh");
        command.args(["-F", "none", "-p", &self.port.address.port().to_string()]);
        command.arg("-i").arg(&self.key);
        command.arg("-S").arg(self.folder.join("control"));
        command.arg(format!(
            "-oUserKnownHostsFile={}",
            self.folder.join("known_hosts").display()
        ));
        command.args([
            "-oStrictHostKeyChecking=accept-new",
            "-oIdentityAgent=none",
            "-oBatchMode=yes",
        ]);
        command.args(["-oConnectTimeout=10", "-oLogLevel=ERROR"]);
        command.args(options).args(["root@127.0.0.1", script]);
        command
    }

    async fn control(&self, options: &[&str]) -> anyhow::Result<()> {
        output(self.command(options, "").into(), &[]).await?;
        Ok(())
    }
}

/// The folder with the disk, which is made anew when its script has changed.
fn disk_folder() -> anyhow::Result<PathBuf> {
    let folder = crate::cargo::root().join("target/host");
    let stamp = folder.join("made-by");
    if std::fs::read_to_string(&stamp).is_ok_and(|script| script == MAKE_DISK) {
        return Ok(folder);
    }
    println!("Making a Debian disk in target/host, once.");
    std::fs::create_dir_all(&folder)?;
    let made = Command::new("sh")
        .args(["-c", MAKE_DISK])
        .current_dir(&folder)
        .status()?;
    ensure!(
        made.success(),
        "cannot make the disk, which needs root, mmdebstrap, mke2fs and ssh-keygen"
    );
    std::fs::write(stamp, MAKE_DISK)?;
    Ok(folder)
}

fn qemu(files: &Path, ssh: &Port) -> Command {
    let mut command = Command::new("nice");
    command.arg("qemu-system-x86_64").current_dir(files);
    command.args(["-accel", "tcg", "-smp", "1", "-m", "2048"]);
    command.args(["-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"]);
    command.args(["-kernel", "kernel", "-initrd", "initrd", "-append", KERNEL_ARGUMENTS]);
    command.args(["-drive", "file=disk,format=raw,if=virtio,snapshot=on"]);
    command.args(["-device", "virtio-rng-pci"]);
    command.args([
        "-nic",
        &format!("user,model=virtio-net-pci,restrict=on,hostfwd=tcp:{}-:22", ssh.address),
    ]);
    command
}
