//! Finding `etcd`, `kube-apiserver` and `kubectl`, and fetching them if need be.

use std::{
    env,
    fmt::Write,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use anyhow::{Context, anyhow, ensure};
use aws_lc_rs::digest::{SHA512, digest};

use crate::ToolCache;

const PROGRAMS: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];
const CONDA_FOLDER: &str = "kubernetes-1.34.3";
const CONDA_PACKAGES: [&str; 3] = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"];
const ENVTEST: &str = "envtest-v1.34.1";
const RELEASES: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download";
/// From `envtest-releases.yaml` in that repository.
const SHA512_SUMS: [(&str, &str); 4] = [
    (
        "darwin-amd64",
        "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
    ),
    (
        "darwin-arm64",
        "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
    ),
    (
        "linux-amd64",
        "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
    ),
    (
        "linux-arm64",
        "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
    ),
];

/// The folder that holds the three programs.
pub struct Binaries(PathBuf);

impl Binaries {
    /// Tries `KUBEBUILDER_ASSETS`, our cache, conda-forge, and then the envtest archive.
    pub fn find() -> anyhow::Result<&'static Self> {
        static FOUND: LazyLock<anyhow::Result<Binaries>> = LazyLock::new(|| search().map(Binaries));
        FOUND.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// The path of one of them.
    pub fn path(&self, program: &str) -> PathBuf {
        self.0.join(program)
    }
}

fn is_complete(folder: &Path) -> bool {
    PROGRAMS.iter().all(|program| folder.join(program).is_file())
}

fn search() -> anyhow::Result<PathBuf> {
    if let Some(folder) = env::var_os("KUBEBUILDER_ASSETS").filter(|folder| !folder.is_empty()) {
        ensure!(
            is_complete(folder.as_ref()),
            "KUBEBUILDER_ASSETS must name a folder with {}",
            PROGRAMS.join(", ")
        );
        return Ok(std::path::absolute(folder)?);
    }
    let cache = ToolCache::open()?;
    if let Some(folder) = cache.find(ENVTEST) {
        return Ok(folder.join("bin"));
    }
    let folder = cache
        .get(CONDA_FOLDER, |folder| ToolCache::install_conda(folder, &CONDA_PACKAGES))
        .or_else(|first| {
            let (url, sum) = envtest_archive()?;
            let fetched = cache.get(ENVTEST, |folder| from_archive(&url, sum, &folder.join("bin")));
            fetched.with_context(|| format!("conda-forge: {first:#}; {url}"))
        });
    let folder = folder.with_context(|| format!("set KUBEBUILDER_ASSETS to a folder with {}", PROGRAMS.join(", ")))?;
    Ok(folder.join("bin"))
}

fn envtest_archive() -> anyhow::Result<(String, &'static str)> {
    let platform = format!("{}-{}", env::consts::OS, env::consts::ARCH);
    let platform = platform
        .replace("macos", "darwin")
        .replace("x86_64", "amd64")
        .replace("aarch64", "arm64");
    let (_, sum) = SHA512_SUMS
        .iter()
        .find(|(name, _)| *name == platform)
        .context("no archive for this platform")?;
    Ok((format!("{RELEASES}/{ENVTEST}/{ENVTEST}-{platform}.tar.gz"), sum))
}

fn sha512(bytes: &[u8]) -> String {
    digest(&SHA512, bytes)
        .as_ref()
        .iter()
        .fold(String::new(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        })
}

/// curl knows the user's proxies and certificate authorities.
fn from_archive(url: &str, sum: &str, folder: &Path) -> anyhow::Result<()> {
    let options = [
        "--fail",
        "--silent",
        "--show-error",
        "--location",
        "--max-time",
        "900",
        "--noproxy",
        "127.0.0.1",
    ];
    let download = Command::new("curl")
        .args(options)
        .arg(url)
        .output()
        .context("cannot start curl")?;
    ensure!(
        download.status.success(),
        "{}",
        String::from_utf8_lossy(&download.stderr)
    );
    ensure!(
        sha512(&download.stdout) == sum,
        "the archive does not have the pinned SHA-512"
    );
    std::fs::create_dir_all(folder)?;
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(&download.stdout[..])).entries()? {
        let mut entry = entry?;
        if let Some(program) = PROGRAMS
            .iter()
            .find(|program| entry.path().is_ok_and(|path| path.ends_with(program)))
        {
            entry.unpack(folder.join(program))?;
        }
    }
    ensure!(is_complete(folder), "the archive lacks a program");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};

    use super::*;

    #[test]
    fn an_archive_is_unpacked_only_if_it_has_the_pinned_hash() {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for program in PROGRAMS {
            let mut header = tar::Header::new_gnu();
            header.set_size(17);
            header.set_mode(0o755);
            archive
                .append_data(
                    &mut header,
                    format!("controller-tools/envtest/{program}"),
                    &b"#!/bin/sh\nexit 7\n"[..],
                )
                .unwrap();
        }
        let archive = archive.into_inner().unwrap().finish().unwrap();
        let sum = sha512(&archive);
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/envtest.tar.gz", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream)
                    .lines()
                    .find(|line| line.as_ref().unwrap().is_empty());
                write!(stream, "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", archive.len()).unwrap();
                stream.write_all(&archive).unwrap();
            }
        });
        let folder = tempfile::tempdir().unwrap();
        let refusal = from_archive(&url, &sha512(b"other"), folder.path()).unwrap_err();
        assert!(refusal.to_string().contains("SHA-512") && !folder.path().join("etcd").exists());
        from_archive(&url, &sum, folder.path()).unwrap();
        assert_eq!(
            Command::new("sh")
                .arg(folder.path().join("etcd"))
                .status()
                .unwrap()
                .code(),
            Some(7)
        );
    }
}
