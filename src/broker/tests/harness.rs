use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::broker::stored::Stored;
use crate::broker::{Broker, ConnectionId, Flow, Settings};
use crate::error::Code;
use crate::testing::{at, ids};
use crate::time::Millis;
use crate::wire::codec::FrameReader;

pub struct Rig {
    pub broker: Broker,
    pub clock: Millis,
    /// What the store has committed.
    pub stored: Stored,
    pub disk: Disk,
    /// The frames that each connection's socket has taken, and its peer has not read.
    pub sockets: BTreeMap<usize, (ConnectionId, Vec<Value>)>,
}

/// What the store does with its batches whenever a peer reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disk {
    Works,
    IsFull,
    /// It takes none.
    Hangs,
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
        Self::with_settings(Settings::default())
    }

    pub fn with_settings(settings: Settings) -> Self {
        Self {
            broker: Broker::new(settings, Ok(Stored::default()), ids(0), at(0)),
            clock: 0,
            stored: Stored::default(),
            disk: Disk::Works,
            sockets: BTreeMap::new(),
        }
    }

    /// Plays the store until the broker has no more writes for it.
    pub fn commit(&mut self) {
        while self.disk != Disk::Hangs
            && let Some(writes) = self.broker.take_writes()
        {
            let outcome = if self.disk == Disk::IsFull {
                Err(Code::MailFailed.error("the disk is full"))
            } else {
                for write in writes {
                    self.stored.apply(write);
                }
                Ok(())
            };
            self.broker.handle_stored(outcome, at(self.clock));
        }
    }

    /// Starts a new broker on what the store has committed.
    pub fn crash(&mut self) {
        self.sockets.clear();
        let stored = Ok(self.stored.clone());
        self.broker = Broker::new(
            Settings::default(),
            stored,
            ids(self.clock + 1),
            at(self.clock),
        );
    }

    /// Has the broker exit in good order, and starts a new one after this long.
    pub fn restart(&mut self, pause: Millis) {
        for write in self.broker.take_last_writes() {
            self.stored.apply(write);
        }
        self.clock += pause;
        self.crash();
    }

    pub fn write(&mut self, connection: ConnectionId, frame: &impl ToString) -> Flow {
        self.sockets
            .entry(connection.index())
            .or_insert((connection, Vec::new()));
        self.broker
            .handle_frame(connection, frame.to_string().as_bytes(), at(self.clock))
    }

    /// If an answer waits for another connection's socket, all sockets take their output first.
    pub fn read(&mut self, connection: ConnectionId) -> Vec<Value> {
        self.commit();
        if self.broker.awaits_store(connection) && self.disk != Disk::Hangs {
            let mut sockets = std::mem::take(&mut self.sockets);
            for (other, frames) in sockets.values_mut() {
                frames.append(&mut self.take_output(*other));
            }
            self.sockets = sockets;
        }
        let mut frames = match self.sockets.get_mut(&connection.index()) {
            Some((_, frames)) => std::mem::take(frames),
            None => Vec::new(),
        };
        frames.append(&mut self.take_output(connection));
        frames
    }

    /// The frames that can be written to a connection as things stand.
    pub fn take_output(&mut self, connection: ConnectionId) -> Vec<Value> {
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

    /// Has a connection's socket take this many bytes.
    pub fn write_out(&mut self, connection: ConnectionId, mut bytes: usize) {
        while bytes > 0 {
            let count = bytes.min(self.broker.output(connection).len());
            assert!(count > 0, "less is queued");
            self.broker
                .handle_written(connection, count, at(self.clock));
            bytes -= count;
        }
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
        self.sockets.remove(&peer.connection.index());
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
