//! The broker's side of a shared socket, with a peer that sends any packets.

#![no_main]

use std::collections::{BTreeMap, VecDeque};
use std::task::{Context, Poll, Waker};

use intercom_fuzz::{Source, trace};
use intercom_native::os::transport::ChannelsState as State;
use intercom_native::wire::codec::channels::{
    MAX_DATA_BYTES, MAX_PACKET_BYTES, Number, Packet, WINDOW_BYTES,
};
use intercom_native::wire::codec::{FrameQueue, FrameReader};

const SIZES: &[usize] = &[1, 0, 1000, MAX_DATA_BYTES, MAX_DATA_BYTES];

/// An open channel, as the peer knows it.
#[derive(Default)]
struct Channel {
    /// What the peer has sent, and has not been read.
    unread: VecDeque<u8>,
    /// How much the peer has been sent, and has given no credit for.
    uncredited: usize,
}

type Channels = BTreeMap<Number, Channel>;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut source = Source::new(data);
    let (mut state, mut channels) = (State::default(), Channels::new());
    let cx = Context::from_waker(Waker::noop());
    while !source.is_empty() {
        let (number, size) = (source.below(6) as Number, source.pick(SIZES));
        let action = source.below(16);
        trace(format_args!("action {action} on {number}, {size}"), b"");
        match (action, channels.get_mut(&number)) {
            (0..3, Some(channel)) => {
                let mut buffer = Vec::with_capacity(size);
                if let Poll::Ready(count) = state.read(number, &mut buffer, &cx) {
                    assert!(channel.unread.drain(..count).eq(buffer));
                }
            }
            (3..6, Some(_)) => _ = state.write(number, &vec![0; size], &cx),
            (6, Some(_)) if source.one_in(2) => _ = state.half_close(number),
            (6, Some(_)) => {
                state.close(number);
                channels.remove(&number);
            }
            (7, _) if source.one_in(8) => state.finish(),
            _ => {
                let payload = payload(&mut source, number, size);
                if !receive(&mut state, &mut channels, &payload) {
                    break;
                }
            }
        }
        judge_output(state.output(), &mut channels);
    }
    state.handle_end();
    channels.into_keys().for_each(|number| state.close(number));
    assert!(state.is_finished());
});

fn payload(source: &mut Source<'_>, number: Number, size: usize) -> Vec<u8> {
    let data = vec![source.below(256) as u8; size];
    let packet = match source.below(16) {
        0..3 => Packet::Open,
        3..11 => Packet::Data(&data),
        11 | 12 => Packet::Credit(size as u32),
        13 => Packet::End,
        14 => Packet::Close,
        _ => return source.raw().into(),
    };
    let mut frame = FrameQueue::default();
    packet.write(number, &mut frame);
    frame.front()[size_of::<u32>()..].into()
}

/// Returns whether the socket stays open.
fn receive(state: &mut State, channels: &mut Channels, payload: &[u8]) -> bool {
    let Ok(opened) = state.handle_packet(payload) else {
        return false;
    };
    if let Some(number) = opened {
        assert!(channels.insert(number, Channel::default()).is_none());
    }
    let (number, packet) = Packet::read(payload).expect("only a packet is taken");
    match (packet, channels.get_mut(&number)) {
        (Packet::Data(bytes), Some(channel)) => {
            channel.unread.extend(bytes);
            assert!(channel.unread.len() <= WINDOW_BYTES);
        }
        (Packet::Credit(bytes), Some(channel)) => channel.uncredited -= bytes as usize,
        _ => {}
    }
    true
}

fn judge_output(output: &mut FrameQueue, channels: &mut Channels) {
    let mut reader = FrameReader::new(MAX_PACKET_BYTES);
    while !output.is_empty() {
        reader.input().extend_from_slice(output.front());
        output.advance(output.front().len());
    }
    while let Some(payload) = reader.peek().expect("the peer can read the frame") {
        if let (number, Packet::Data(bytes)) = Packet::read(payload).expect("it is a packet") {
            let channel = channels.get_mut(&number).expect("the channel is open");
            channel.uncredited += bytes.len();
            assert!(channel.uncredited <= WINDOW_BYTES);
        }
        reader.advance();
    }
}
