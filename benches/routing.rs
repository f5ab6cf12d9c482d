//! One send by name through the broker's rules, with history on and without sockets.

use criterion::Criterion;
use intercom_native::broker::{Broker, ConnectionId, Flow, Settings};
use intercom_native::time::Now;
use serde_json::json;
use uuid::Uuid;

const NOW: Now = Now {
    unix: 1_700_000_000_000,
    steady: 0,
};

/// Does what a driver does with the broker's output, and returns how much there was.
fn drain(broker: &mut Broker) -> usize {
    let mut bytes = 0;
    while let Some(connection) = broker.poll_ready() {
        while let size @ 1.. = broker.output(connection).len() {
            broker.handle_written(connection, size, NOW);
            bytes += size;
        }
    }
    broker.take_writes();
    broker
        .history()
        .into_iter()
        .for_each(|history| history.lines.clear());
    bytes
}

fn join(broker: &mut Broker, name: &str) -> ConnectionId {
    let session = json!({"name": name, "cwd": "/", "model": "m", "pid": 1, "startedAt": 1, "lastActivity": 1});
    let connection = broker.open();
    broker.handle_frame(
        connection,
        json!({"type": "register", "session": session})
            .to_string()
            .as_bytes(),
        NOW,
    );
    drain(broker);
    connection
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for sessions in [10, 1000, 10_000] {
        let mut broker = Broker::new(
            Settings::default(),
            Ok(Default::default()),
            Box::new(Uuid::new_v4),
            NOW,
        );
        let connections: Vec<_> = (0..sessions)
            .map(|index| join(&mut broker, &format!("worker-{index}")))
            .collect();
        broker.handle_timeout(Now {
            steady: 1000,
            ..NOW
        });
        drain(&mut broker);

        let message =
            json!({"id": "0".repeat(36), "timestamp": 1, "content": {"text": "x".repeat(200)}});
        let frame = json!({"type": "send", "to": "worker-1", "message": message}).to_string();
        let (id_at, mut frame, mut count) =
            (frame.find("000").unwrap(), frame.into_bytes(), 1u64 << 60);
        criterion.bench_function(&format!("send by name/{sessions}"), |bencher| {
            bencher.iter(|| {
                count += 1;
                frame[id_at..id_at + 19]
                    .copy_from_slice(itoa::Buffer::new().format(count).as_bytes());
                assert_eq!(broker.handle_frame(connections[0], &frame, NOW), Flow::Next);
                assert!(
                    drain(&mut broker) > frame.len(),
                    "the message was not forwarded"
                );
            });
        });
    }
    criterion.final_summary();
}
