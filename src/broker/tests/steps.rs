//! Steps that take several frames, the store or the clock.

use serde_json::{Value, json};

use super::harness::{Peer, Rig, registration, send, with};
use crate::testing::at;
use crate::time::Millis;

pub const MINUTE: Millis = 60_000;
pub const HOUR: Millis = 60 * MINUTE;
pub const NONE: [&str; 0] = [];

/// An ask that waits for a minute if our client sends it, and for ten if an old one does.
pub fn ask(to: &str, id: &str) -> Value {
    let wait = json!({"ms": MINUTE, "blocking": true, "byStatus": false});
    with(
        send(to, id),
        json!({"/message/expectsReply": true, "/extras": {"wait": wait}}),
    )
}

pub fn reply(to: &str, ask: &str) -> Value {
    with(
        send(to, &format!("re {ask}")),
        json!({"/message/replyTo": ask}),
    )
}

impl Rig {
    /// Registers our own client in group `g`, with these further fields of `native`.
    pub fn native(&mut self, name: &str, mut native: Value) -> Peer {
        native
            .as_object_mut()
            .unwrap()
            .entry("key")
            .or_insert(name.into());
        self.register(&with(registration(name, "g"), json!({"/native": native})))
            .unwrap()
    }

    /// Registers a client of this release in group `g`.
    pub fn current(&mut self, name: &str) -> Peer {
        self.native(name, json!({"states": true}))
    }

    /// Has a recipient say what it has done with a message.
    pub fn report(&mut self, recipient: &Peer, sender: &Peer, id: &str, progress: &str) {
        let report = json!({"type": "report", "sessionId": sender.id, "messageId": id, "progress": progress});
        self.write(recipient.connection, &report);
    }

    /// The status that a `status`, `cancel` or `read` is answered with, or else the refusal.
    pub fn call(&mut self, caller: &Peer, kind: &str, id: &str) -> Value {
        let request = json!({"type": kind, "requestId": "r", "messageId": id});
        self.write(caller.connection, &request);
        let mut answer = self.frames(caller, "statuses").remove(0);
        match answer.pointer_mut("/messages/0") {
            Some(status) => status.take(),
            None => answer,
        }
    }

    /// A message's state, or the code of the refusal.
    pub fn state(&mut self, caller: &Peer, id: &str) -> String {
        let status = self.call(caller, "status", id);
        let state = status.get("state").unwrap_or(&status["code"]);
        state.as_str().unwrap().into()
    }

    /// Has the broker know of a session that is away.
    pub fn visit(&mut self, name: &str, cwd: &str) -> Peer {
        let peer = self
            .register(&with(registration(name, "g"), json!({"/session/cwd": cwd})))
            .unwrap();
        self.drop(&peer);
        peer
    }

    /// Registers, and returns the ids of the messages that come at once.
    pub fn arrive(&mut self, frame: &Value) -> Vec<String> {
        let connection = self.broker.open();
        self.write(connection, frame);
        let peer = Peer {
            connection,
            id: String::new(),
        };
        let inbox = self.inbox(&peer);
        self.drop(&peer);
        inbox
    }

    pub fn set_status(&mut self, peer: &Peer, status: &str) {
        self.write(
            peer.connection,
            &json!({"type": "presence", "status": status}),
        );
    }

    pub fn set_model(&mut self, peer: &Peer, model: &str) {
        self.write(
            peer.connection,
            &json!({"type": "presence", "model": model}),
        );
    }

    /// Lets time pass, and wakes the broker only when it has asked for that.
    pub fn pass(&mut self, time: Millis) {
        let end = self.clock + time;
        while let Some(alarm) = self.broker.poll_timeout().filter(|&alarm| alarm <= end) {
            self.clock = self.clock.max(alarm);
            self.broker.handle_timeout(at(self.clock));
            self.commit();
            assert!(
                self.broker
                    .poll_timeout()
                    .is_none_or(|next| next > self.clock),
                "the broker would spin"
            );
        }
        self.clock = end;
    }

    /// The answer to a send.
    pub fn post(&mut self, sender: &Peer, frame: &Value) -> Value {
        self.request(sender.connection, frame)
    }

    /// `delivered`, or the code of the refusal, which only our own client gets.
    pub fn code(&mut self, sender: &Peer, frame: &Value) -> String {
        let answer = self.post(sender, frame);
        answer
            .get("code")
            .unwrap_or(&answer["type"])
            .as_str()
            .unwrap()
            .into()
    }

    /// The broker's notices since a peer last read, each as the message's id and the code.
    pub fn notices(&mut self, peer: &Peer) -> Vec<String> {
        let notice = |it: &Value| {
            Some(format!(
                "{} {}",
                it["replyTo"].as_str()?,
                it["replyErrorCode"].as_str()?
            ))
        };
        self.read(peer.connection)
            .iter()
            .filter_map(|frame| notice(&frame["message"]))
            .collect()
    }

    /// The history's lines since they were last taken.
    pub fn journal(&mut self) -> Vec<Value> {
        let lines = std::mem::take(&mut self.broker.history().unwrap().lines);
        String::from_utf8(lines)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The frames of one type that a peer has received since it last read.
    pub fn frames(&mut self, peer: &Peer, kind: &str) -> Vec<Value> {
        self.read(peer.connection)
            .into_iter()
            .filter(|frame| frame["type"] == kind)
            .collect()
    }
}
