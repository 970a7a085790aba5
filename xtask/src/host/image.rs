//! The image of the project's Dockerfile.

use std::{path::PathBuf, process::Command};

use anyhow::ensure;

/// Returns the folder with `seedlet.tar` and `pause.tar`.
pub fn build() -> anyhow::Result<PathBuf> {
    let folder = crate::cargo::root().join("target/host/image");
    std::fs::create_dir_all(&folder)?;
    println!("Building the Dockerfile.");
    let mut script = Command::new("sh");
    script
        .args(["-c", include_str!("image.sh"), "image"])
        .arg(crate::cargo::root());
    let status = script.current_dir(&folder).status()?;
    ensure!(
        status.success(),
        "cannot build the image, which needs root, buildah and mmdebstrap"
    );
    Ok(folder)
}
