use serde_json::{Value, json};

use crate::broker::{Broker, Flow, LinkId, Settings};
use crate::testing::{at, ids};
use crate::time::Millis;
use crate::wire::frame::FrameReader;

pub struct Rig {
    pub broker: Broker,
    pub clock: Millis,
}

#[derive(Clone)]
pub struct Peer {
    pub link: LinkId,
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

    pub fn write(&mut self, link: LinkId, frame: &impl ToString) -> Flow {
        self.broker
            .handle_frame(link, frame.to_string().as_bytes(), at(self.clock))
    }

    pub fn read(&mut self, link: LinkId) -> Vec<Value> {
        let (mut reader, mut frames) = (FrameReader::new(usize::MAX), Vec::new());
        while let output @ [_, ..] = self.broker.output(link) {
            reader.input().extend_from_slice(output);
            self.broker
                .handle_written(link, output.len(), at(self.clock));
            while let Some(payload) = reader.peek().unwrap() {
                frames.push(serde_json::from_slice(payload).unwrap());
                reader.advance();
            }
        }
        frames
    }

    /// The last frame that a link has after writing this one.
    pub fn request(&mut self, link: LinkId, frame: &impl ToString) -> Value {
        self.write(link, frame);
        self.read(link).pop().unwrap()
    }

    /// Like `request`, but lets time pass for as long as the frame has to wait.
    pub fn insist(&mut self, link: LinkId, frame: &Value) -> Value {
        while let Flow::Wait(time) = self.write(link, frame) {
            self.clock = time.unwrap();
        }
        self.read(link).pop().unwrap()
    }

    pub fn register(&mut self, frame: &Value) -> Result<Peer, Value> {
        let link = self.broker.open();
        self.write(link, frame);
        let answer = self.read(link).remove(0);
        answer["sessionId"]
            .as_str()
            .map(|id| Peer {
                link,
                id: id.into(),
            })
            .ok_or_else(|| answer["reason"].clone())
    }

    pub fn join(&mut self, name: &str, group: &str) -> Peer {
        self.register(&registration(name, group)).unwrap()
    }

    pub fn drop(&mut self, peer: &Peer) {
        self.broker.handle_end(peer.link, at(self.clock));
        self.broker.release(peer.link);
    }

    /// `delivered`, or the reason for the refusal.
    pub fn outcome(&mut self, sender: &Peer, frame: &impl ToString) -> String {
        let answer = self.request(sender.link, frame);
        answer
            .get("reason")
            .unwrap_or(&answer["type"])
            .as_str()
            .unwrap()
            .into()
    }

    /// The ids of the messages that a peer has received since it last read.
    pub fn inbox(&mut self, peer: &Peer) -> Vec<String> {
        self.read(peer.link)
            .iter()
            .filter_map(|frame| frame["message"]["id"].as_str().map(String::from))
            .collect()
    }
}
