//! The intercom directory, and the rights to the files in it.

use std::fs;
use std::path::Path;

use super::Report;
use crate::os::paths::Paths;
use crate::os::spawn::LAUNCHER;
use crate::setup::record;

pub fn check(paths: &Paths, report: &mut Report) {
    let dir = paths.dir();
    let absolute = std::path::absolute(&dir).unwrap_or_else(|_| dir.clone());
    let Some(nearest) = absolute.ancestors().find(|place| place.exists()) else {
        return;
    };
    if !nearest.is_dir() || !is_writable(nearest) {
        let problem = format!(
            "{} is not a directory that you can write to.",
            nearest.display()
        );
        return report.problem(
            "directory",
            problem,
            "Make it one, or set INTERCOM_DIR or ATOMIC_CODING_AGENT_DIR to another place.",
        );
    }
    check_files(paths, report);
    let Some(mode) = mode_of(&dir) else {
        let note = if nearest == absolute {
            ""
        } else {
            " (not created yet)"
        };
        return report.fine("directory", format!("{}{note}", dir.display()));
    };
    // Mode 755 is what the reference leaves. It is harmless unless the socket is open too, and our broker closes it.
    let is_open = |socket: &Path| mode_of(socket).is_some_and(|mode| mode & 0o022 != 0);
    let socket_is_open =
        mode & 0o011 != 0 && (is_open(&paths.socket()) || is_open(&paths.host_socket()));
    if mode & 0o002 != 0 || socket_is_open {
        let problem = format!(
            "{} has mode {mode:o}, so other users can reach your agents.",
            dir.display()
        );
        report.problem("directory", problem, format!("Run `chmod 700 {dir:?}`."));
    } else {
        report.fine("directory", format!("{} (mode {mode:o})", dir.display()));
    }
}

/// One `sudo intercom` is enough to leave files that the user's own broker cannot open.
fn check_files(paths: &Paths, report: &mut Report) {
    let only_read = [
        paths.config(),
        paths.newer_host(),
        paths.replies(),
        paths.dir().join(LAUNCHER),
        record::path(paths),
        record::backup_path(paths),
    ];
    let dirs = [paths.dir(), paths.names()];
    let entries = dirs.iter().flat_map(fs::read_dir).flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    // A socket is tried by connecting to it.
    files.retain(|file| !only_read.contains(file) && (file.is_file() || file.is_dir()));
    files.sort();
    for file in files {
        // One that has gone meanwhile is no problem.
        if is_writable(&file) || !file.exists() {
            continue;
        }
        let fix = if cfg!(unix) {
            format!(
                "Run `sudo chown -R \"$USER\" {file:?}` if it is not yours, and `chmod u+rwX {file:?}`."
            )
        } else {
            "Give yourself the right to change it, and clear its read-only attribute.".into()
        };
        report.problem(
            "files",
            format!("You cannot write to {}.", file.display()),
            fix,
        );
    }
}

#[cfg(unix)]
fn is_writable(path: &Path) -> bool {
    use rustix::fs::Access;
    let to_use = if path.is_dir() {
        Access::EXEC_OK
    } else {
        Access::READ_OK
    };
    rustix::fs::access(path, Access::WRITE_OK | to_use).is_ok()
}

#[cfg(windows)]
fn is_writable(path: &Path) -> bool {
    if path.is_dir() {
        return tempfile::tempfile_in(path).is_ok();
    }
    // A file that is in use fails in another way.
    let opened = fs::File::options().write(true).open(path);
    !opened.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}

#[cfg(unix)]
fn mode_of(path: &Path) -> Option<u32> {
    use std::os::unix::fs::MetadataExt as _;
    fs::metadata(path).ok().map(|file| file.mode() & 0o777)
}

#[cfg(windows)]
fn mode_of(_: &Path) -> Option<u32> {
    None
}
