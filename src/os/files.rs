//! Files and directories that only their owner can open. On Windows they inherit the user profile's rights.

use std::fs::{DirBuilder, File, OpenOptions};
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

/// Opens a file that exists only to be locked.
pub fn open_guard(path: &Path) -> Result<File, Error> {
    options()
        .write(true)
        .create(true)
        .open(path)
        .map_err(Error::at("open", path))
}
