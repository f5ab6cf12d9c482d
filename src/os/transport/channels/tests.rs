use std::future::poll_fn;
use std::task::{Context, Waker};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::{JoinHandle, JoinSet};

use super::state::State;
use super::{Carrier, Channels};
use crate::os::paths::Paths;
use crate::os::transport::{self, Stream};
use crate::os::{files, pump};
use crate::wire::codec::channels::{MAX_DATA_BYTES, Packet, WINDOW_BYTES};
use crate::wire::codec::{FrameQueue, FrameReader};

/// Both ends of a real socket.
struct Pair {
    client: Channels,
    client_carrier: JoinHandle<()>,
    accepted: UnboundedReceiver<Stream>,
}

impl Pair {
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let paths = Paths::new(dir.path());
        files::create_dir(&paths.dir()).unwrap();
        let listener = transport::listen(&paths.socket()).unwrap();
        let (accept, accepted) = unbounded_channel();
        tokio::spawn(async move {
            let mut socket = transport::accept(&listener).await.unwrap();
            let mut reader = FrameReader::new(100);
            while reader.peek().unwrap().is_none() {
                poll_fn(|cx| pump::poll_read(&mut socket, &mut reader, cx))
                    .await
                    .unwrap();
            }
            let mut carrier = Carrier::for_broker(socket, reader);
            while let Some(channel) = poll_fn(|cx| carrier.poll_accept(cx)).await {
                _ = accept.send(channel);
            }
        });
        let socket = transport::connect(&paths.socket()).await.unwrap();
        let mut carrier = Carrier::for_client(socket).await.unwrap();
        Self {
            client: carrier.channels().clone(),
            client_carrier: tokio::spawn(async move {
                poll_fn(|cx| carrier.poll_accept(cx)).await;
            }),
            accepted,
        }
    }

    async fn open(&mut self) -> (Stream, Stream) {
        let ours = self.client.open().unwrap();
        (ours, self.accepted.recv().await.unwrap())
    }
}

async fn write_all(stream: &mut Stream, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        bytes = &bytes[poll_fn(|cx| stream.poll_write(bytes, cx)).await.unwrap()..];
    }
}

async fn read_to_end(stream: &mut Stream) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        bytes.reserve(1000);
        if poll_fn(|cx| stream.poll_read(&mut bytes, cx))
            .await
            .unwrap()
            == 0
        {
            return bytes;
        }
    }
}

#[tokio::test]
async fn each_channel_carries_its_own_bytes_both_ways_while_another_is_not_read() {
    let mut pair = Pair::new().await;
    let (mut stalled, mut unread) = pair.open().await;
    write_all(&mut stalled, &vec![7; WINDOW_BYTES]).await;

    let mut random = fastrand::Rng::with_seed(1);
    let mut tasks = JoinSet::new();
    for _ in 0..40 {
        let (mut ours, mut theirs) = pair.open().await;
        let mut sent = vec![0; random.usize(..3 * WINDOW_BYTES)];
        random.fill(&mut sent);
        let piece = random.usize(100..2 * MAX_DATA_BYTES);
        tasks.spawn(async move {
            let received = read_to_end(&mut theirs).await;
            write_all(&mut theirs, &received).await;
        });
        tasks.spawn(async move {
            for piece in sent.chunks(piece) {
                write_all(&mut ours, piece).await;
            }
            assert!(ours.half_close());
            assert!(read_to_end(&mut ours).await == sent);
        });
    }
    tasks.join_all().await;

    let cx = &mut Context::from_waker(Waker::noop());
    assert!(stalled.poll_write(b"more", cx).is_pending());
    drop(stalled);
    assert!(read_to_end(&mut unread).await == vec![7; WINDOW_BYTES]);
    assert!(poll_fn(|cx| unread.poll_write(b"late", cx)).await.is_err());
}

#[tokio::test]
async fn the_end_of_the_socket_ends_each_channel_after_what_has_arrived() {
    let mut pair = Pair::new().await;
    let (mut ours, mut theirs) = pair.open().await;
    write_all(&mut ours, b"last words").await;
    let (_quiet, mut theirs_quiet) = pair.open().await;
    pair.client_carrier.abort();

    assert_eq!(read_to_end(&mut theirs_quiet).await, b"");
    assert_eq!(read_to_end(&mut theirs).await, b"last words");
    assert_eq!(read_to_end(&mut ours).await, b"");
    assert!(pair.client.open().is_none());
}

#[tokio::test]
async fn a_finished_socket_ends_once_its_last_channel_has_been_written() {
    let mut pair = Pair::new().await;
    let (mut ours, mut theirs) = pair.open().await;
    pair.client.finish();
    write_all(&mut ours, &vec![7; WINDOW_BYTES]).await;
    drop(ours);
    pair.client_carrier.await.unwrap();
    assert_eq!(read_to_end(&mut theirs).await.len(), WINDOW_BYTES);
}

#[test]
fn a_peer_that_breaks_a_rule_is_found_out() {
    let last_outcome = |packets: &[(u64, Packet<'_>)]| {
        let mut state = State::default();
        let mut outcome = Ok(None);
        for &(number, packet) in packets {
            assert!(outcome.is_ok());
            let mut frame = FrameQueue::default();
            packet.write(number, &mut frame);
            outcome = state.handle_packet(&frame.front()[4..]);
        }
        outcome
    };
    let open = (2, Packet::Open);
    let full = (2, Packet::Data(&[0; MAX_DATA_BYTES]));
    let byte = (2, Packet::Data(b"x"));
    assert_eq!(last_outcome(&[open]), Ok(Some(2)));
    assert_eq!(last_outcome(&[byte]), Ok(None));
    assert!(last_outcome(&[open, open]).is_err());
    assert!(last_outcome(&[open, (1, Packet::Open)]).is_err());
    assert!(last_outcome(&[open, full, full, full, full, byte]).is_err());
    assert!(last_outcome(&[open, (2, Packet::End), byte]).is_err());
    assert!(last_outcome(&[open, (2, Packet::Credit(1))]).is_err());
    assert!(State::default().handle_packet(b"{}").is_err());
}
