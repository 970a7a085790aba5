//! A fleet's kubeconfig with another user.

use std::{fs::OpenOptions, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::{Context, ensure};
use seedlet::{client_map::parse_tree, stderr::say};
use serde_json::{Value, json};

use super::source_flags::is_of_a_fleet;
use crate::cli::KubeconfigArgs;

pub fn run(args: &KubeconfigArgs) -> anyhow::Result<()> {
    let mut kubeconfig = read(&args.fleet)?;
    ensure!(
        is_of_a_fleet(&args.fleet),
        "{} is not a fleet's kubeconfig",
        args.fleet.display()
    );
    let user = args.user_from.as_deref().map(login_in).transpose()?;
    ensure!(
        user.as_ref().is_none_or(|user| *user != kubeconfig["users"][0]["user"]),
        "--user-from has the fleet's own token, which may read everything"
    );
    let name = kubeconfig["users"][0]["name"].take();
    kubeconfig["users"] = json!([{"name": name, "user": user.clone().unwrap_or(json!({}))}]);
    if let Some(namespace) = &args.namespace {
        // In `unique`, a namespace is named with its seed.
        let contexts = kubeconfig["contexts"].as_array_mut().into_iter().flatten();
        for context in contexts.filter(|context| context["name"] != "unique") {
            context["context"]["namespace"] = namespace.as_str().into();
        }
    }

    let path = args.output.display();
    let file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&args.output);
    let mut file = file.with_context(|| format!("cannot create {path}"))?;
    file.write_all(serde_saphyr::to_string(&kubeconfig)?.as_bytes())?;
    if user.is_none() {
        let name = name.as_str().unwrap_or_default();
        say(format!(
            "It has no token yet. Its user adds one of the garden with:\n  kubectl --kubeconfig {path} config set-credentials {name} --token TOKEN"
        ));
    }
    Ok(())
}

fn read(path: &Path) -> anyhow::Result<Value> {
    let unreadable = || format!("cannot read {}", path.display());
    parse_tree(&std::fs::read(path).with_context(unreadable)?).with_context(unreadable)
}

/// The fleet API knows no client certificate.
fn login_in(path: &Path) -> anyhow::Result<Value> {
    let kubeconfig = read(path)?;
    let named = |list: &str, name: &Value| kubeconfig[list].as_array()?.iter().find(|entry| entry["name"] == *name);
    let user =
        named("contexts", &kubeconfig["current-context"]).and_then(|found| named("users", &found["context"]["user"]));
    let login = ["token", "tokenFile", "exec"]
        .into_iter()
        .find_map(|way| Some(json!({way: user?["user"].get(way)?})));
    let mut login =
        login.with_context(|| format!("the current context of {} has no token or login plugin", path.display()))?;
    // The new file may lie in another folder. A program without a slash is looked for in PATH.
    let folder = std::path::absolute(path)?.with_file_name("");
    for place in ["/tokenFile", "/exec/command"] {
        if let Some(Value::String(file)) = login.pointer_mut(place)
            && (place == "/tokenFile" || file.contains('/'))
        {
            *file = folder.join(&file).display().to_string();
        }
    }
    Ok(login)
}
