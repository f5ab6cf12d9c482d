//! The right to start a broker.
//!
//! Old clients use a lock file, whose stale copies two of them can remove at once. Our clients first take turns
//! under an OS lock, and then take that file too.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write as _};
use std::path::{Path, PathBuf};

use super::paths::Paths;
use super::{clock, files};
use crate::error::Error;
use crate::time::Millis;

const STALE_AFTER_MS: Millis = 10_000;

/// The OS lock and the lock file, both held until this is dropped.
pub struct SpawnLock {
    guard: File,
    /// Absent where the host starts a broker of its own, and must not wait for ours.
    lock_file: Option<PathBuf>,
}

impl SpawnLock {
    /// `None` while someone else is starting a broker.
    pub fn try_acquire(paths: &Paths) -> Result<Option<Self>, Error> {
        let guard = files::open_guard(&paths.spawn_guard())?;
        let lock_file = paths.spawn_lock();
        match guard.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => {
                return Err(Error::at("lock", &paths.spawn_guard())(error));
            }
        }
        if paths.newer_host().exists() {
            return Ok(Some(Self {
                guard,
                lock_file: None,
            }));
        }
        if is_stale(&lock_file) {
            files::remove(&lock_file).map_err(Error::at("remove", &lock_file))?;
        }
        let contents = format!("{}\n{}\n", std::process::id(), clock::now().unix);
        let created = files::options()
            .write(true)
            .create_new(true)
            .open(&lock_file);
        match created {
            Ok(mut file) => {
                // On a full disk the file stays empty, which must not keep a broker from starting.
                _ = file.write_all(contents.as_bytes());
                Ok(Some(Self {
                    guard,
                    lock_file: Some(lock_file),
                }))
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
            Err(error) => Err(Error::at("create", &lock_file)(error)),
        }
    }
}

impl Drop for SpawnLock {
    fn drop(&mut self) {
        if let Some(lock_file) = &self.lock_file {
            _ = fs::remove_file(lock_file);
        }
        // Closing is not enough: a child that the host has just forked shares the descriptor.
        _ = self.guard.unlock();
    }
}

/// Whether the file is there although its writer is gone, or has had its time.
pub fn is_stale(lock_file: &Path) -> bool {
    let contents = match fs::read_to_string(lock_file) {
        Ok(contents) => contents,
        Err(error) => return error.kind() != ErrorKind::NotFound,
    };
    let mut lines = contents.trim().lines().map(str::trim);
    let writer = lines.next().and_then(|pid| pid.parse().ok());
    if writer.is_some_and(|pid| !is_running(pid)) {
        return true;
    }
    match lines.next().and_then(|time| time.parse().ok()) {
        Some(written) => clock::now().unix.abs_diff(written) > STALE_AFTER_MS,
        None => true,
    }
}

/// Whether a process exists. One that may not be signalled does.
#[cfg(unix)]
pub fn is_running(pid: u32) -> bool {
    let pid = i32::try_from(pid)
        .ok()
        .and_then(rustix::process::Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

/// Whether a process exists.
#[cfg(windows)]
pub fn is_running(pid: u32) -> bool {
    use std::os::windows::io::{AsRawHandle as _, HandleOrNull, OwnedHandle};

    use windows_sys::Win32::Foundation::WAIT_TIMEOUT;
    use windows_sys::Win32::System::Threading::{
        OpenProcess, PROCESS_SYNCHRONIZE, WaitForSingleObject,
    };

    // SAFETY: `OpenProcess` takes no pointers, and returns null or a handle that nothing else owns.
    let process =
        unsafe { HandleOrNull::from_raw_handle(OpenProcess(PROCESS_SYNCHRONIZE, 0, pid)) };
    // SAFETY: the handle stays open for the whole call.
    OwnedHandle::try_from(process)
        .is_ok_and(|open| unsafe { WaitForSingleObject(open.as_raw_handle(), 0) } == WAIT_TIMEOUT)
}
