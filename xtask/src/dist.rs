//! The release archive.

use std::{
    env::consts,
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use flate2::{Compression, write::GzEncoder};

const FILES: [(&str, &str); 5] = [
    ("LICENSE", "LICENSE"),
    ("README.md", "README.md"),
    ("config.example.toml", "config.example.toml"),
    ("deploy/observer.toml", "observer.toml"),
    ("deploy/systemd/seedlet.service", "seedlet.service"),
];

pub fn run() -> anyhow::Result<()> {
    let binary = crate::cargo::build("seedlet", true)?;
    let folder = binary.ancestors().nth(2).context("no target folder")?.join("dist");
    println!("{}", pack(&binary, &folder, Compression::best())?.display());
    Ok(())
}

/// Writes the archive for `binary` into `folder`, and returns its path.
pub fn pack(binary: &Path, folder: &Path, compression: Compression) -> anyhow::Result<PathBuf> {
    let name = format!("seedlet-{}-{}-{}", env!("CARGO_PKG_VERSION"), consts::ARCH, consts::OS);
    let path = folder.join(format!("{name}.tar.gz"));
    std::fs::create_dir_all(folder)?;

    let mut archive = tar::Builder::new(GzEncoder::new(File::create(&path)?, compression));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_path_with_name(binary, format!("{name}/seedlet"))?;
    for (source, target) in FILES {
        archive.append_path_with_name(crate::cargo::root().join(source), format!("{name}/{target}"))?;
    }
    for (shell, file) in [("bash", "seedlet.bash"), ("zsh", "_seedlet"), ("fish", "seedlet.fish")] {
        let script = Command::new(binary).args(["completions", shell]).output()?;
        ensure!(script.status.success(), "no completions for {shell}");
        let mut header = tar::Header::new_gnu();
        header.set_size(script.stdout.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, format!("{name}/completions/{file}"), &script.stdout[..])?;
    }
    archive.into_inner()?.finish()?;
    Ok(path)
}
