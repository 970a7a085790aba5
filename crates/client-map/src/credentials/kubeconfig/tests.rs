use proptest::{prelude::*, test_runner::RngSeed};
use seedlet_text::describe;

use super::*;

const SECRET: &str = "s3cr3t";

fn sample(cluster: &str, user: &str) -> String {
    format!(
        "current-context: c\ncontexts:\n- name: c\n  context: {{cluster: k, user: u}}\n\
         clusters:\n- name: k\n  cluster: {{server: 'https://a.example:6443', {cluster}}}\n\
         users:\n- name: u\n  user: {{token: {SECRET}, {user}}}\n"
    )
}

fn load(bytes: impl AsRef<[u8]>, trust: &Trust) -> Result<Credentials, String> {
    Kubeconfig::parse(bytes.as_ref())
        .and_then(|config| config.credentials(None, trust))
        .map_err(|e| describe(&e))
}

#[test]
fn other_spellings_give_the_same_credentials() {
    let plain = sample("certificate-authority-data: QUJDREVG", "");
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}").encode_utf16().flat_map(unit).collect();
    let json = serde_saphyr::from_str::<serde_json::Value>(&plain).unwrap();
    let spellings: [Vec<u8>; _] = [
        format!("\u{feff}{plain}").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        plain.replace('\n', "\r\n").into(),
        format!("{json:#}").replace("  ", "\t").into(),
        json.to_string()
            .replacen('{', r#"{"note":"\ud83c\udf31 \/ \u2028 #","n":-1E+2,"#, 1)
            .into(),
        format!("\t{json:#}")
            .replace('\n', "\r\n")
            .replace(": ", "\n:\t")
            .into(),
        format!("---\n{plain}...\n").into(),
        format!("# note\n---\n{plain}---\n").into(),
        format!("current-context: old\n{plain}preferences: null\nextensions: null\n").into(),
        plain.replace("current-context: c", "current-context: ''").into(),
        plain.replace("QUJDREVG", "\"QUJD\\n  REVG\\n\"").into(),
        plain.replace("6443'", "6443/', extensions: null").into(),
        plain.replace("https://", "").into(),
        plain
            .replace(SECRET, &format!("\"{SECRET}\\n\", client-key-data: '', exec: null"))
            .into(),
    ];
    let wanted = load(&plain, &Trust::default()).unwrap();
    for spelling in spellings {
        assert_eq!(
            load(&spelling, &Trust::default()).as_ref(),
            Ok(&wanted),
            "{}",
            String::from_utf8_lossy(&spelling)
        );
    }
    assert_ne!(load(plain.replace(SECRET, "other"), &Trust::default()).unwrap(), wanted);
}

#[test]
fn errors_name_the_cause_and_quote_no_credential() {
    let plain = sample("", "");
    let bomb = (1..12).fold("a0: &a0 [x]\n".to_owned(), |text, n| {
        format!("{text}a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))
    });
    for (text, cause) in [
        (plain.replace("user: u", "user: nobody"), "no user \"nobody\""),
        (
            plain.replace("current-context: c", "current-context: x"),
            "no context \"x\"",
        ),
        (plain.replace(SECRET, &format!("\"{SECRET}\\nx\"")), "line break"),
        (
            plain.replace(SECRET, &format!("[{SECRET}]")),
            "users[0].user.token has the wrong type",
        ),
        (plain.replace(SECRET, &format!("\"{SECRET}")), "invalid YAML"),
        (
            plain.replace("https://", &format!("https://me:{SECRET}@")),
            "https://HOST",
        ),
        (plain.replace("6443", "99999"), "https://HOST"),
        (
            sample("", &format!("client-certificate-data: '{SECRET}!'")),
            "client-certificate-data is not base64",
        ),
        (sample("", "client-certificate-data: QUJD"), "no client key"),
        (sample(&format!("proxy-url: 'ftp://me:{SECRET}@p'"), ""), "proxy-url"),
        (SECRET.into(), "base64-encoded"),
        (String::new(), "no context"),
        (bomb, "too far"),
        (format!("a: {}", "[".repeat(5000)), "not a kubeconfig"),
        ("#".repeat(MAX_BYTES + 1), "16 MiB"),
    ] {
        let error = load(&text, &Trust::default()).unwrap_err();
        assert!(error.contains(cause) && !error.contains(SECRET), "{cause}: {error}");
    }
}

#[test]
fn refuses_all_but_inline_credentials_even_in_unused_entries() {
    for field in [
        "exec: {command: sh}",
        "auth-provider: {name: gcp}",
        "tokenFile: t",
        "client-certificate: c",
        "client-key: k",
        "as: admin",
        "as-uid: x",
        "as-groups: [g]",
        "as-user-extra: {a: [b]}",
    ] {
        let error = load(
            format!("{}- name: idle\n  user: {{{field}}}\n", sample("", "")),
            &Trust::default(),
        );
        assert!(
            error
                .unwrap_err()
                .contains(&format!("\"idle\" uses {}", field.split(':').next().unwrap()))
        );
    }
    for field in [
        "certificate-authority: ca",
        "insecure-skip-tls-verify: true",
        "server: 'http://a'",
    ] {
        assert!(
            load(sample(field, ""), &Trust::default())
                .unwrap_err()
                .contains("is refused unless allow.")
        );
    }
}

#[test]
fn a_plugin_must_match_in_command_arguments_and_environment() {
    let mut plugin = AllowedPlugin::new("aws", ["eks", "--cluster-name", "*"]);
    plugin.env.insert("AWS_PROFILE".into(), "team-*".into());
    let mut trust = Trust::default();
    trust.plugins.push(plugin);
    let allowed = |exec: &str| load(sample("", &format!("exec: {{{exec}}}")), &trust).is_ok();
    assert!(allowed(
        "command: aws, args: [eks, --cluster-name, a], env: [{name: AWS_PROFILE, value: team-a}]"
    ));
    for exec in [
        "command: ./aws, args: [eks, --cluster-name, a]",
        "command: aws, args: [eks, --cluster-name, a, more]",
        "command: aws, args: [eks, --cluster-name, --endpoint-url=x]",
        "command: aws, args: [eks, --cluster-name, a], env: [{name: LD_PRELOAD, value: x}]",
        "command: aws, args: [eks, --cluster-name, a], env: [{name: AWS_PROFILE, value: root}]",
    ] {
        assert!(!allowed(exec), "{exec}");
    }
}

#[test]
fn files_merge_in_order_and_a_referenced_file_is_part_of_the_hash() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("first", &sample("certificate-authority: ca.pem", ""));
    write(
        "second",
        &sample("", "")
            .replace("a.example", "b.example")
            .replace("name: c", "name: d"),
    );
    let paths = ["missing", "first", "second"].map(|name| folder.path().join(name));
    let config = Kubeconfig::read_merged(&paths).unwrap();
    assert_eq!(config.contexts(), ["c", "d"]);
    let [before, after] = ["one", "two"].map(|authority| {
        write("ca.pem", authority);
        config.credentials(Some("d"), &Trust::everything()).unwrap()
    });
    assert_eq!(before.access().unwrap().server, "https://a.example:6443");
    assert_ne!(before, after);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_being_rewritten_keeps_its_content_and_one_that_is_deleted_loses_it() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["first", "second", "never"].map(|name| folder.path().join(name));
    let second = sample("", "").replace("name: c", "name: d");
    std::fs::write(&paths[0], sample("", "")).unwrap();
    let mut reader = KubeconfigReader::new(&paths);
    let mut read = || {
        reader.refresh();
        (
            reader.kubeconfig().unwrap().contexts().join(","),
            reader.problems().count(),
        )
    };
    for (text, problems) in [(&*second, 0), ("", 1), ("# soon\n", 1), ("a: [", 1), (&second, 0)] {
        std::fs::write(&paths[1], text).unwrap();
        assert_eq!(read(), ("c,d".into(), problems), "{text}");
    }
    std::fs::remove_file(&paths[1]).unwrap();
    assert_eq!(read(), ("c,d".into(), 1));
    tokio::time::advance(std::time::Duration::from_secs(10)).await;
    assert_eq!(read(), ("c".into(), 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]
    #[test]
    fn damage_never_panics_or_leaks(at in 0usize..170, cut in 0usize..4, junk in "[\\[\\]{}:,&*!|>'\"\n\t% é-]{0,3}") {
        let mut text = sample("", "");
        let at = at.min(text.len() - cut);
        text.replace_range(at..at + cut, &junk);
        prop_assert!(!load(text, &Trust::default()).is_err_and(|error| error.contains(SECRET)));
    }
}
