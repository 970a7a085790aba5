//! The view of a seed accepts and refuses the reads that the seed does, with the seed's own codes.

use super::*;

#[rustfmt::skip]
const SELECTORS: &[&str] = &[
    "app", "!app", "app=one", "app==one", " app = one ", "app!=one", "app=", "app!=", "app=,app", "app=one,", ",app",
    "app,,app", "app in (one)", "app in(one,twin)", "app in ()", "app in (,)", "app in (one,)", "app in (,one)",
    "app notin (one)", "app notin ()", "app in one", "app in (one", "app in ((one))", "app in (one) x", "app IN (one)",
    "appin (one)", "app inx (one)", "in", "in in (in)", "notin=in", "app=in", "! app", "!!app", "!app=one", "app one",
    "app=one two", "app=one=two", "app===one", "app=!one", "app=-", "app=é", "app=a/b", "=one", "()", "app>1", "app<1",
    "app>-1", "app>+1", "app>1.5", "app>x", "app>", "app>=1", "app>99999999999999999999", "a/b", "a/b/c", "/b", "a/",
    "A/b", "a/B", "a_b/c", "a..b/c", "-a/b", "a-/b", "a.b/c.d_e-f", "_a", "a.", "app\t=\none", " ",
];

const READS: &[&str] = &[
    "pods/absent",
    "pods/one?resourceVersion=0",
    "absent",
    "pods?limit=x",
    "pods?limit=0",
    "pods?limit=-1",
    "pods?timeoutSeconds=x",
    "pods?timeoutSeconds=-1",
    "pods?unknown=1",
    "pods?watch=false",
    "pods?continue=x",
    "pods?resourceVersion=0&resourceVersionMatch=NotOlderThan",
    "pods?resourceVersion=0&resourceVersionMatch=Exact",
    "pods?resourceVersion=0&resourceVersionMatch=Other",
    "pods?resourceVersionMatch=NotOlderThan",
    "pods?resourceVersion=0&resourceVersionMatch=NotOlderThan&continue=x",
    "pods?sendInitialEvents=true",
    "pods?watch=true&sendInitialEvents=true",
    "pods?watch=true&resourceVersionMatch=NotOlderThan",
    "pods?fieldSelector=metadata.name",
    "pods?fieldSelector=metadata.name==one",
    "pods?fieldSelector=metadata.name!=one,",
    "pods?fieldSelector=metadata.name=a=b",
    "pods?fieldSelector=metadata.name=a%5Cb",
    "pods?fieldSelector=metadata.name=a%5C,b",
    "pods?fieldSelector=metadata.name=a%5C",
    "pods?fieldSelector=metadata.name!=a%5C%5C,metadata.name!=twin",
    "pods?fieldSelector=spec.colour=red",
    "pods?fieldSelector=spec.hostNetwork=false",
    "pods?fieldSelector=spec.nodeName=",
];

/// Where we differ on purpose: the read, the seed's code, and ours.
const DIFFERENT: &[(&str, u16, u16)] = &[
    // The fault is the caller's.
    ("pods/one?resourceVersion=x", 500, 400),
    // A get takes the parameters of a list, since a selector chooses among objects of one name.
    ("pods/one?labelSelector=a/b/c", 200, 400),
    ("pods/one?limit=x", 200, 400),
    // The answer names the subresources that are served.
    ("pods/one/absent", 404, 405),
    // Any empty parameter counts as absent.
    ("pods?limit=", 400, 200),
];

/// The code and reason of an answer, and the names in it.
async fn outcome(api: &Api, path: &str) -> Result<String> {
    let answer = api.ask(path).await?;
    let names = Vec::from_iter(items(&answer.body()["items"]).map(|item| text(&item["metadata"]["name"])));
    Ok(format!(
        "{} {} {names:?}",
        answer.status().as_u16(),
        text(&answer.body()["reason"])
    ))
}

fn by_labels(selector: &str) -> String {
    let encoded = Vec::from_iter(selector.bytes().map(|byte| format!("%{byte:02X}")));
    format!("pods?labelSelector={}", encoded.concat())
}

#[tokio::test]
async fn selectors_and_parameters_get_the_seeds_own_answer() -> Result<()> {
    let (fleet, _) = Fleet::start("refusals", "").await?;
    let view = fleet.seedlet.fleet_api("seeds/a").await?;
    let around_the_limits = [63, 64, 253, 254].map(|length| "a".repeat(length));
    let long = around_the_limits
        .iter()
        .flat_map(|long| [long.clone(), format!("a={long}"), format!("{long}/a")]);
    let selectors = SELECTORS.iter().map(ToString::to_string).chain(long);
    let selections = selectors.map(|selector| (by_labels(&selector), selector));
    let reads = READS.iter().map(|read| (read.to_string(), read.to_string()));

    let mut differences = Vec::new();
    for (read, title) in selections.chain(reads) {
        let theirs = outcome(&fleet.a.api, &fleet.path(&read)).await?;
        let ours = outcome(&view, &fleet.path(&read)).await?;
        if ours != theirs {
            differences.push(format!("{title:?}: the seed says {theirs}, and we say {ours}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));

    for (read, theirs, ours) in DIFFERENT {
        assert_eq!(fleet.a.api.ask(&fleet.path(read)).await?.status(), *theirs, "{read}");
        assert_eq!(view.ask(&fleet.path(read)).await?.status(), *ours, "{read}");
    }
    Ok(())
}
