//! Reading the journal from its start, and on as it grows.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead as _, BufReader};
use std::path::Path;

use same_file::Handle;

use super::Entry;
use crate::error::Error;
use crate::os::paths::{HistoryFiles, Paths};

/// A place in the journal.
pub struct Reader {
    paths: HistoryFiles,
    /// The files that are left to read. The last stays, as it may grow.
    open: VecDeque<OpenFile>,
    /// The start of a line whose end has not been written yet.
    line: Vec<u8>,
}

struct OpenFile {
    /// Identifies the file after a rotation has renamed it.
    handle: Handle,
    reader: BufReader<File>,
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
        self.next_entry()
            .map_err(Error::at("read", &self.paths.newer))
    }

    /// All the entries that have been written since the last read.
    pub fn read_all(&mut self) -> Result<Vec<Entry>, Error> {
        std::iter::from_fn(|| self.read().transpose()).collect()
    }

    fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        loop {
            if let Some(file) = self.open.front_mut() {
                file.reader.read_until(b'\n', &mut self.line)?;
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
        let newer = open(&self.paths.newer)?;
        let older = open(&self.paths.older)?;
        let mut found: Vec<_> = [older, newer].into_iter().flatten().collect();
        found.dedup_by(|a, b| a.handle == b.handle);
        if let Some(current) = self.open.back()
            && let Some(index) = found.iter().position(|file| file.handle == current.handle)
        {
            found.drain(..=index);
        }
        let has_new_files = !found.is_empty();
        self.open.extend(found);
        Ok(has_new_files)
    }
}

fn open(path: &Path) -> io::Result<Option<OpenFile>> {
    match File::open(path) {
        Ok(file) => Ok(Some(OpenFile {
            handle: Handle::from_file(file.try_clone()?)?,
            reader: BufReader::new(file),
        })),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
