//! The lock that makes a broker the only one in its intercom directory.
//!
//! A refused connect is no proof that a broker has died: its socket may have been deleted, and on macOS its listen
//! queue may be full. The lock is, because it ends with its process and in no other way. It is on the directory itself,
//! which nobody can delete without deleting the store.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::files::{self, FileId};
use super::paths::Paths;
use crate::error::Error;

/// Held until this is dropped.
pub struct BrokerLock {
    file: File,
    dir: PathBuf,
}

impl BrokerLock {
    /// Creates the directory if it is missing. `None` if a broker has the lock, or a client is just looking at it.
    pub fn try_acquire(paths: &Paths) -> Result<Option<Self>, Error> {
        let dir = paths.dir();
        files::create_dir(&dir)?;
        let file = open(&dir).map_err(Error::at("open", &dir))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { file, dir })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(Error::at("lock", &dir)(error)),
        }
    }

    /// Whether a broker lives in the directory, whatever its socket says.
    pub fn is_held(paths: &Paths) -> bool {
        let Ok(file) = open(&paths.dir()) else {
            return false;
        };
        let outcome = file.try_lock_shared();
        // Closing is not enough: a child that the host has just forked shares the descriptor.
        _ = file.unlock();
        matches!(outcome, Err(TryLockError::WouldBlock))
    }

    /// False once the directory has been deleted, moved or replaced.
    pub fn is_in_place(&self) -> bool {
        let locked = self.file.metadata().ok();
        locked.as_ref().and_then(FileId::of) == FileId::at(&self.dir)
    }
}

#[cfg(unix)]
fn open(dir: &Path) -> io::Result<File> {
    File::open(dir)
}

/// Windows locks no directory, but can keep an open file from being deleted.
#[cfg(windows)]
fn open(dir: &Path) -> io::Result<File> {
    use std::os::windows::fs::OpenOptionsExt as _;
    const SHARE_READ_AND_WRITE: u32 = 0x1 | 0x2;
    files::options()
        .write(true)
        .create(true)
        .share_mode(SHARE_READ_AND_WRITE)
        .open(dir.join("native.guard"))
}
