//! A history of format version 1 still opens. The journal beside it is read by that module's own test.

use crate::setup::*;

#[tokio::test]
async fn a_stored_history_shows_its_past() -> Result<()> {
    let seedlet = TestDaemon::new("")?;
    seedlet.folder.write(
        "history/history.db",
        std::fs::read(project_path("compatibility/format-3/history.db"))?,
    )?;
    let sql = "select seed, name, labels ->> 'tier' as tier from configmaps";
    for (time, expected) in [
        ("2026-12-31T10:28:35Z", "a,settings,"),
        ("2026-12-31T10:28:37Z", "a,settings,web"),
    ] {
        let words = [
            "query",
            "--history",
            "history",
            "--at",
            time,
            "-n",
            "garden",
            "--format",
            "csv",
            sql,
        ];
        assert_eq!(seedlet.says(&words, 0).await?.lines().last(), Some(expected));
    }
    Ok(())
}
