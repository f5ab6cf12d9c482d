//! The journal on disk: JSON Lines in two files, of which the newer is appended to.

mod entry;
mod reader;
mod writer;

pub use self::entry::{Attached, Entry, Kind, Party};
pub use self::reader::Reader;
pub use self::writer::Writer;
