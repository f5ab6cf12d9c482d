//! The store.

use std::io::{ErrorKind, Write as _};
use std::path::Path;

use super::Report;
use crate::os::clock;
use crate::os::paths::Paths;
use crate::server::store;

/// `reported` is the broker's own word on its last write.
pub fn check(paths: &Paths, reported: Option<String>, report: &mut Report) {
    let file = paths.mail();
    let fix = "Free some space if the disk is full, make the file writable if it is not, upgrade if it is newer, or else \
        move the file away and end the broker. Live messages flow meanwhile.";
    match (store::load(&file, clock::now()), reported) {
        (Err(problem), _) => report.problem("mail", format!("No mail can be held. {problem}"), fix),
        (_, Some(problem)) => report.problem(
            "mail",
            format!("The broker's last write failed. {problem}"),
            fix,
        ),
        _ if is_disk_full(&paths.dir()) => {
            report.problem(
                "mail",
                format!(
                    "No mail can be held: the disk of {} is full.",
                    file.display()
                ),
                fix,
            );
        }
        (Ok(stored), None) if stored.unreadable > 0 => report.problem(
            "mail",
            format!(
                "{} of the messages in {} cannot be read. The others are delivered.",
                stored.unreadable,
                file.display()
            ),
            "They are rows of its table `letters`, where sqlite3 can show and delete them.",
        ),
        (Ok(stored), None) => report.fine(
            "mail",
            format!("{} held in {}.", stored.mail.len(), file.display()),
        ),
    }
}

fn is_disk_full(dir: &Path) -> bool {
    let written = tempfile::tempfile_in(dir).and_then(|mut probe| probe.write_all(&[1; 16 * 1024]));
    written.is_err_and(|error| {
        matches!(
            error.kind(),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded
        )
    })
}
