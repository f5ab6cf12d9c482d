//! Appending to the journal, on a thread that routing never waits for.

use std::fs::{self, File};
use std::io::{self, Read as _, Seek as _, SeekFrom, Write as _};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::error::Error;
use crate::os::paths::{HistoryFiles, Paths};
use crate::os::{clock, files};
use crate::wire::MIB;

/// With this much unwritten, further lines are only counted.
const MAX_BACKLOG_BYTES: usize = 2 * MIB;
/// How long an exiting broker waits for the disk.
const FINAL_WAIT: Duration = Duration::from_secs(1);

/// The writing thread.
pub struct Writer(Arc<Shared>);

#[derive(Default)]
struct Shared {
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    lines: Vec<u8>,
    /// How many lines were dropped after `lines`.
    lost: usize,
    is_being_written: bool,
}

impl Backlog {
    fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.lost == 0
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Writer {
    /// Starts the thread. The two files together stay within `max_bytes`.
    pub fn start(paths: &Paths, max_bytes: u64) -> Result<Self, Error> {
        let shared = Arc::<Shared>::default();
        let journal = Journal {
            files: paths.history(),
            file_bytes: max_bytes / 2,
            lost: 0,
        };
        let work = Arc::clone(&shared);
        std::thread::Builder::new()
            .name("history".into())
            .spawn(move || journal.serve(&work))
            .map_err(Error::at("write", &paths.history().newer))?;
        Ok(Self(shared))
    }

    /// Queues `lines`, which must be whole lines, and leaves it empty. Never waits for the disk.
    pub fn submit(&self, lines: &mut Vec<u8>) {
        let mut backlog = self.0.lock();
        if backlog.is_empty() {
            std::mem::swap(&mut backlog.lines, lines);
        } else if backlog.lost > 0 || backlog.lines.len() + lines.len() > MAX_BACKLOG_BYTES {
            backlog.lost += count_lines(lines);
        } else {
            backlog.lines.extend_from_slice(lines);
        }
        lines.clear();
        drop(backlog);
        self.0.changed.notify_all();
    }

    /// Waits a moment for all lines to be written.
    pub fn finish(&self) {
        let is_busy = |backlog: &mut Backlog| backlog.is_being_written || !backlog.is_empty();
        drop(
            self.0
                .changed
                .wait_timeout_while(self.0.lock(), FINAL_WAIT, is_busy),
        );
    }
}

struct Journal {
    files: HistoryFiles,
    file_bytes: u64,
    /// Missing lines that no `gap` stands for yet.
    lost: usize,
}

impl Journal {
    fn serve(mut self, shared: &Shared) {
        let mut lines = Vec::new();
        let mut is_failing = false;
        loop {
            let mut backlog = shared.lock();
            backlog.is_being_written = false;
            shared.changed.notify_all();
            backlog = shared
                .changed
                .wait_while(backlog, |it| it.is_empty())
                .unwrap_or_else(PoisonError::into_inner);
            backlog.is_being_written = true;
            std::mem::swap(&mut backlog.lines, &mut lines);
            let lost_after = std::mem::take(&mut backlog.lost);
            drop(backlog);

            let mut rest = &lines[..];
            let written = self.close_gap().and_then(|()| self.append(&mut rest));
            self.lost += count_lines(rest) + lost_after;
            let written = written.and_then(|()| self.close_gap());
            if let Err(cause) = &written
                && !is_failing
            {
                tracing::warn!("Cannot write {}: {cause}", self.files.newer.display());
            }
            is_failing = written.is_err();
            lines.clear();
            lines.shrink_to(MAX_BACKLOG_BYTES / 8);
        }
    }

    fn close_gap(&mut self) -> io::Result<()> {
        if self.lost > 0 {
            let gap =
                serde_json::json!({"type": "gap", "at": clock::now().unix, "lost": self.lost});
            self.append(&mut format!("{gap}\n").as_bytes())?;
            self.lost = 0;
        }
        Ok(())
    }

    /// Leaves in `lines` what it could not write. The file is opened each time, so it can be deleted at any moment.
    fn append(&self, lines: &mut &[u8]) -> io::Result<()> {
        let HistoryFiles { older, newer } = &self.files;
        while !lines.is_empty() {
            let mut file = files::options().create(true).append(true).open(newer)?;
            let mut size = file.metadata()?.len();
            if size > 0 && is_torn(newer)? {
                size += file.write(b"\n")? as u64;
            }
            let room = usize::try_from(self.file_bytes.saturating_sub(size))
                .unwrap_or(usize::MAX)
                .min(lines.len());
            let mut last_end = memchr::memrchr(b'\n', &lines[..room]);
            // An empty file takes one line of any length, or a long line would rotate the files for ever.
            if last_end.is_none() && size == 0 {
                last_end = memchr::memchr(b'\n', lines);
            }
            match last_end {
                Some(end) => *lines = &lines[file.write(&lines[..=end])?..],
                None => fs::rename(newer, older)?,
            }
        }
        Ok(())
    }
}

/// Whether a crash or a full disk has left half a line at the end.
fn is_torn(path: &Path) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let mut last = [0];
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut last)?;
    Ok(last != *b"\n")
}

fn count_lines(lines: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', lines).count()
}
