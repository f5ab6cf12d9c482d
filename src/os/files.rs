//! Files and directories that only their owner can open. On Windows they inherit the user profile's rights.

use std::fs::{DirBuilder, File, Metadata, OpenOptions};
use std::io;
use std::path::Path;

use crate::error::Error;

/// Creates a directory and its parents, if they are missing.
pub fn create_dir(path: &Path) -> Result<(), Error> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
        .recursive(true)
        .create(path)
        .map_err(Error::at("create", path))
}

/// Options under which a new file is private.
pub fn options() -> OpenOptions {
    #[cfg_attr(windows, expect(unused_mut))]
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Removes a file, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Tells a file from one that takes its place, as long as the first is open or a listener is bound to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    /// `None` if there is no such file, and always on Windows, where neither a pipe nor an open file is replaced.
    pub fn at(path: &Path) -> Option<Self> {
        Self::of(&std::fs::metadata(path).ok()?)
    }

    #[cfg(unix)]
    pub(super) fn of(file: &Metadata) -> Option<Self> {
        use std::os::unix::fs::MetadataExt as _;
        Some(Self {
            device: file.dev(),
            inode: file.ino(),
        })
    }

    #[cfg(windows)]
    pub(super) fn of(_: &Metadata) -> Option<Self> {
        None
    }
}

/// Opens a file that exists only to be locked.
pub fn open_guard(path: &Path) -> Result<File, Error> {
    options()
        .write(true)
        .create(true)
        .open(path)
        .map_err(Error::at("open", path))
}
