//! `broker.log`: writing it within its cap, and quoting it in errors.

use std::fs::File;
use std::io::{self, Read as _, Seek as _, SeekFrom, Write as _};
use std::path::Path;

use super::files;
use crate::wire::Text;

/// The log's cap, and how much of it an error quotes.
pub const MAX_BYTES: usize = 8192;

/// Opens the log so that writes go to its end.
pub fn open(path: &Path) -> io::Result<File> {
    files::options().create(true).append(true).open(path)
}

/// Adds a line. When the log is full, its older half makes room.
pub fn append(path: &Path, line: &str) -> io::Result<()> {
    let line = line.trim_end();
    let line = format!("{}\n", &line[..line.floor_char_boundary(MAX_BYTES / 2 - 1)]);
    let mut file = files::options()
        .create(true)
        .read(true)
        .write(true)
        .open(path)?;
    // Brokers that start at one moment share the file. On Windows the lock would keep its readers out too.
    if cfg!(unix) {
        file.lock()?;
    }
    if file.seek(SeekFrom::End(0))? + line.len() as u64 > MAX_BYTES as u64 {
        let newer = last_bytes(&mut file, MAX_BYTES as u64 / 2)?;
        file.set_len(0)?;
        file.rewind()?;
        // The cut may have split a line, so the log starts again after the first line end.
        if let Some(end) = memchr::memchr(b'\n', &newer) {
            file.write_all(&newer[end + 1..])?;
        }
    }
    file.write_all(line.as_bytes())
}

/// The trimmed end of a log; empty if it cannot be read.
pub fn tail(path: &Path, max_bytes: u64) -> String {
    let bytes = File::open(path)
        .and_then(|mut file| last_bytes(&mut file, max_bytes))
        .unwrap_or_default();
    Text::from(&*String::from_utf8_lossy(&bytes))
        .trim()
        .to_string()
}

/// The log's path and tail, for the end of an error message.
pub fn describe(path: &Path) -> String {
    let tail = tail(path, MAX_BYTES as u64);
    if tail.is_empty() {
        return format!("Broker log: {} (empty)", path.display());
    }
    format!(
        "Broker log: {}\n--- broker stderr (last {} bytes) ---\n{tail}",
        path.display(),
        tail.len()
    )
}

fn last_bytes(file: &mut File, count: u64) -> io::Result<Vec<u8>> {
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(count)))?;
    let mut bytes = Vec::new();
    file.take(count.min(length)).read_to_end(&mut bytes)?;
    Ok(bytes)
}
