//! Reading the journal from its start, and on as it grows.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead as _, BufReader};
use std::path::{Path, PathBuf};

use same_file::Handle;

use super::Entry;
use crate::error::Error;
use crate::os::paths::Paths;

/// A place in the journal.
pub struct Reader {
    /// The older and the newer.
    paths: [PathBuf; 2],
    /// The files that are left to read. The last stays, as it may grow.
    open: VecDeque<(Handle, BufReader<File>)>,
    line: Vec<u8>,
}

impl Reader {
    /// Starts at the oldest line.
    pub fn new(paths: &Paths) -> Self {
        Self {
            paths: paths.history(),
            open: VecDeque::new(),
            line: Vec::new(),
        }
    }

    /// The next entry, or `None` for now. A line that is no entry is skipped.
    pub fn read(&mut self) -> Result<Option<Entry>, Error> {
        self.next_entry().map_err(Error::at("read", &self.paths[1]))
    }

    fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        loop {
            if let Some((_, file)) = self.open.front_mut() {
                file.read_until(b'\n', &mut self.line)?;
            }
            if self.line.ends_with(b"\n") {
                if let Some(entry) = Entry::parse(std::mem::take(&mut self.line)) {
                    return Ok(Some(entry));
                }
            } else if self.open.len() > 1 {
                self.open.pop_front();
                self.line.clear();
            } else if !self.find_new_files()? {
                return Ok(None);
            }
        }
    }

    /// Opens the files that follow the one being read, and returns whether there are any.
    fn find_new_files(&mut self) -> io::Result<bool> {
        // The newer comes first, so that a rotation in between gives one file twice rather than skipping one.
        let newer = open(&self.paths[1])?;
        let mut found: Vec<_> = [open(&self.paths[0])?, newer]
            .into_iter()
            .flatten()
            .collect();
        found.dedup_by(|a, b| a.0 == b.0);
        let known = self
            .open
            .back()
            .and_then(|(current, _)| found.iter().position(|(handle, _)| handle == current));
        let before = self.open.len();
        self.open
            .extend(found.drain(known.map_or(0, |index| index + 1)..));
        Ok(self.open.len() > before)
    }
}

fn open(path: &Path) -> io::Result<Option<(Handle, BufReader<File>)>> {
    match File::open(path) {
        Ok(file) => Ok(Some((
            Handle::from_file(file.try_clone()?)?,
            BufReader::new(file),
        ))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
