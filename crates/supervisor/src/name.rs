//! Seed names, which appear in URLs, labels and object names.

use seedlet_text::stable_hash;

const LONGEST: usize = 63;

/// A DNS label stays as it is. Anything else becomes one that depends on nothing but `raw`.
pub fn dns_label(raw: &str) -> String {
    let readable = match raw.split(':').collect::<Vec<_>>()[..] {
        ["arn", _, "eks", region, account, cluster] => {
            format!("{}-{region}-{account}", cluster.trim_start_matches("cluster/"))
        }
        _ => raw.to_owned(),
    };
    let lower = readable.to_lowercase();
    let words: Vec<_> = lower
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
        .filter(|w| !w.is_empty())
        .collect();
    let label = words.join("-");
    let label = label.trim_matches('-');
    if (1..=LONGEST).contains(&label.len()) && raw.is_ascii() {
        return label.into();
    }
    // Something was lost, so a hash keeps such names apart.
    let start = label[..label.len().min(LONGEST - 9)].trim_end_matches('-');
    format!(
        "{}-{:08x}",
        if start.is_empty() { "seed" } else { start },
        stable_hash(raw) & 0xffff_ffff
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_readable_labels() {
        for (raw, label) in [
            ("shoot--a--b", "shoot--a--b"),
            (
                "arn:aws:eks:eu-west-1:123456789012:cluster/Prod",
                "prod-eu-west-1-123456789012",
            ),
            ("gke_acme_europe-west1_web", "gke-acme-europe-west1-web"),
            ("admin@k8s.example.com", "admin-k8s-example-com"),
        ] {
            assert_eq!(dns_label(raw), label);
        }
        let long = |end| dns_label(&format!("{}{end}", "x".repeat(70)));
        assert!(long("a") != long("b") && long("a").len() == LONGEST);
        assert!(dns_label("東京") != dns_label("大阪") && dns_label("").starts_with("seed-"));
    }

    #[test]
    fn the_hash_never_changes_since_shards_depend_on_it() {
        assert_eq!(stable_hash("a"), 0xaf63_dc4c_8601_ec8c ^ 0xaf63_dc4c);
    }
}
