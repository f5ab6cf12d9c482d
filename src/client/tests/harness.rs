use serde_json::{Value, json};

use crate::broker::tests::harness::{registration, with};
use crate::client::{Answer, CallId, Channel, Client, Event};
use crate::node::calls;
use crate::testing::{at, ids};
use crate::time::Millis;
use crate::wire::codec::FrameReader;

pub const NONE: [&str; 0] = [];
/// The clock does not start at 0, so that a stretch of time is not taken for a point in it.
pub const START: Millis = 7000;

pub struct Rig {
    pub client: Client,
    pub clock: Millis,
}

pub fn session(id: &str) -> Value {
    with(registration(id, "g"), json!({"/session/id": id}))["session"].take()
}

pub fn registered(is_native: bool) -> Value {
    let native = if is_native {
        json!({"/native": {"version": "1"}})
    } else {
        json!({})
    };
    with(json!({"type": "registered", "sessionId": "me"}), native)
}

/// A `message` frame, with each JSON pointer in `changes` set.
pub fn message(from: &str, id: &str, changes: Value) -> Value {
    let message = json!({"id": id, "timestamp": 1, "content": {"text": "hi"}});
    with(
        json!({"type": "message", "from": session(from), "message": message}),
        changes,
    )
}

/// The arguments of a send to `bob`.
pub fn order(id: &str, changes: Value) -> String {
    with(
        json!({"to": "bob", "message": {"id": id, "content": {"text": "hi"}}}),
        changes,
    )
    .to_string()
}

impl Rig {
    pub fn registering() -> Self {
        let registration = with(
            registration("me", "g"),
            json!({"/supervisorOwnerToken": "secret"}),
        )
        .to_string();
        Self {
            client: Client::new(
                calls::registration(&registration).unwrap(),
                ids(0),
                at(START),
            )
            .unwrap(),
            clock: START,
        }
    }

    /// Registered with our broker, or with an old one.
    pub fn new(is_native: bool) -> Self {
        let mut rig = Self::registering();
        rig.feed(registered(is_native));
        assert_eq!(
            (rig.written(), rig.events()),
            (vec!["register".into()], vec!["connected".into()])
        );
        rig
    }

    pub fn feed(&mut self, frame: Value) {
        self.client
            .handle_frame(frame.to_string().as_bytes(), at(self.clock));
    }

    pub fn send(&mut self, id: &str, changes: Value) -> CallId {
        calls::send(
            &mut self.client,
            &order(id, changes),
            Channel::Group,
            at(self.clock),
        )
        .unwrap()
    }

    /// Has our broker call a send delivered to `bob`, who owes a receipt.
    pub fn deliver(&mut self, id: &str, changes: Value) -> CallId {
        let call = self.send(id, changes);
        self.answer(call, id, json!({"/to": "bob", "/numbered": true}));
        call
    }

    pub fn answer(&mut self, call: CallId, id: &str, changes: Value) {
        self.feed(with(
            json!({"type": "delivered", "messageId": id, "attemptId": call.0.to_string()}),
            changes,
        ));
    }

    /// Loses the connection and gets a new one. Returns the `resume` of the registration.
    pub fn resume(&mut self) -> Value {
        self.client.handle_end(None, at(self.clock));
        self.client.handle_new_connection(at(self.clock));
        let resume = self.frames().remove(0)["native"]["resume"].take();
        self.feed(registered(true));
        resume
    }

    /// Lets time pass, and wakes the client only when it has asked for that.
    pub fn pass(&mut self, time: Millis) {
        let end = self.clock + time;
        while let Some(alarm) = self.client.poll_timeout().filter(|&alarm| alarm <= end) {
            self.clock = self.clock.max(alarm);
            self.client.handle_timeout(at(self.clock));
            assert!(
                self.client
                    .poll_timeout()
                    .is_none_or(|next| next > self.clock),
                "the client would spin"
            );
        }
        self.clock = end;
    }

    /// The events after exactly this long, before which there must be none.
    pub fn events_after(&mut self, time: Millis) -> Vec<String> {
        self.pass(time - 1);
        self.client.handle_timeout(at(self.clock));
        assert_eq!(self.events(), NONE);
        self.pass(1);
        self.events()
    }

    pub fn frames(&mut self) -> Vec<Value> {
        let output = self.client.output();
        let mut reader = FrameReader::new(usize::MAX);
        let mut frames = Vec::new();
        while !output.is_empty() {
            reader.input().extend_from_slice(output.front());
            output.advance(output.front().len());
        }
        while let Some(payload) = reader.peek().unwrap() {
            frames.push(serde_json::from_slice(payload).unwrap());
            reader.advance();
        }
        frames
    }

    /// The type of each frame that was written, or for a send the message's id.
    pub fn written(&mut self) -> Vec<String> {
        self.frames()
            .iter()
            .map(|it| {
                it["message"]
                    .get("id")
                    .unwrap_or(&it["type"])
                    .as_str()
                    .unwrap()
                    .into()
            })
            .collect()
    }

    /// Takes the events, and gives each in a word or two.
    pub fn events(&mut self) -> Vec<String> {
        let has_events = self.client.has_events();
        let events = self.client.take_events();
        assert_eq!(has_events, !events.is_empty());
        events.into_iter().map(in_words).collect()
    }
}

fn in_words(event: Event) -> String {
    match event {
        Event::Relay(_) | Event::GroupChanged => {
            unreachable!("these sessions are no bridge sessions")
        }
        Event::Connected { .. } => "connected".into(),
        Event::Supervisor(id) => format!("supervisor {id}"),
        Event::Settled(_, Ok(Answer::Sent(sent))) => {
            let success = if sent.lacks_receipt {
                "delivered without receipt"
            } else {
                "delivered"
            };
            format!(
                "{} {}",
                sent.id,
                sent.refusal.map_or(success, |why| why.code.name())
            )
        }
        Event::Settled(_, Ok(Answer::Reply { .. })) => "reply".into(),
        Event::Settled(_, Ok(_)) => "answer".into(),
        Event::Settled(_, Err(why)) => why.code.name().into(),
        Event::Message { message, .. } => serde_json::from_slice::<Value>(message.as_bytes())
            .unwrap()["id"]
            .as_str()
            .unwrap()
            .into(),
        Event::ClaimLost(id, _) => format!("claim lost {id}"),
        Event::Withdrawn(arrival) => format!("withdrawn {}", arrival.0),
        Event::AskEnded(ask) => format!("ended {}", ask.message_id),
        Event::Error(why) => format!("error {}", why.code.name()),
        Event::Closed(why) => format!("closed {}", why.code.name()),
        Event::Mail(_)
        | Event::SessionJoined(_)
        | Event::SessionLeft(_)
        | Event::PresenceUpdate(_) => "news".into(),
    }
}
