//! Holds the libraries to what is released: a listing of the public API, and programs that were written against it.

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, ensure};
use public_api::PublicItem;
use regex::{Captures, Regex};

use crate::cargo;

/// The packages whose API is released, without their prefix. The others exist only for the binary and the tests.
const LIBRARIES: [&str; 11] = [
    "",
    "-client-map",
    "-controller",
    "-coordination",
    "-fleet-api",
    "-fleet-store",
    "-gardener",
    "-programs",
    "-sources",
    "-supervisor",
    "-workers",
];

/// The compiler adds these traits by itself, and few programs depend on them. `Send` and `Sync` are listed.
const IGNORED_TRAITS: [&str; 6] = [
    "Freeze",
    "RefUnwindSafe",
    "StructuralPartialEq",
    "Unpin",
    "UnsafeUnpin",
    "UnwindSafe",
];

#[derive(Clone, Copy)]
enum Items {
    Documented,
    AlsoHidden,
}

/// Whether this is the Rust release that the listing is for. Others write rustdoc's JSON differently.
pub fn has_the_right_compiler() -> anyhow::Result<bool> {
    let version = Command::new("rustdoc")
        .arg("--version")
        .output()
        .context("cannot run rustdoc")?;
    let wanted = concat!("rustdoc ", env!("CARGO_PKG_RUST_VERSION"), ".");
    Ok(version.stdout.starts_with(wanted.as_bytes()))
}

/// Fails if an item of the listing is gone or has changed, or if a new one is not listed. `accept` lists the new ones.
pub fn check_listing(accept: bool) -> anyhow::Result<()> {
    ensure!(
        has_the_right_compiler()?,
        "the API listing needs Rust {}",
        env!("CARGO_PKG_RUST_VERSION")
    );
    let path = folder().join("api.txt");
    let listed: BTreeSet<String> = std::fs::read_to_string(&path)?.lines().map(String::from).collect();

    // An item may be hidden after its release, but it must stay.
    let existing = public_items(Items::AlsoHidden)?;
    let lost = lines(listed.difference(&existing));
    ensure!(
        lost.is_empty(),
        "these released items are gone or have changed:\n{lost}"
    );

    let documented = public_items(Items::Documented)?;
    if accept {
        return Ok(std::fs::write(path, lines(listed.union(&documented)))?);
    }
    let new = lines(documented.difference(&listed));
    ensure!(
        new.is_empty(),
        "if users need these new items, run `cargo xtask api --accept`:\n{new}"
    );
    Ok(())
}

/// Compiles the programs of earlier releases, with the versions in the workspace's lock file.
pub fn check_programs() -> anyhow::Result<()> {
    let programs = folder().join("programs");
    std::fs::copy(cargo::root().join("Cargo.lock"), programs.join("Cargo.lock"))?;
    let status = cargo::outside_the_workspace(&programs, &["check", "--bins"]).status()?;
    ensure!(
        status.success(),
        "a program that was written against an earlier release no longer compiles"
    );
    Ok(())
}

fn folder() -> PathBuf {
    cargo::root().join("compatibility")
}

fn lines<'a>(items: impl Iterator<Item = &'a String>) -> String {
    items.flat_map(|item| [item, "\n"]).collect()
}

fn public_items(which: Items) -> anyhow::Result<BTreeSet<String>> {
    let output = write_rustdoc_json(which)?;
    let path_through_modules = Regex::new(r"\b(\w+)(?:::[a-z][a-z_0-9]*)+::([A-Z]\w*)")?;
    let mut items = BTreeSet::new();
    for suffix in LIBRARIES {
        let library = format!("seedlet{}", suffix.replace('-', "_"));
        let json = output.join(format!("{library}.json"));
        let api = public_api::Builder::from_rustdoc_json(json)
            .omit_blanket_impls(true)
            .build()?;
        let trait_impls: HashSet<_> = api
            .items()
            .filter(|item| is_trait_impl(item))
            .map(PublicItem::id)
            .collect();
        for item in api.items() {
            // The trait says which methods there are.
            let is_implied = item.parent_id().is_some_and(|parent| trait_impls.contains(&parent));
            if is_implied && !item.to_string().starts_with("pub type ") {
                continue;
            }
            // rustdoc names a type of another crate by the module that defines it, which may be private and move.
            let line = item.to_string();
            let line = path_through_modules.replace_all(&line, |path: &Captures| {
                if path[1] == library {
                    path[0].to_owned()
                } else {
                    format!("{}::{}", &path[1], &path[2])
                }
            });
            if !is_incidental(&line) {
                // Whether private fields have names is no part of the API.
                items.insert(line.replace("(_)", ""));
            }
        }
    }
    Ok(items)
}

fn is_trait_impl(item: &PublicItem) -> bool {
    let line = item.to_string();
    line.starts_with("impl") && line.contains(" for ")
}

fn is_incidental(line: &str) -> bool {
    IGNORED_TRAITS
        .iter()
        .any(|name| line.contains(&format!("core::{name} for ")))
}

/// Returns the folder that has a JSON file for each library.
fn write_rustdoc_json(which: Items) -> anyhow::Result<PathBuf> {
    let target = cargo::root().join("target");
    let mut doc = cargo::command(&[
        "doc",
        "--locked",
        "--quiet",
        "--workspace",
        "--lib",
        // With an example, features resolve as they do for clippy, whose checked dependencies are then reused.
        "--example=fan_out",
        "--no-deps",
        "--target-dir",
    ]);
    doc.arg(&target).env("RUSTDOC", folder().join("rustdoc-json"));
    match which {
        Items::Documented => doc.env("RUSTDOCFLAGS", "--deny=warnings"),
        Items::AlsoHidden => doc.env("RUSTDOCFLAGS", "--document-hidden-items --cap-lints=allow"),
    };
    ensure!(doc.status()?.success(), "rustdoc failed");
    Ok(target.join("doc"))
}
