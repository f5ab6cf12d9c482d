//! One thing that is spelled in two ways is one thing.
//!
//! Unicode can write `é` as one character or as two. Keyboards give the first, and macOS's file names often the second.

use crate::wire::{MAX_NAME_BYTES, Text};

/// The text in Unicode's composed form. What is too long to be a name is not worth the time, and stays as it is.
pub fn composed(text: Text<'_>) -> Text<'_> {
    if text.as_bytes().len() > MAX_NAME_BYTES {
        return text;
    }
    text.normalize()
}

/// The form in which working directories are compared: composed, and without a separator at the end.
pub fn directory_key<'a>(directory: &'a Text<'_>) -> Text<'a> {
    let mut path = directory.as_bytes();
    while let [rest @ .., b'/' | b'\\'] = path
        && !rest.is_empty()
    {
        path = rest;
    }
    composed(Text::from_wtf8(path))
}
