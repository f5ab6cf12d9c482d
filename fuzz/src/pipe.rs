//! A byte stream into a `FrameReader`.

use intercom_native::wire::LimitError;
use intercom_native::wire::codec::FrameReader;

/// Feeds a reader in pieces, and holds each of its answers to what the uncut stream says.
pub struct Pipe {
    reader: FrameReader,
    limit: usize,
    stream: Vec<u8>,
    /// How much of `stream` the reader has been given.
    arrived: usize,
    /// Where in `stream` the reader's next frame starts.
    start: usize,
}

impl Pipe {
    /// A pipe whose reader refuses payloads of more than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            reader: FrameReader::new(limit),
            limit,
            stream: Vec::new(),
            arrived: 0,
            start: 0,
        }
    }

    /// Puts bytes on their way.
    pub fn write(&mut self, bytes: &[u8]) {
        self.stream.extend_from_slice(bytes);
    }

    /// Puts a frame on its way.
    pub fn write_frame(&mut self, payload: &[u8]) {
        self.write(&u32::try_from(payload.len()).unwrap().to_be_bytes());
        self.write(payload);
    }

    /// Gives the reader up to this many bytes, and returns whether there were any.
    pub fn deliver(&mut self, bytes: usize) -> bool {
        let waiting = &self.stream[self.arrived..];
        let piece = &waiting[..waiting.len().min(bytes)];
        if piece.is_empty() {
            self.reader.rest();
        } else {
            self.reader.input().extend_from_slice(piece);
            self.arrived += piece.len();
        }
        !piece.is_empty()
    }

    /// As `FrameReader::peek`.
    pub fn peek(&self) -> Result<Option<&[u8]>, LimitError> {
        let expected = match self.announced() {
            Some(bytes) if bytes > self.limit => Err(()),
            Some(bytes) => Ok(self.stream[self.start + 4..self.arrived].get(..bytes)),
            None => Ok(None),
        };
        let found = self.reader.peek();
        assert!(
            found.map_err(drop) == expected,
            "the reader's frame depends on how the stream is cut"
        );
        found
    }

    /// As `FrameReader::advance`.
    pub fn advance(&mut self) {
        self.start += 4 + self.announced().expect("a frame has been seen");
        self.reader.advance();
    }

    /// Whether the stream ends where a frame does, and all frames have been taken.
    pub fn is_drained(&self) -> bool {
        self.start == self.stream.len()
    }

    fn announced(&self) -> Option<usize> {
        self.stream[self.start..self.arrived]
            .first_chunk()
            .map(|header| u32::from_be_bytes(*header) as usize)
    }
}
