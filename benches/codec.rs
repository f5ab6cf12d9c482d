//! Cutting frames out of a stream, and checking a send.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use intercom_native::wire::codec::{self, FrameReader};
use intercom_native::wire::json;
use intercom_native::wire::request::Request;
use serde_json::json;

const SIZES: [usize; 3] = [200, 16 * 1024, 1024 * 1024];
const TEXTS: [(&str, &str); 3] = [
    ("prose", "Nothing in this sentence needs an escape. "),
    ("code", "\tif (name === \"a\\b\") return found;\n"),
    ("unicode", "Grüße, 世界 🙂 "),
];

fn send(line: &str, bytes: usize) -> String {
    let message =
        json!({"id": "1", "timestamp": 1, "content": {"text": line.repeat(bytes / line.len())}});
    json!({"type": "send", "to": "bob", "message": message, "attemptId": "1"}).to_string()
}

fn parse(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("parse");
    for (kind, line) in TEXTS {
        for bytes in SIZES {
            let payload = send(line, bytes);
            group.throughput(Throughput::Bytes(payload.len() as u64));
            group.bench_function(BenchmarkId::new(kind, bytes), |bencher| {
                bencher.iter(|| {
                    drop(black_box(
                        Request::parse(&json::decode(black_box(payload.as_bytes()))).unwrap(),
                    ))
                });
            });
        }
    }
}

fn read_frames(criterion: &mut Criterion) {
    const FRAMES: u64 = 64;
    let payload = send(TEXTS[0].1, SIZES[0]);
    let mut stream = Vec::new();
    for _ in 0..FRAMES {
        codec::append(
            &mut stream,
            json::parse(&payload, |scanner| scanner.value()).unwrap(),
        );
    }
    let mut reader = FrameReader::new(usize::MAX);
    criterion
        .benchmark_group("frames")
        .throughput(Throughput::Elements(FRAMES))
        .bench_function("read", |bencher| {
            bencher.iter(|| {
                reader.input().extend_from_slice(&stream);
                while black_box(reader.peek().unwrap()).is_some() {
                    reader.advance();
                }
            });
        });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    parse(&mut criterion);
    read_frames(&mut criterion);
    criterion.final_summary();
}
