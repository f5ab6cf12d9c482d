//! What a message says: its text and its attached files.

use std::fs::File;
use std::io::{self, IsTerminal as _, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};

use super::failure::Failure;
use super::terminal;
use crate::driver::async_client::{Attachment, Draft};
use crate::error::{Code, Error};
use crate::wire::{MAX_REQUEST_BYTES, MIB};

#[derive(clap::Args)]
pub struct Content {
    /// The text; read from stdin if absent or -
    text: Option<String>,
    /// Attach a text file; may be repeated
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    attach: Vec<PathBuf>,
}

impl Content {
    pub fn into_draft(self, to: String) -> Result<Draft, Failure> {
        let mut room = MAX_REQUEST_BYTES;
        let mut attachments = Vec::new();
        for path in &self.attach {
            attachments.push(read_attachment(path, &mut room)?);
        }
        let text = match self.text {
            Some(text) if text != "-" => text,
            _ => {
                if io::stdin().is_terminal() {
                    let end_key = if cfg!(windows) { "Ctrl-Z" } else { "Ctrl-D" };
                    terminal::complain(format_args!("type the text, then {end_key}"));
                }
                read_text(io::stdin(), "stdin".as_ref(), &mut room)?
            }
        };
        Draft::new(to, text, attachments).map_err(|empty| Failure::Usage(empty.to_string()))
    }
}

fn read_attachment(path: &Path, room: &mut usize) -> Result<Attachment, Error> {
    let file = File::open(path).map_err(Error::at("read", path))?;
    let content = read_text(file, path, room)?;
    let name = path.file_name().unwrap_or(path.as_os_str());
    Ok(Attachment {
        kind: Attachment::file(),
        name: name.to_string_lossy().into(),
        content,
        language: None,
    })
}

/// Reads at most `room` bytes, and takes what it read off `room`.
fn read_text(source: impl Read, name: &Path, room: &mut usize) -> Result<String, Error> {
    let mut bytes = Vec::new();
    source
        .take(*room as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(Error::at("read", name))?;
    *room = room
        .checked_sub(bytes.len())
        .ok_or_else(|| too_large(name))?;
    decode(&bytes, name)
}

pub fn too_large(name: &Path) -> Error {
    Code::TooLarge.error(format!(
        "{} is too large: a message can have {} MiB",
        name.display(),
        MAX_REQUEST_BYTES / MIB
    ))
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark. UTF-8 keeps every byte, its byte-order mark too.
pub fn decode(bytes: &[u8], name: &Path) -> Result<String, Error> {
    let (encoding, mark) = match Encoding::for_bom(bytes) {
        Some((encoding, mark)) if encoding != UTF_8 => (encoding, mark),
        _ => (UTF_8, 0),
    };
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    let problem = match text {
        Some(text) if !text.contains('\0') => return Ok(text.into_owned()),
        _ if bytes.contains(&0) => "it has NUL bytes",
        _ => "it is not valid UTF-8. If it has another encoding, convert it first",
    };
    Err(Code::InvalidArgument.error(format!("{} is not text: {problem}", name.display())))
}
