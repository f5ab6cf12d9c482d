//! A caller, a clock and an erratic broker around the real client.

#![no_main]

use intercom_fuzz::{Pipe, Source, at, ids, require_json, trace};
use intercom_native::client::{ArrivalId, CallId, Channel, Client, Event, Role};
use intercom_native::error::Code;
use intercom_native::node::calls;
use intercom_native::time::Millis;
use intercom_native::wire::frames::{Progress, Scope, Selection};
use intercom_native::wire::request::Request;
use intercom_native::wire::write::Json;
use intercom_native::wire::{MAX_REPLY_BYTES, MAX_REQUEST_BYTES};

const REGISTRATION: &str = r#"{"session":<session>(,"supervisorOwnerToken":<key>)(,"source":<any>)
    (,"supervisor":{"capability":<capability>,"supervisorSessionId":<sessionId>})}"#;
const SENDS: &[&str] = &[
    r#"{"to":<to>,"message":<message>(,"confirm":true)}"#,
    r#"{"to":<to>,"message":<message>,"ask":{"blocking":<bool>(,"timeoutMs":<count>)(,"detached":true)}}"#,
    r#"{"to":<shared>,"message":<message>(,"ask":{"each":true(,"timeoutMs":<count>)(,"detached":true)})}"#,
    r#"{"to":<to>,"message":{"content":<content>}(,"confirm":true)}"#,
];
const WELCOMES: &[&str] = &[
    r#"{"type":"registered","sessionId":"me","native":{"version":"1","desks":true,"states":true}}"#,
    r#"{"type":"registered","sessionId":"me"(,"supervisorSessionId":<sessionId>),"native":{"version":"1"}}"#,
    r#"{"type":"registered","sessionId":"me","native":{"version":"1","desks":true(,"mailProblem":<text>)}}"#,
    r#"{"type":"registered","sessionId":<sessionId>(,"native":<any>)}"#,
];
const REPLIES: &[&str] = &[
    r#"{"type":"delivered","messageId":<id>(,"attemptId":<attemptId>)(,"to":<sessionId>)(,"name":<name>)}"#,
    r#"{"type":"delivered","messageId":<id>,"attemptId":<attemptId>,"to":<sessionId>,"numbered":true}"#,
    r#"{"type":"delivered","messageId":<id>,"attemptId":<attemptId>,"recipients":[<reached>(,<reached>)]}"#,
    r#"{"type":"delivery_failed","messageId":<id>(,"attemptId":<attemptId>),"reason":<text>(,"code":<code>)}"#,
    r#"{"type":"message","from":<registered>,"message":<message>(,"seq":<count>)(,"confirm":true)(,"mail":<mail>)
        (,"channel":"supervisor")}"#,
    r#"{"type":"sessions","requestId":<requestId>,"sessions":[(<registered>(,<registered>))]}"#,
    r#"{"type":"supervisor_authorized","requestId":<requestId>,"capability":<capability>,
        "supervisorSessionId":<sessionId>,"childName":<name>}"#,
    r#"{"type":"presence_ack","requestId":<requestId>,"group":<group>}"#,
    r#"{"type":"presence_failed","requestId":<requestId>,"reason":<text>}"#,
    r#"{"type":"session_joined","session":<registered>}"#,
    r#"{"type":"presence_update","session":<registered>}"#,
    r#"{"type":"session_left","sessionId":<sessionId>}"#,
    r#"{"type":"queued","messageId":<id>(,"attemptId":<attemptId>),"target":<name>,"position":<count>}"#,
    r#"{"type":"peer_disconnected","replyTo":<id>,"peerSessionId":<sessionId>(,"peerName":<name>)}"#,
    r#"{"type":"error","error":<text>}"#,
    r#"{"type":"registration_failed","reason":<text>(,"code":<code>)}"#,
];
const NATIVE_REPLIES: &[&str] = &[
    r#"{"type":"receipt","sessionId":<sessionId>,"seq":<count>}"#,
    r#"{"type":"parted","sessionId":<sessionId>,"forGood":<bool>}"#,
    r#"{"type":"rewind","copies":<bool>}"#,
    r#"{"type":"supervisor","supervisorSessionId":<sessionId>}"#,
    r#"{"type":"mail","waiting":<count>,"asks":<count>(,"replyTo":<id>)}"#,
    r#"{"type":"taken","requestId":<requestId>}"#,
    r#"{"type":"relay","ticket":<call>(,"call":"cancel"),"from":<registered>,"to":<remote>,"message":<message>}"#,
    r#"{"type":"statuses","requestId":<requestId>,"messages":[(<message status>)]}"#,
    r#"{"type":"result","requestId":<requestId>,"value":<any>}"#,
    r#"{"type":"result","requestId":<requestId>,"value":{"name":<pool>,"group":<group>}}"#,
    r#"{"type":"result","requestId":<requestId>,"code":<code>,"reason":<text>}"#,
    r#"{"type":"claim_lost","id":<id>,"code":<code>,"reason":<text>}"#,
    r#"{"type":"withdraw","sessionId":<sessionId>,"messageId":<id>(,"seq":<count>)}"#,
    r#"{"type":"changed"}"#,
    r#"{"type":"message_control"}"#,
];

const PROGRESS: &[Progress] = &[
    Progress::Arrived,
    Progress::Kept,
    Progress::Started,
    Progress::Read,
    Progress::Requeued,
];

struct World<'a> {
    source: Source<'a>,
    client: Client,
    up: Pipe,
    down: Pipe,
    is_welcomed: bool,
    clock: Millis,
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut source = Source::with_bulk(data);
    while !source.is_empty() {
        let Ok(mut registration) =
            calls::registration(&arguments(&mut source, "new", REGISTRATION))
        else {
            continue;
        };
        registration.role = role(&mut source);
        let Ok(client) = Client::new(registration, ids(0), at(0)) else {
            continue;
        };
        let (up, down) = pipes();
        let mut world = World {
            source,
            client,
            up,
            down,
            is_welcomed: false,
            clock: 0,
        };
        while !world.source.is_empty() && !world.client.is_closed() {
            world.step();
            world.judge_output();
        }
        // Frames and calls can come after the end.
        world.step();
        world.client.close(None);
        while world.client.has_events() {
            world.take_events();
        }
        source = world.source;
    }
});

fn role(source: &mut Source<'_>) -> Role {
    let listed = source.one_in(2);
    match source.below(8) {
        0 => Role::Consumer {
            mailbox_group: "g".into(),
            listed,
        },
        1 => Role::Command,
        2 => Role::Bridge,
        3 => Role::Proxy {
            id: "far@away".into(),
            listed,
        },
        _ => Role::Agent,
    }
}

fn pipes() -> (Pipe, Pipe) {
    (Pipe::new(MAX_REQUEST_BYTES), Pipe::new(MAX_REPLY_BYTES))
}

fn arguments(source: &mut Source<'_>, call: &str, template: &str) -> String {
    let payload = source.payload(template);
    trace(format_args!("{call}"), &payload);
    String::from_utf8_lossy(&payload).into()
}

impl World<'_> {
    fn step(&mut self) {
        let source = &mut self.source;
        let client = &mut self.client;
        let now = at(self.clock);
        let action = source.below(43);
        trace(format_args!("action {action} at {}", self.clock), b"");
        match action {
            0..16 if client.needs_connection() => client.handle_new_connection(now),
            0..16 => {
                let templates = match (std::mem::replace(&mut self.is_welcomed, true), action) {
                    (false, 0..15) => WELCOMES,
                    (_, 0..5) => &REPLIES[..5],
                    (_, 11..15) => NATIVE_REPLIES,
                    _ => REPLIES,
                };
                let template = source.pick(templates);
                self.down.write_frame(&source.payload(template));
                self.deliver();
            }
            16..23 => {
                let template = source.pick(SENDS);
                let channel = if action == 22 {
                    Channel::Supervisor
                } else {
                    Channel::Group
                };
                _ = calls::send(client, &arguments(source, "send", template), channel, now);
            }
            23 if source.one_in(2) => {
                _ = client.list(None, source.pick(&[Scope::Detailed, Scope::AllGroups]), now)
            }
            23 => {
                _ = calls::list(
                    client,
                    &arguments(source, "list", r#"{("group":<group>)}"#),
                    now,
                )
            }
            24 => {
                _ = calls::update_presence(
                    client,
                    &arguments(source, "presence", "{<presence>}"),
                    now,
                )
            }
            25 => {
                _ = calls::update_presence_acked(
                    client,
                    &arguments(source, "presence", "{<presence>}"),
                    now,
                )
            }
            26 => {
                let template = r#"{"childName":<name>(,"capability":<capability>)}"#;
                _ = calls::authorize(client, &arguments(source, "authorize", template), now);
            }
            27 => {
                let selection = Selection {
                    bytes: source.pick(&[0, 1000, u64::MAX]),
                    reply_to: source.pick(&[None, Some("m1"), Some("\"")]).map(Into::into),
                    message_id: source.pick(&[None, Some("m1")]).map(Into::into),
                    ..Selection::default()
                };
                _ = client.fetch(selection, now);
            }
            28 => client.cancel_ask(CallId(source.below(16) as u64)),
            29 => client.ping(),
            30 | 31 => self.take_events(),
            32 => {
                let arrival = ArrivalId(source.below(8) as u64);
                if client.give(arrival) {
                    client.mark(arrival, source.pick(PROGRESS), now);
                }
            }
            33..36 => {
                self.clock += source.pause();
                client.handle_timeout(at(self.clock));
                assert!(
                    client.poll_timeout().is_none_or(|due| due > self.clock),
                    "the timer would spin"
                );
            }
            36 | 37 => {
                client.handle_end(
                    (action == 37).then(|| Code::Disconnected.error("reset")),
                    now,
                );
                (self.up, self.down) = pipes();
                self.is_welcomed = false;
            }
            38 => client.disconnect(now),
            40.. => {
                if let Ok(call) = serde_json::from_str(&arguments(source, "team", "{<team call>}"))
                {
                    _ = client.team_call(call, now);
                }
            }
            _ => {
                if source.one_in(2) {
                    self.down.write(source.raw())
                } else {
                    self.down.write_frame(source.raw())
                }
                self.deliver();
            }
        }
    }

    /// Moves the broker's bytes to the client in pieces. The last may stay behind until the next time.
    fn deliver(&mut self) {
        while self.down.deliver(self.source.cut()) {
            while let Ok(Some(payload)) = self
                .down
                .peek()
                .inspect_err(|excess| self.client.handle_garbage(excess))
            {
                trace(format_args!("reads"), payload);
                self.client.handle_frame(payload, at(self.clock));
                self.down.advance();
            }
            if self.source.one_in(16) {
                break;
            }
        }
    }

    fn judge_output(&mut self) {
        let output = self.client.output();
        while !output.is_empty() {
            self.up.write(output.front());
            output.advance(output.front().len());
        }
        self.up.deliver(usize::MAX);
        while let Some(payload) = self.up.peek().expect("a broker can read the frame") {
            trace(format_args!("    writes"), payload);
            let text = require_json(payload);
            if let Err(problem) = Request::parse(text) {
                panic!("{problem}: {text:.2000}");
            }
            self.source.learn(text, ["requestId", "attemptId"]);
            self.up.advance();
        }
        assert!(self.up.is_drained(), "the output ends inside a frame");
    }

    /// The facade gives these records to `JSON.parse`.
    fn take_events(&mut self) {
        for event in self.client.take_events() {
            let records = match event {
                Event::Settled(_, Ok(answer)) => vec![Json::of(answer)],
                Event::SessionJoined(session) | Event::PresenceUpdate(session) => vec![session],
                Event::Message { from, message, .. } => vec![from, message],
                _ => Vec::new(),
            };
            for record in &records {
                require_json(record.as_bytes());
            }
        }
    }
}
