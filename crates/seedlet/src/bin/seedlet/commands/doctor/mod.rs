//! Checks that a config can work, and says how to mend what cannot.

mod rights;

use std::{collections::BTreeMap, io::Write, sync::Arc};

use anyhow::ensure;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use parking_lot::Mutex;
use seedlet::{
    Context, Worker,
    client_map::{Link, discovery::Served, printable},
    gardener::{CORE_GROUP, EXTENSIONS_GROUP, Seed},
    supervisor::status::{Phase, SeedStatus},
    workers::ModeSetting,
};

use self::rights::{Finding, check_permissions};
use super::{
    survey,
    terminal::{self, BAD, DOUBTFUL, GOOD, HEADING, count, paint},
};
use crate::{
    cli::SurveyArgs,
    config::Config,
    permissions::{self, Permission},
    sources::Audience,
    wiring::Wiring,
};

pub async fn run(args: &SurveyArgs) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let harmless = config.without_writes();
    let wiring = Wiring::new(&harmless, Audience::Person);
    let checkup = Checkup {
        config: config.clone(),
        findings: Arc::default(),
    };
    let findings = checkup.findings.clone();
    let mut sections = Vec::new();
    let garden = async { Some(check_garden(wiring.sources.garden.as_ref()?, &config).await) };
    let (garden, survey) = tokio::join!(garden, survey::take(wiring.with_sources().worker(checkup), args));
    let survey = survey?;

    sections.extend(garden.map(|findings| ("garden".to_owned(), findings)));
    for program in &config.programs {
        let finding = match program.executable() {
            Ok(Some(path)) => Finding::Fine(format!("runs {}", path.display())),
            Ok(None) => Finding::Fine("runs an executable that depends on the seed".into()),
            Err(error) => Finding::Failed(error.to_string(), "install it, or give its whole path".into()),
        };
        let permissions = Finding::Doubtful(
            "the permissions that it needs are not checked".into(),
            "grant them to seedlet's user on each seed".into(),
        );
        sections.push((format!("program {}", program.name), vec![finding, permissions]));
    }
    for source in survey.sources {
        let mend = "check the source's keys in the config, and that its file or cluster can be read";
        let mut all = Vec::from_iter(
            source
                .problems
                .into_iter()
                .map(|problem| Finding::Failed(problem, mend.into())),
        );
        match (source.synced, source.seeds) {
            (true, 0) => {
                all.push(Finding::Doubtful(
                    "lists no seed".into(),
                    "check its names, selector or namespace".into(),
                ));
            }
            (true, seeds) => all.push(Finding::Fine(format!("lists {}", count(seeds, "seed")))),
            (false, _) if all.is_empty() => all.push(Finding::Failed("no answer in time".into(), mend.into())),
            (false, _) => {}
        }
        sections.push((format!("source {}", source.name), all));
    }
    for (_, seed) in &survey.seeds {
        let checked = findings.lock().remove(&seed.name);
        sections.push((
            format!("seed {}", seed.name),
            checked.unwrap_or_else(|| vec![why_unchecked(seed)]),
        ));
    }

    let mut out = terminal::stdout();
    let mut failures = 0;
    for (heading, findings) in sections {
        writeln!(out, "{}", paint(HEADING, heading))?;
        for finding in findings {
            failures += usize::from(matches!(finding, Finding::Failed(..)));
            match finding {
                Finding::Fine(what) => writeln!(out, "  {}    {what}", paint(GOOD, "ok")),
                Finding::Doubtful(what, mend) => {
                    writeln!(out, "  {}  {what}\n        mend: {mend}", paint(DOUBTFUL, "note"))
                }
                Finding::Failed(what, mend) => writeln!(out, "  {}  {what}\n        mend: {mend}", paint(BAD, "FAIL")),
            }?;
        }
    }
    if let Some(note) = config.blind_spot() {
        writeln!(out, "Note: {note}")?;
    }
    out.flush()?;
    ensure!(failures == 0, "{} failed", count(failures, "check"));
    Ok(writeln!(out, "No check failed.")?)
}

fn why_unchecked(seed: &SeedStatus) -> Finding {
    let reason = if seed.reason.is_empty() {
        "no answer in time".into()
    } else {
        seed.reason.clone()
    };
    if seed.asleep {
        return Finding::Fine(format!("not dialled: {reason}"));
    }
    if seed.phase == Phase::Waiting {
        return Finding::Doubtful(
            format!("not ready: {reason}"),
            "wait for it, or set seeds.wait_until_ready = false".into(),
        );
    }
    Finding::Failed(
        reason,
        format!(
            "check the credentials ({}), and that their server can be reached from here",
            seed.credentials
        ),
    )
}

async fn check_garden(link: &Link, config: &Config) -> Vec<Finding> {
    let connection = match link.connection().await {
        Ok(connection) => connection,
        Err(error) => {
            let mend =
                "point garden.kubeconfig at working credentials, and check that its server can be reached from here";
            return vec![Finding::Failed(error.to_string(), mend.into())];
        }
    };
    let mut findings = vec![Finding::Fine(format!("reachable, Kubernetes {}", connection.version()))];
    let catalog = connection.discovery().catalog().await;
    let needed = permissions::in_the_garden(config);
    for kind in needed
        .iter()
        .filter(|needed| needed.group == CORE_GROUP && !needed.resource.contains('/'))
    {
        if !matches!(catalog.find(&kind.group, None, &kind.resource), Served::Yes(_)) {
            let mend = "point garden.kubeconfig at a Gardener garden with a running gardener-apiserver, \
                        or list other [[sources]]";
            findings.push(Finding::Failed(
                format!("{}.{CORE_GROUP} is not served", kind.resource),
                mend.into(),
            ));
        }
    }
    findings.extend(check_permissions(connection.client(), needed, "garden").await);
    findings
}

struct Checkup {
    config: Config,
    findings: Arc<Mutex<BTreeMap<String, Vec<Finding>>>>,
}

impl Worker for Checkup {
    fn name(&self) -> &'static str {
        "doctor"
    }

    fn cleans_up(&self, _: &seedlet::Seed) -> bool {
        false
    }

    async fn run(&self, context: Context) -> anyhow::Result<()> {
        let connection = context.connection();
        let description = context.seed().description();
        let catalog = connection.discovery().catalog().await;
        let origin = context.seed().status().credentials;
        let until = connection
            .credentials()
            .expiry()
            .map(|at| format!(", valid until {at:.0}"))
            .unwrap_or_default();
        let mut findings = vec![Finding::Fine(format!(
            "reachable, Kubernetes {}, with {origin}{until}",
            connection.version()
        ))];
        findings.extend(
            catalog
                .problem()
                .map(|problem| Finding::Doubtful(problem, "see `kubectl get apiservices` on the seed".into())),
        );

        for rule in self
            .config
            .fleet
            .rules()
            .filter(|rule| rule.applies_to(&description) && catalog.resolve(&rule.name) == Served::No)
        {
            let mend = "install its CRD, correct its name, or narrow the entry of fleet.resources with `seeds`";
            findings.push(Finding::Failed(format!("{} is not served", rule.name), mend.into()));
        }
        let mut needed = permissions::in_any_seed(&self.config, |rule| match catalog.resolve(&rule.name) {
            Served::Yes(r) if rule.applies_to(&description) => Some((r.group.clone(), r.plural.clone(), r.namespaced)),
            _ => None,
        });
        if let Some(seed) = description.payload::<Seed>() {
            let workers = self.config.effective_workers();
            let has_extension_workers =
                [workers.installation_required.mode, workers.shoot_state.mode] != [ModeSetting::Off; 2];
            match catalog
                .resources()
                .filter(|resource| resource.group == EXTENSIONS_GROUP)
                .count()
            {
                _ if !has_extension_workers => {}
                0 => findings.push(Finding::Doubtful(
                    "no extension CRD is installed".into(),
                    "let the gardenlet bootstrap the seed".into(),
                )),
                kinds => findings.push(Finding::Fine(format!("{} installed", count(kinds, "extension CRD")))),
            }
            findings.extend(check_identity(context.client(), seed).await);
            let is_served = |needed: &Permission| catalog.find(&needed.group, None, &needed.resource) != Served::No;
            needed.extend(
                permissions::in_a_gardener_seed(&self.config)
                    .into_iter()
                    .filter(is_served),
            );
        }
        findings.extend(check_permissions(connection.client(), needed, "seed").await);
        self.findings.lock().insert(description.name().into(), findings);
        Ok(())
    }
}

/// A read that is forbidden shows among the permissions.
async fn check_identity(client: Client, seed: &Seed) -> Option<Finding> {
    let expected = seed.cluster_identity()?;
    let map = Api::<ConfigMap>::namespaced(client, "kube-system")
        .get_opt("cluster-identity")
        .await
        .ok()?;
    let found = map
        .and_then(|map| map.data?.remove("cluster-identity"))
        .unwrap_or_default();
    let problem = printable(&format!(
        "its cluster-identity is {found:?}, and the Seed's is {expected:?}"
    ));
    (found != expected).then(|| Finding::Failed(problem, "give this Seed the credentials of its own cluster".into()))
}
