//! The names that editors, package managers and people give to the old copy of a file.

const MARKS: [&str; 15] = [
    "backup", "bak", "bck", "bk", "bkp", "lock", "old", "orig", "original", "rej", "save", "swo", "swp", "temp", "tmp",
];
const PACKAGE_MANAGERS: [&str; 5] = ["dpkg-", "pacnew", "pacsave", "rpm", "ucf-"];
const FORMATS: [&str; 6] = ["conf", "config", "json", "kubeconfig", "yaml", "yml"];

/// A mark counts only as the last extension but for a format or a date, so `api.backup.example` is none.
pub fn is_a_backup(file_name: &str) -> bool {
    let name = file_name.to_lowercase();
    if name.ends_with('~') || (name.starts_with('#') && name.ends_with('#')) {
        return true;
    }
    let is_of_a_date = |c: char| c.is_ascii_digit() || "-_: ".contains(c);
    let mut parts = Vec::from_iter(name.split('.').map(|part| part.trim_end_matches(is_of_a_date)));
    while parts.pop_if(|last| last.is_empty() || FORMATS.contains(last)).is_some() {}
    match parts[..] {
        [.., last] if last.ends_with(" copy") => true,
        [_, .., last] => MARKS.contains(&last) || PACKAGE_MANAGERS.iter().any(|start| last.starts_with(start)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_backups_are_known_and_clusters_of_such_names_are_not() {
        let backups = "prod~|prod.yaml.~1~|#prod#|prod.bak|prod.BAK|prod.yaml.orig|prod.old.yaml|prod.bak2|\
            prod.bak.2026-01-31|prod.backup-20260131|prod.dpkg-old|prod.rpmsave|prod copy 2.yaml|prod - Copy.yaml";
        for name in backups.split('|') {
            assert!(is_a_backup(name), "{name}");
        }
        for name in
            "prod|backup|old.yaml|eu-backup.yaml|api.backup.example|prod.1|config|kubeconfig (1).yaml".split('|')
        {
            assert!(!is_a_backup(name), "{name}");
        }
    }
}
