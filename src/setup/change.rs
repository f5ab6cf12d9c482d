//! Changes to files that are made all together or not at all.

use std::fmt;
use std::fs;
use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::os::files;

/// One file, before and after. `None` is a file that does not exist.
pub struct Change {
    path: PathBuf,
    before: Option<Vec<u8>>,
    after: Option<Vec<u8>>,
    /// The permissions that a new file gets on Unix. An existing file keeps its own.
    mode: u32,
    what: String,
}

/// Changes in the order in which to make them. A file that is already as wanted is left out.
#[derive(Default)]
pub struct Plan {
    changes: Vec<Change>,
    /// Removed afterwards, if they are empty.
    dirs: Vec<PathBuf>,
}

impl Plan {
    /// The changes that `apply` would make.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// Makes the changes. If one fails, those before it are taken back.
    pub fn apply(&self) -> Result<(), Error> {
        for (done, change) in self.changes.iter().enumerate() {
            if let Err(error) = change.set(change.after.as_deref()) {
                for change in self.changes[..done].iter().rev() {
                    change.set(change.before.as_deref())?;
                }
                return Err(error.code.error(format!("{error}. Nothing was changed.")));
            }
        }
        for dir in &self.dirs {
            _ = fs::remove_dir(dir);
        }
        Ok(())
    }

    /// Removes a file, and the directories below `root` that this leaves empty.
    pub(super) fn remove_with_dirs(&mut self, path: PathBuf, root: &Path) -> Result<(), Error> {
        let dirs = path
            .ancestors()
            .skip(1)
            .take_while(|dir| dir.starts_with(root) && *dir != root);
        self.dirs.extend(dirs.map(Path::to_path_buf));
        self.remove(path)
    }

    pub(super) fn write_private(
        &mut self,
        path: PathBuf,
        contents: Vec<u8>,
        what: &str,
    ) -> Result<(), Error> {
        self.add(path, Some(contents), 0o600, what)
    }

    pub(super) fn write(
        &mut self,
        path: PathBuf,
        contents: String,
        mode: u32,
        what: &str,
    ) -> Result<(), Error> {
        self.add(path, Some(contents.into()), mode, what)
    }

    pub(super) fn remove(&mut self, path: PathBuf) -> Result<(), Error> {
        self.add(path, None, 0o644, "")
    }

    fn add(
        &mut self,
        path: PathBuf,
        after: Option<Vec<u8>>,
        mode: u32,
        what: &str,
    ) -> Result<(), Error> {
        let before = read(&path)?;
        if before != after {
            self.changes.push(Change {
                path,
                before,
                after,
                mode,
                what: what.into(),
            });
        }
        Ok(())
    }
}

impl Change {
    fn set(&self, contents: Option<&[u8]>) -> Result<(), Error> {
        let Some(contents) = contents else {
            return fs::remove_file(&self.path).map_err(Error::at("remove", &self.path));
        };
        // A file that is a symlink, as those of a dotfiles repository are, stays one.
        let path = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let dir = path.parent().unwrap_or(Path::new("."));
        files::create_dir(dir)?;
        let replace = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(dir)
                .map_err(|error| io::Error::from(error.kind()))?;
            file.write_all(contents)?;
            let permissions = match fs::metadata(&path) {
                Ok(old) => Some(old.permissions()),
                Err(_) => permissions(self.mode),
            };
            if let Some(permissions) = permissions {
                file.as_file().set_permissions(permissions)?;
            }
            file.as_file().sync_all()?;
            file.persist(&path).map_err(|error| error.error)?;
            Ok(())
        };
        replace().map_err(Error::at("write", &self.path))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.display();
        match (&self.before, &self.after) {
            (_, None) => write!(f, "remove  {path}"),
            (None, _) => write!(f, "add     {path} ({})", self.what),
            _ => write!(f, "change  {path} ({})", self.what),
        }
    }
}

/// A file's bytes, or `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(Error::at("read", path)),
    }
}

#[cfg(unix)]
fn permissions(mode: u32) -> Option<fs::Permissions> {
    Some(std::os::unix::fs::PermissionsExt::from_mode(mode))
}

#[cfg(windows)]
fn permissions(_: u32) -> Option<fs::Permissions> {
    None
}
