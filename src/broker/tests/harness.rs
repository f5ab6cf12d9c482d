use serde_json::{Value, json};

use crate::broker::{Broker, ConnectionId, Flow, Settings};
use crate::testing::{at, ids};
use crate::time::Millis;
use crate::wire::codec::FrameReader;

pub struct Rig {
    pub broker: Broker,
    pub clock: Millis,
}

#[derive(Clone)]
pub struct Peer {
    pub connection: ConnectionId,
    pub id: String,
}

pub fn registration(name: &str, group: &str) -> Value {
    let session = json!({"name": name, "group": group, "cwd": "/", "model": "m", "pid": 1, "startedAt": 1, "lastActivity": 1});
    json!({"type": "register", "session": session})
}

pub fn send(to: &str, id: &str) -> Value {
    json!({"type": "send", "to": to, "message": {"id": id, "timestamp": 1, "content": {"text": "hi"}}})
}

/// `value` with each JSON pointer set.
pub fn with(mut value: Value, changes: Value) -> Value {
    for (pointer, new) in changes.as_object().unwrap() {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        value.pointer_mut(parent).unwrap()[key] = new.clone();
    }
    value
}

impl Rig {
    pub fn new() -> Self {
        Self {
            broker: Broker::new(Settings::default(), Ok(Default::default()), ids(0), at(0)),
            clock: 0,
        }
    }

    pub fn write(&mut self, connection: ConnectionId, frame: &impl ToString) -> Flow {
        self.broker
            .handle_frame(connection, frame.to_string().as_bytes(), at(self.clock))
    }

    pub fn read(&mut self, connection: ConnectionId) -> Vec<Value> {
        let (mut reader, mut frames) = (FrameReader::new(usize::MAX), Vec::new());
        while let output @ [_, ..] = self.broker.output(connection) {
            reader.input().extend_from_slice(output);
            self.broker
                .handle_written(connection, output.len(), at(self.clock));
            while let Some(payload) = reader.peek().unwrap() {
                frames.push(serde_json::from_slice(payload).unwrap());
                reader.advance();
            }
        }
        frames
    }

    /// The last frame that a connection has after writing this one.
    pub fn request(&mut self, connection: ConnectionId, frame: &impl ToString) -> Value {
        self.write(connection, frame);
        self.read(connection).pop().unwrap()
    }

    /// Like `request`, but lets time pass for as long as the frame has to wait.
    pub fn insist(&mut self, connection: ConnectionId, frame: &Value) -> Value {
        while let Flow::Wait(time) = self.write(connection, frame) {
            self.clock = time.unwrap();
        }
        self.read(connection).pop().unwrap()
    }

    pub fn register(&mut self, frame: &Value) -> Result<Peer, Value> {
        let connection = self.broker.open();
        self.write(connection, frame);
        let answer = self.read(connection).remove(0);
        answer["sessionId"]
            .as_str()
            .map(|id| Peer {
                connection,
                id: id.into(),
            })
            .ok_or_else(|| answer["reason"].clone())
    }

    pub fn join(&mut self, name: &str, group: &str) -> Peer {
        self.register(&registration(name, group)).unwrap()
    }

    pub fn drop(&mut self, peer: &Peer) {
        self.broker.handle_end(peer.connection, at(self.clock));
        self.broker.release(peer.connection);
    }

    /// `delivered`, or the reason for the refusal.
    pub fn outcome(&mut self, sender: &Peer, frame: &impl ToString) -> String {
        let answer = self.request(sender.connection, frame);
        answer
            .get("reason")
            .unwrap_or(&answer["type"])
            .as_str()
            .unwrap()
            .into()
    }

    /// The ids of the messages that a peer has received since it last read.
    pub fn inbox(&mut self, peer: &Peer) -> Vec<String> {
        self.read(peer.connection)
            .iter()
            .filter_map(|frame| frame["message"]["id"].as_str().map(String::from))
            .collect()
    }
}
