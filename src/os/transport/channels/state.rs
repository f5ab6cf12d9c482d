//! The buffers and the credit of a shared socket's channels.

use std::io::{self, ErrorKind};
use std::task::{Context, Poll, Waker};

use foldhash::HashMap;

use crate::wire::codec::FrameQueue;
use crate::wire::codec::channels::{MAX_DATA_BYTES, Number, Packet, WINDOW_BYTES};

/// Past this many, a channel that the peer opens is closed at once.
const MAX_CHANNELS: usize = 100_000;

/// One side of a shared socket, without its I/O.
#[derive(Default)]
pub struct State {
    /// Each is here until its own side has closed it.
    channels: HashMap<Number, ChannelState>,
    last_number: Number,
    output: FrameQueue,
    carrier: Option<Waker>,
    /// No channel is opened any more.
    is_finishing: bool,
}

#[derive(Default)]
struct ChannelState {
    input: Vec<u8>,
    /// How much has been read, and not yet given back as credit.
    owed_bytes: usize,
    /// How much has been written, and not yet got back as credit.
    sent_bytes: usize,
    reader: Option<Waker>,
    writer: Option<Waker>,
    /// Nothing follows `input`.
    is_read_closed: bool,
    /// The peer has closed the channel, or the socket has ended.
    is_peer_gone: bool,
}

impl ChannelState {
    fn handle_close(&mut self) {
        self.is_read_closed = true;
        self.is_peer_gone = true;
        wake(&mut self.reader);
        wake(&mut self.writer);
    }
}

impl State {
    /// A new channel, unless the socket is ending.
    pub fn open(&mut self) -> Option<Number> {
        if self.is_finishing {
            return None;
        }
        self.last_number += 1;
        let number = self.last_number;
        self.channels.insert(number, ChannelState::default());
        self.send(number, Packet::Open);
        Some(number)
    }

    /// Reads into the spare capacity. 0 is the end of the channel.
    pub fn read(&mut self, number: Number, buffer: &mut Vec<u8>, cx: &Context<'_>) -> Poll<usize> {
        let channel = self.channel(number);
        if channel.input.is_empty() && !channel.is_read_closed {
            channel.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let bytes = channel.input.len().min(buffer.capacity() - buffer.len());
        buffer.extend_from_slice(&channel.input[..bytes]);
        // This frees the buffer once it is empty, so that a quiet channel has none.
        channel.input = channel.input[bytes..].to_vec();
        channel.owed_bytes += bytes;
        if channel.owed_bytes >= WINDOW_BYTES / 2 && !channel.is_read_closed {
            let credit = std::mem::take(&mut channel.owed_bytes);
            self.send(number, Packet::Credit(credit as u32));
        }
        Poll::Ready(bytes)
    }

    /// Takes as many bytes as the channel has credit for.
    pub fn write(
        &mut self,
        number: Number,
        bytes: &[u8],
        cx: &Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let channel = self.channel(number);
        if channel.is_peer_gone {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let room = MAX_DATA_BYTES.min(WINDOW_BYTES - channel.sent_bytes);
        if room == 0 {
            channel.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let data = &bytes[..bytes.len().min(room)];
        channel.sent_bytes += data.len();
        self.send(number, Packet::Data(data));
        Poll::Ready(Ok(data.len()))
    }

    /// Returns whether the peer will hear of it.
    pub fn half_close(&mut self, number: Number) -> bool {
        let is_heard = !self.channel(number).is_peer_gone;
        if is_heard {
            self.send(number, Packet::End);
        }
        is_heard
    }

    /// Forgets a channel, and tells the peer.
    pub fn close(&mut self, number: Number) {
        if !self.channel(number).is_peer_gone {
            self.send(number, Packet::Close);
        }
        self.channels.remove(&number);
        if self.is_finished() {
            wake(&mut self.carrier);
        }
    }

    /// Takes no more channels.
    pub fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finishing, true) {
            wake(&mut self.carrier);
        }
    }

    /// Whether the socket can end.
    pub fn is_finished(&self) -> bool {
        self.is_finishing && self.channels.is_empty() && self.output.is_empty()
    }

    /// What waits to be written to the socket.
    pub fn output(&mut self) -> &mut FrameQueue {
        &mut self.output
    }

    /// Has this task woken when there is more output.
    pub fn note_carrier(&mut self, cx: &Context<'_>) {
        self.carrier = Some(cx.waker().clone());
    }

    /// Returns the channel that the packet has opened, if any, or the rule that it breaks.
    pub fn handle_packet(&mut self, payload: &[u8]) -> Result<Option<Number>, &'static str> {
        let (number, packet) = Packet::read(payload).ok_or("a packet is malformed")?;
        match (packet, self.channels.get_mut(&number)) {
            (Packet::Open, _) => return self.handle_open(number),
            // It was on its way when this side closed the channel.
            (_, None) => {}
            (Packet::Data(bytes), Some(channel)) => {
                if channel.is_read_closed {
                    return Err("a channel has data after its end");
                }
                if channel.owed_bytes + channel.input.len() + bytes.len() > WINDOW_BYTES {
                    return Err("a channel has more data than credit");
                }
                channel.input.extend_from_slice(bytes);
                wake(&mut channel.reader);
            }
            (Packet::Credit(bytes), Some(channel)) => {
                let left = channel.sent_bytes.checked_sub(bytes as usize);
                channel.sent_bytes = left.ok_or("a channel has credit for more than was sent")?;
                wake(&mut channel.writer);
            }
            (Packet::End, Some(channel)) => {
                channel.is_read_closed = true;
                wake(&mut channel.reader);
            }
            (Packet::Close, Some(channel)) => channel.handle_close(),
        }
        Ok(None)
    }

    /// The socket has ended. What has arrived can still be read.
    pub fn handle_end(&mut self) {
        self.is_finishing = true;
        self.output = FrameQueue::default();
        self.carrier = None;
        for channel in self.channels.values_mut() {
            channel.handle_close();
        }
    }

    fn handle_open(&mut self, number: Number) -> Result<Option<Number>, &'static str> {
        if number <= self.last_number {
            return Err("a new channel's number is not above the last");
        }
        self.last_number = number;
        if self.is_finishing || self.channels.len() >= MAX_CHANNELS {
            self.send(number, Packet::Close);
            return Ok(None);
        }
        self.channels.insert(number, ChannelState::default());
        Ok(Some(number))
    }

    fn channel(&mut self, number: Number) -> &mut ChannelState {
        let channel = self.channels.get_mut(&number);
        channel.expect("a channel is kept until it is dropped")
    }

    fn send(&mut self, number: Number, packet: Packet<'_>) {
        packet.write(number, &mut self.output);
        wake(&mut self.carrier);
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}
