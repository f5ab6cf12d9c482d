//! Unread messages and the states of all on disk, in SQLite. It is read once when a broker starts, and written on a thread of its own.

mod sql;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OpenFlags, ffi};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::broker::stored::{Stored, Write};
use crate::error::{Code, Error};
use crate::os::{clock, files};
use crate::time::{Now, RECENT_ENTRIES};

/// Whether a batch of writes was committed.
pub type Outcome = Result<(), Error>;

/// Reads the store without changing it. One that is damaged, or of a newer format, is an error.
pub fn load(path: &Path, now: Now) -> Result<Stored, Error> {
    if !path.exists() {
        return Ok(Stored::default());
    }
    let read = |flags| sql::read(&mut Connection::open_with_flags(path, flags)?, now);
    let stored = match read(OpenFlags::SQLITE_OPEN_READ_ONLY) {
        // A broker was killed while it created the file, and only a writer can undo that.
        Err(sql::Failure::Sqlite(rusqlite::Error::SqliteFailure(cause, _)))
            if cause.extended_code.get() == ffi::SQLITE_READONLY_ROLLBACK =>
        {
            read(OpenFlags::SQLITE_OPEN_READ_WRITE)
        }
        stored => stored,
    };
    stored.map_err(failure("read", path))
}

/// The writing thread.
pub struct Store(RefCell<Option<Running>>);

type Running = (mpsc::Sender<Vec<Write>>, JoinHandle<()>);

impl Store {
    /// Starts the thread. The file is opened, or created, at the first write; unless it `is_checked`, only once
    /// it can be read. Nothing is written unless `is_ours`.
    pub fn start(
        path: PathBuf,
        is_checked: bool,
        is_ours: impl Fn() -> bool + Send + 'static,
    ) -> Result<(Self, UnboundedReceiver<Outcome>), Error> {
        let (batches, inbox) = mpsc::channel::<Vec<Write>>();
        let (report, outcomes) = unbounded_channel();
        let mut writer = Writer {
            path: path.clone(),
            db: None,
            is_checked,
            is_ours: Box::new(is_ours),
            backlog: Vec::new(),
            is_failing: false,
        };
        let run = move || {
            let mut pace = Pace {
                last_commit: Instant::now(),
                streak: 0,
            };
            while let Ok(batch) = inbox.recv() {
                pace.wait(&batch);
                _ = report.send(writer.commit(batch));
                pace.last_commit = Instant::now();
            }
        };
        let thread = std::thread::Builder::new()
            .name("store".into())
            .spawn(run)
            .map_err(Error::at("write", &path))?;
        Ok((Self(RefCell::new(Some((batches, thread)))), outcomes))
    }

    /// Queues a batch of writes. Its outcome follows.
    pub fn submit(&self, writes: Vec<Write>) {
        if let Some((batches, _)) = self.0.borrow().as_ref() {
            _ = batches.send(writes);
        }
    }

    /// Waits until all that was queued is written, and closes the file.
    pub fn finish(&self) {
        if let Some((batches, thread)) = self.0.take() {
            drop(batches);
            _ = thread.join();
        }
    }
}

/// Has a storm of joins share commits. Mail, and the few sessions of an ordinary moment, are committed at once.
struct Pace {
    last_commit: Instant,
    streak: u32,
}

impl Pace {
    const STORM: u32 = 32;
    const PAUSE: Duration = Duration::from_millis(20);

    fn wait(&mut self, next: &[Write]) {
        let is_about_sessions = next.iter().all(is_about_mailbox);
        self.streak = if is_about_sessions && self.last_commit.elapsed() < Self::PAUSE / 4 {
            self.streak.saturating_add(1)
        } else {
            0
        };
        if self.streak > Self::STORM {
            std::thread::sleep(Self::PAUSE);
        }
    }
}

struct Writer {
    path: PathBuf,
    db: Option<sql::Database>,
    is_checked: bool,
    /// False while the directory at the store's path is not the one that this broker has locked.
    is_ours: Box<dyn Fn() -> bool + Send>,
    /// The writes about mailboxes, pools and claims that have failed. They go again with the next batch; the broker repeats the others.
    backlog: Vec<Write>,
    is_failing: bool,
}

impl Writer {
    fn commit(&mut self, mut writes: Vec<Write>) -> Outcome {
        let mut batch = std::mem::take(&mut self.backlog);
        batch.append(&mut writes);
        let outcome = self.write(&batch);
        if let Err(problem) = &outcome {
            if !self.is_failing {
                tracing::warn!("{problem}");
            }
            batch.retain(|write| !write.is_repeated_by_broker());
            self.backlog = batch.split_off(batch.len().saturating_sub(RECENT_ENTRIES));
        }
        self.is_failing = outcome.is_err();
        outcome
    }

    fn write(&mut self, batch: &[Write]) -> Result<(), Error> {
        if !(self.is_ours)() {
            self.db = None;
            return Err(failure("write", &self.path)(sql::Failure::DirectoryGone));
        }
        // A file that was moved or deleted would take the mail with it.
        let mut db = match self.db.take() {
            Some(db) if self.path.exists() => db,
            stale => {
                drop(stale);
                self.open()?
            }
        };
        let written = sql::write(&mut db, batch).map_err(failure("write", &self.path));
        self.db = Some(db);
        written
    }

    fn open(&mut self) -> Result<sql::Database, Error> {
        if !std::mem::take(&mut self.is_checked) {
            load(&self.path, clock::now())?;
        }
        // SQLite would create it for all to read. Its other files take their mode from this one.
        files::open_guard(&self.path)?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = Connection::open_with_flags(&self.path, flags);
        db.map_err(Into::into)
            .and_then(sql::prepare)
            .map_err(failure("open", &self.path))
    }
}

fn is_about_mailbox(write: &Write) -> bool {
    matches!(write, Write::Remember(_) | Write::Forget(_))
}

fn failure(verb: &str, path: &Path) -> impl FnOnce(sql::Failure) -> Error {
    move |cause| Code::MailFailed.error(format!("Cannot {verb} {}: {cause}", path.display()))
}
