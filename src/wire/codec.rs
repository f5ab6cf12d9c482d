//! The codec: a frame is a 4-byte big-endian byte count, then that much JSON.

pub mod channels;

use std::collections::VecDeque;

use bytes::Bytes;

use super::LimitError;
use super::write::ToJson;

const HEADER_BYTES: usize = 4;
/// How much is read at a time, and the size up to which small frames are joined into one write.
const CHUNK_BYTES: usize = 64 * 1024;

/// Cuts a byte stream into payloads.
pub struct FrameReader {
    buffer: Vec<u8>,
    start: usize,
    limit: usize,
}

impl FrameReader {
    /// A reader that refuses payloads of more than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            buffer: Vec::new(),
            start: 0,
            limit,
        }
    }

    /// Changes the limit, from the next payload on.
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// The buffer to append input to, with room for the rest of the current frame.
    pub fn input(&mut self) -> &mut Vec<u8> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        let frame = self
            .announced()
            .filter(|&bytes| bytes <= self.limit)
            .map_or(0, |bytes| HEADER_BYTES + bytes);
        let missing = frame.saturating_sub(self.buffer.len());
        if self.buffer.capacity() - self.buffer.len() < missing.max(CHUNK_BYTES / 2) {
            self.buffer.reserve_exact(missing + CHUNK_BYTES);
        }
        &mut self.buffer
    }

    /// The next payload, if all of it is here. An oversized one is refused on its header alone.
    pub fn peek(&self) -> Result<Option<&[u8]>, LimitError> {
        let Some(bytes) = self.announced() else {
            return Ok(None);
        };
        LimitError::check_size("Frame", bytes, self.limit)?;
        Ok(self.buffer[self.start + HEADER_BYTES..].get(..bytes))
    }

    /// Drops the payload that `peek` returned.
    pub fn advance(&mut self) {
        self.start += self.announced().map_or(0, |bytes| HEADER_BYTES + bytes);
    }

    /// Drops all input.
    pub fn clear(&mut self) {
        *self = Self::new(self.limit);
    }

    /// Frees the buffer if it holds nothing, so that a quiet connection costs no memory.
    pub fn rest(&mut self) {
        if self.start == self.buffer.len() {
            self.clear();
        }
    }

    fn announced(&self) -> Option<usize> {
        self.buffer[self.start..]
            .first_chunk()
            .map(|header| u32::from_be_bytes(*header) as usize)
    }
}

/// Appends a frame to `out`, and returns its size.
pub fn append(out: &mut Vec<u8>, payload: impl ToJson) -> usize {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    payload.write_json(out);
    let size = out.len() - start;
    let header = u32::try_from(size - HEADER_BYTES)
        .unwrap_or(u32::MAX)
        .to_be_bytes();
    out[start..start + HEADER_BYTES].copy_from_slice(&header);
    size
}

/// Frames that wait to be written, joined into few chunks.
#[derive(Default)]
pub struct FrameQueue {
    chunks: VecDeque<Chunk>,
    /// How much of the first chunk has been written.
    written: usize,
    len: usize,
    /// The size of the last chunk that was written. The next starts with that much room, as growing it would copy it.
    last_chunk_bytes: usize,
}

enum Chunk {
    Own(Vec<u8>),
    Shared(Bytes),
}

impl FrameQueue {
    /// Appends a frame and returns its size.
    pub fn push(&mut self, payload: impl ToJson) -> usize {
        let size = append(self.open_chunk(), payload);
        self.len += size;
        size
    }

    /// Appends a frame whose payload is `object`, with `value` as the value of its last field. That field is written
    /// with the value `0`, which is replaced. Only a small value is copied.
    pub fn push_with_last_value(&mut self, object: impl ToJson, value: &Bytes) -> usize {
        let chunk = self.open_chunk();
        let start = chunk.len();
        let size = append(chunk, object) - "0".len() + value.len();
        chunk.truncate(chunk.len() - "0}".len());
        chunk[start..][..HEADER_BYTES]
            .copy_from_slice(&((size - HEADER_BYTES) as u32).to_be_bytes());
        if value.len() < CHUNK_BYTES {
            chunk.extend_from_slice(value);
            chunk.push(b'}');
        } else {
            self.chunks.push_back(Chunk::Shared(value.clone()));
            self.open_chunk().push(b'}');
        }
        self.len += size;
        size
    }

    /// Appends a frame whose payload is these bytes, one part after another.
    pub fn push_parts(&mut self, parts: &[&[u8]]) {
        let bytes: usize = parts.iter().map(|part| part.len()).sum();
        let chunk = self.open_chunk();
        chunk.extend_from_slice(&(bytes as u32).to_be_bytes());
        for part in parts {
            chunk.extend_from_slice(part);
        }
        self.len += HEADER_BYTES + bytes;
    }

    /// Appends frames that [`append`] has made.
    pub fn push_framed(&mut self, frames: &[u8]) {
        self.open_chunk().extend_from_slice(frames);
        self.len += frames.len();
    }

    /// Like `push_framed`, for frames that other queues hold too.
    pub fn push_shared(&mut self, frames: Bytes) {
        self.len += frames.len();
        self.chunks.push_back(Chunk::Shared(frames));
    }

    fn open_chunk(&mut self) -> &mut Vec<u8> {
        match self.chunks.back() {
            Some(Chunk::Own(last)) if last.len() < CHUNK_BYTES => {}
            // After a full chunk the next is likely to fill too, and growing it would copy it.
            Some(Chunk::Own(_)) => self.chunks.push_back(Chunk::Own(Vec::with_capacity(
                CHUNK_BYTES + CHUNK_BYTES / 2,
            ))),
            _ => {
                let room = self.last_chunk_bytes.clamp(1024, CHUNK_BYTES);
                self.chunks.push_back(Chunk::Own(Vec::with_capacity(room)));
            }
        }
        let Some(Chunk::Own(last)) = self.chunks.back_mut() else {
            unreachable!("one has just been added")
        };
        last
    }

    /// The bytes to write next; empty if there are none.
    pub fn front(&self) -> &[u8] {
        match self.chunks.front() {
            Some(Chunk::Own(frames)) => &frames[self.written..],
            Some(Chunk::Shared(frames)) => &frames[self.written..],
            None => &[],
        }
    }

    /// Drops `bytes` from the start of `front`.
    pub fn advance(&mut self, bytes: usize) {
        self.written += bytes;
        self.len -= bytes;
        if self.front().is_empty() {
            self.chunks.pop_front();
            self.last_chunk_bytes = std::mem::take(&mut self.written);
        }
    }

    /// How many bytes wait.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether nothing waits.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;
    use crate::wire::write::Json;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn frames_survive_any_cutting(
            sizes in prop::collection::vec(prop_oneof![0..40usize, 0..100_000usize], 0..12),
            cuts in prop::collection::vec(prop_oneof![1..8usize, 1..90_000usize], 1..8),
        ) {
            let sent: Vec<Json> = sizes.iter().map(|&size| Json::of(&*"é".repeat(size))).collect();
            let (mut queue, mut reader) = (FrameQueue::default(), FrameReader::new(usize::MAX));
            let total: usize = sent.iter().map(|payload| queue.push(payload)).sum();
            prop_assert_eq!(queue.len(), total);

            let mut received = Vec::new();
            for cut in cuts.iter().chain(&[5000]).cycle() {
                if queue.is_empty() {
                    break;
                }
                let bytes = queue.front().len().min(*cut);
                reader.input().extend_from_slice(&queue.front()[..bytes]);
                queue.advance(bytes);
                while let Some(payload) = reader.peek().unwrap() {
                    received.push(payload.to_vec());
                    reader.advance();
                }
                reader.rest();
            }
            prop_assert!(received.iter().eq(sent.iter().map(Json::as_bytes)));
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_on_its_header() {
        let announce = |bytes: u32| {
            let mut reader = FrameReader::new(100);
            reader.input().extend_from_slice(&bytes.to_be_bytes());
            reader.peek().map(|payload| payload.is_some())
        };
        assert_eq!(announce(100), Ok(false));
        assert_eq!(
            announce(101),
            Err(LimitError::Size {
                what: "Frame",
                bytes: 101,
                limit: 100
            })
        );
    }
}
