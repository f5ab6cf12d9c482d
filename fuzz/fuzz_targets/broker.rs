//! Several connections, a clock and a store around the real broker.

#![no_main]

use std::collections::BTreeMap;

use intercom_fuzz::{Pipe, Source, at, ids, require_json, trace};
use intercom_native::broker::stored::{Mail, Stored, Write};
use intercom_native::broker::{Broker, ConnectionId, Flow, Settings};
use intercom_native::error::Code;
use intercom_native::time::Millis;
use intercom_native::wire::broker_frame::{BrokerFrame, Stage};
use intercom_native::wire::frames::{HeldClaim, TeamAnswer};
use intercom_native::wire::request::Request;
use intercom_native::wire::{MAX_REPLY_BYTES, MAX_REQUEST_BYTES, MIB, json, pi};

const REGULAR: &str = r#"{"type":"register","supervisorOwnerToken":"kN",EXTRA,
    "session":{"name":"NAME","group":"g","cwd":"/","model":"m","pid":1,"startedAt":1,"lastActivity":1}}"#;
const OLD_REGISTER: &str = r#"{"type":"register","session":<session>(,"supervisorOwnerToken":<key>)
    ((,"supervisor":{"capability":<capability>,"supervisorSessionId":<sessionId>}))}"#;
const NATIVE_REGISTER: &str = r#"{"type":"register","session":<session>(,"supervisorOwnerToken":<key>)
    ((,"supervisor":{"capability":<capability>,"supervisorSessionId":<sessionId>})),
    "native":{"key":<key>(,"states":true)((,"hidden":true))(,"desk":<group>)(((,"gateway":true)))(((,"remote":<remote>)))
        (((,"mirror":true)))(((,"mirrored":true)))(((,"companionOf":<sessionId>)))
        (,"resume":{"presence":{<presence>}
        (,"lastActivity":<count>)(,"supervisorSessionId":<sessionId>)(,"crossings":[<id>])
        (,"grants":[{"capability":<capability>,"childName":<name>}])
        (,"team":{"claims":[({<claim>})](,"pool":{"name":<pool>,"group":<group>})})
        (,"asks":[{"id":<id>,"to":<sessionId>,"name":<name>,"wait":<wait>}])})}}"#;
const PI_REGISTER: &str =
    r#"{"type":"register","session":<session>,"sessionId":<to>(((,"scopeId":<group>)))}"#;

const COMMON: &[&str] = &[
    r#"{"type":"send","to":<to>,"message":<message>(,"attemptId":<call>)}"#,
    r#"{"type":"send","to":<name>,"message":<message>((((,"channel":<any>))))}"#,
    r#"{"type":"supervisor_send","to":<sessionId>,"message":<message>,"attemptId":<call>(,"extras":{"wait":<wait>})}"#,
    r#"{"type":"list","requestId":<call>(,"group":<group>)(,"survey":true)(,"all":true)}"#,
    r#"{"type":"presence"(,"requestId":<call>),<presence>}"#,
    r#"{"type":"presence","status":<status>}"#,
    r#"{"type":"authorize_supervisor","requestId":<call>,"childName":<name>((,"capability":<capability>))}"#,
];
const RARE: &[&str] = &[
    r#"{"type":"health","requestId":<call>}"#,
    r#"{"type":"unregister"}"#,
    r#"{"type":"list_groups","requestId":<call>}"#,
    OLD_REGISTER,
    NATIVE_REGISTER,
    PI_REGISTER,
];
const NATIVE: &[&str] = &[
    r#"{"type":"send","to":<to>,"message":<message>,"attemptId":<call>,
        "extras":{"oldest":<count>(,"wait":<wait>)(,"confirm":true)((,"copyFor":<sessionId>))}}"#,
    r#"{"type":"send","to":<name>,"message":<message>,"attemptId":<call>,"extras":{"wait":<wait>}}"#,
    r#"{"type":"send","to":<shared>,"message":<message>,"attemptId":<call>,"extras":{("wait":<wait>)}}"#,
    r#"{"requestId":<call>,<team call>}"#,
    r#"{"requestId":<call>,<team call>}"#,
    r#"{"type":"report","sessionId":<sessionId>,"messageId":<id>,"progress":<progress>}"#,
    r#"{"type":"status","requestId":<call>(,"messageId":<id>)}"#,
    r#"{"type":"cancel","requestId":<call>,"messageId":<id>}"#,
    r#"{"type":"receipt","sessionId":<sessionId>,"seq":<count>}"#,
    r#"{"type":"collected","mail":<mail>}"#,
    r#"{"type":"take","requestId":<call>,"bytes":<count>(,"replyTo":<id>)(,"messageId":<id>)}"#,
    r#"{"type":"replay",<presence>}"#,
    r#"{"type":"cancel_ask","messageId":<id>(,"aborted":true)}"#,
    r#"{"type":"caught_up"}"#,
    r#"{"type":"ping"}"#,
];
const BRIDGE: &[&str] = &[
    r#"{"type":"relayed","ticket":<ticket>(,"code":<code>,"reason":<text>)}"#,
    r#"{"type":"relayed","ticket":<ticket>,"code":"QUEUED","reason":"held","heldFor":<count>}"#,
    r#"{"type":"relayed","ticket":<ticket>,"value":<message status>}"#,
    r#"{"type":"relayed","ticket":<ticket>,"value":[(<reached>(,<reached>))]}"#,
    r#"{"type":"end_ask","sessionId":<sessionId>,"messageId":<id>,"code":<code>,"reason":<text>}"#,
];
const MIRROR: &[&str] = &[
    r#"{"type":"synced"}"#,
    r#"{"type":"list","requestId":<call>,"survey":true,"all":true}"#,
];
const PI: &[&str] = &[
    r#"{"type":"message_receipt","receipt":{"messageId":<id>,"status":"queued","timestamp":1(,"detail":<text>)}}"#,
    r#"{"type":"cancel_message","messageId":<id>}"#,
    r#"{"type":"cancel_ask","messageId":<id>}"#,
    r#"{"type":"presence"(,"contextPct":<count>)(,"contextTokens":null)(,"runtimeFallbackAlias":<bool>)}"#,
];
/// How each kind of client registers, and the frames that it has beside the common ones.
const DIALECTS: &[(&str, &[&str])] = &[
    (NATIVE_REGISTER, NATIVE),
    (NATIVE_REGISTER, NATIVE),
    (OLD_REGISTER, COMMON),
    (PI_REGISTER, PI),
];

struct Connection {
    id: ConnectionId,
    dialect: &'static [&'static str],
    up: Pipe,
    down: Pipe,
    stage: Stage,
    is_pi: bool,
    /// It reads only when the story says so.
    is_slow: bool,
}

struct World<'a> {
    source: Source<'a>,
    settings: Settings,
    broker: Broker,
    connections: [Option<Connection>; 6],
    stored: Stored,
    clock: Millis,
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut source = Source::with_bulk(data);
    let settings = Settings {
        id_prefixes: !source.one_in(4),
        unanswered_ask_ms: source.pick(&[None, Some(0), Some(1000)]),
        mail_ms: source.pick(&[None, None, Some(1000), Some(0)]),
        mail_per_recipient: source.pick(&[1000, 1000, 2]),
        mail_bytes: source.pick(&[64 * MIB, 64 * MIB, 2000]),
        loop_limit: source.pick(&[20, 1, 0]),
        ..Settings::default()
    };
    trace(format_args!("{settings:?}"), b"");
    let broker = Broker::new(settings.clone(), Ok(Stored::default()), ids(0), at(0));
    let mut world = World {
        source,
        settings,
        broker,
        connections: Default::default(),
        stored: Stored::default(),
        clock: 0,
    };
    let has_slow_store = world.source.one_in(3);
    world.seat_regulars();
    while !world.source.is_empty() {
        world.step();
        if !has_slow_store {
            world.commit();
        }
        world.follow_up();
    }
    (0..world.connections.len()).for_each(|slot| world.end(slot, true));
    world.follow_up();
    world.clock += 1000;
    world.broker.handle_timeout(at(world.clock));
    while let Some(_writes) = world.broker.take_writes() {
        world.broker.handle_stored(Ok(()), at(world.clock));
    }
    assert!(
        world.broker.idle_deadline().is_some(),
        "a session has outlived its connection"
    );
});

/// If this is a list of claims, no path in it has two holders.
fn judge_claims(result: &[u8]) {
    let claims: Vec<HeldClaim> = serde_json::from_slice(result).unwrap_or_default();
    let mut holders = BTreeMap::new();
    for HeldClaim { claim, holder, .. } in &claims {
        for path in &claim.paths {
            let first = *holders.entry(path).or_insert(&holder.id);
            assert_eq!(*first, holder.id, "{path:?} has two holders");
        }
    }
}

impl World<'_> {
    fn step(&mut self) {
        let (slot, action) = (
            self.source.below(self.connections.len()),
            self.source.below(32),
        );
        let source = &mut self.source;
        match (action, &mut self.connections[slot]) {
            (22..25, _) => {
                self.clock += source.pause();
                trace(format_args!("clock {}", self.clock), b"");
                self.broker.handle_timeout(at(self.clock));
                (0..self.connections.len()).for_each(|slot| self.serve(slot));
            }
            (25..28, _) => self.commit(),
            (31, _) if source.one_in(2) => self.restart(),
            (_, None) => {
                let (register, dialect) = source.pick(DIALECTS);
                let register = (!source.one_in(32)).then(|| source.payload(register));
                self.connect(slot, register, dialect);
            }
            (28 | 29, _) => self.end(slot, action == 28),
            (30, _) => {
                let bytes = source.cut();
                self.read(slot, bytes);
            }
            (_, Some(connection)) => {
                match action {
                    31 if source.one_in(2) => connection.up.write(source.raw()),
                    31 => connection.up.write_frame(source.raw()),
                    _ => {
                        let templates = match action {
                            ..10 => COMMON,
                            21 => source.pick(&[NATIVE, PI, BRIDGE, MIRROR, RARE, RARE]),
                            _ => connection.dialect,
                        };
                        let template = source.pick(templates);
                        connection.up.write_frame(&source.payload(template));
                    }
                }
                self.deliver(slot);
            }
        }
    }

    /// Starts the story with sessions that can reach each other, which chance would seldom arrange.
    fn seat_regulars(&mut self) {
        for (slot, name) in ["ann", "bob", "cy", "dee"].into_iter().enumerate() {
            let (extra, dialect) = self.source.pick(&[
                (r#""native":{"key":"kN","states":true}"#, NATIVE),
                (r#""native":{"key":"kN","states":true}"#, NATIVE),
                (r#""native":{"key":"kN"}"#, NATIVE),
                (r#""native":{"key":"kN","states":true,"desk":"g"}"#, NATIVE),
                (r#""native":{"key":"kN","remote":"N@box"}"#, NATIVE),
                (
                    r#""native":{"key":"kN","states":true,"remote":"N@box"}"#,
                    NATIVE,
                ),
                (
                    r#""native":{"key":"kN","states":true,"mirrored":true}"#,
                    NATIVE,
                ),
                (r#""sessionId":"sN""#, PI),
                (r#""x":0"#, COMMON),
            ]);
            let register = REGULAR
                .replace("NAME", name)
                .replace("EXTRA", extra)
                .replace('N', &slot.to_string());
            self.connect(slot, Some(register.into()), dialect);
        }
        if self.source.one_in(2) {
            let register = REGULAR.replace(
                "EXTRA",
                r#""native":{"key":"link","hidden":true,"gateway":true}"#,
            );
            self.connect(4, Some(register.into()), BRIDGE);
        }
        if self.source.one_in(4) {
            let register = REGULAR.replace(
                "EXTRA",
                r#""native":{"key":"mirror","hidden":true,"mirror":true}"#,
            );
            self.connect(5, Some(register.into()), MIRROR);
        }
    }

    fn connect(
        &mut self,
        slot: usize,
        register: Option<Vec<u8>>,
        dialect: &'static [&'static str],
    ) {
        let (mut up, down) = (Pipe::new(MAX_REQUEST_BYTES), Pipe::new(MAX_REPLY_BYTES));
        register.inspect(|register| up.write_frame(register));
        let (id, is_slow) = (self.broker.open(), self.source.one_in(4));
        self.connections[slot] = Some(Connection {
            id,
            dialect,
            up,
            down,
            stage: Stage::Registering,
            is_pi: false,
            is_slow,
        });
        self.deliver(slot);
    }

    /// Moves a connection's bytes to the broker in pieces. The last may stay behind until the next time.
    fn deliver(&mut self, slot: usize) {
        while self.connections[slot]
            .as_mut()
            .is_some_and(|connection| connection.up.deliver(self.source.cut()))
        {
            self.serve(slot);
            if self.source.one_in(16) {
                break;
            }
        }
    }

    /// Hands the broker a connection's frames until it has to wait.
    fn serve(&mut self, slot: usize) {
        while let Some(connection) = &self.connections[slot] {
            let (id, now) = (connection.id, at(self.clock));
            let flow = match connection
                .up
                .peek()
                .map(|payload| payload.map(<[u8]>::to_vec))
            {
                Ok(None) => return,
                Ok(Some(payload)) => self.handle_frame(slot, &payload),
                Err(excess) => self.broker.handle_oversized(id, excess, now),
            };
            match flow {
                Flow::Next => self.connections[slot].as_mut().unwrap().up.advance(),
                Flow::Wait(until) => {
                    return assert!(
                        until.is_none_or(|time| time > now.steady),
                        "a wait would spin"
                    );
                }
                Flow::Close => self.end(slot, true),
            }
        }
    }

    fn handle_frame(&mut self, slot: usize, payload: &[u8]) -> Flow {
        let text = json::decode(payload);
        let request = Request::parse(&text).ok();
        // These change what the connection may be sent, so what it was sent before is judged first.
        if let Some(
            Request::Register(_) | Request::Unregister | Request::Pi(_) | Request::CancelAsk { .. },
        ) = request
        {
            self.read(slot, usize::MAX);
        }
        let connection = self.connections[slot].as_mut().unwrap();
        trace(format_args!("{slot} writes"), payload);
        let flow = self
            .broker
            .handle_frame(connection.id, payload, at(self.clock));
        match (request, connection.stage) {
            _ if matches!(flow, Flow::Wait(_)) => {}
            (Some(Request::Register(register)), Stage::Registering) => {
                connection.is_pi |=
                    !register.session_id.is_absent() || !register.scope_id.is_absent();
            }
            (Some(Request::Pi(_) | Request::CancelAsk { .. }), Stage::Plain) => {
                connection.is_pi = true
            }
            (Some(Request::Unregister), _) => {
                self.read(slot, usize::MAX);
                self.connections[slot].as_mut().unwrap().stage = Stage::Registering;
            }
            _ => {}
        }
        flow
    }

    /// Has a client read up to this many bytes, and judges its frames.
    fn read(&mut self, slot: usize, mut bytes: usize) {
        let Some(connection) = &mut self.connections[slot] else {
            return;
        };
        while bytes > 0
            && let output @ [_, ..] = self.broker.output(connection.id)
        {
            let count = output.len().min(bytes);
            connection.down.write(&output[..count]);
            self.broker
                .handle_written(connection.id, count, at(self.clock));
            bytes -= count;
        }
        connection.down.deliver(usize::MAX);
        while let Some(payload) = connection.down.peek().expect("a client can read the frame") {
            trace(format_args!("    {slot} reads"), payload);
            let text = require_json(payload);
            assert!(
                !connection.is_pi || text.len() <= pi::MAX_FRAME_BYTES,
                "{} bytes for pi: {text:.300}",
                text.len()
            );
            match BrokerFrame::parse(text, connection.stage) {
                Ok(BrokerFrame::Registered(registered)) => {
                    connection.stage = if registered.native.is_none() {
                        Stage::Plain
                    } else {
                        Stage::Native
                    };
                }
                Ok(BrokerFrame::Unknown | BrokerFrame::Held(_) | BrokerFrame::RecipientLeft(_)) => {
                    assert!(
                        connection.is_pi || text.starts_with(r#"{"type":"health_ok""#),
                        "a client got a frame that is not of its dialect: {text:.300}"
                    )
                }
                Ok(BrokerFrame::TeamAnswer(TeamAnswer {
                    outcome: Ok(value), ..
                })) => judge_claims(value.as_bytes()),
                Ok(_) => {}
                Err(_) if connection.is_pi => {}
                Err(problem) => panic!("{problem}: {text:.2000}"),
            }
            self.source
                .learn(text, ["sessionId", "capability", "mail", "ticket"]);
            connection.down.advance();
        }
        assert!(
            bytes == 0 || connection.down.is_drained(),
            "the output ends inside a frame"
        );
    }

    fn end(&mut self, slot: usize, flushes: bool) {
        let Some(Connection { id, .. }) = self.connections[slot] else {
            return;
        };
        trace(format_args!("{slot} ends"), b"");
        self.broker.handle_end(id, at(self.clock));
        if flushes {
            self.read(slot, usize::MAX);
        }
        self.broker.release(id);
        self.connections[slot] = None;
    }

    /// What the server does after every event.
    fn follow_up(&mut self) {
        let mut turns = 0..100_000;
        while let Some(ready) = self.broker.poll_ready() {
            turns.next().expect("the broker comes to rest");
            let slot = self.connections.iter().position(|connection| {
                connection
                    .as_ref()
                    .is_some_and(|connection| connection.id == ready)
            });
            let slot = slot.expect("only an open connection is ready");
            if self.connections[slot]
                .as_ref()
                .is_some_and(|connection| !connection.is_slow)
            {
                self.read(slot, usize::MAX);
            }
            self.serve(slot);
        }
        for alert in self.broker.take_alerts() {
            require_json(alert.as_bytes());
        }
        let lines = std::mem::take(&mut self.broker.history().expect("history is on").lines);
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            let line = require_json(line);
            assert!(
                line.starts_with('{') && line.ends_with("}\n") && !line.contains('\r'),
                "not one line: {line}"
            );
        }
    }

    fn commit(&mut self) {
        let Some(writes) = self.broker.take_writes() else {
            return;
        };
        let fails = self.source.one_in(8);
        trace(
            format_args!("the store {}", if fails { "fails" } else { "commits" }),
            b"",
        );
        for write in writes {
            if let Write::PutMail(mail) = &write {
                let from = require_json(mail.from.as_bytes());
                let message = require_json(&mail.message);
                let loaded =
                    Mail::parse(mail.dedup_key, mail.to.clone(), from, message, mail.expires);
                let loaded = loaded.map(|it| Mail {
                    shared_body: mail.shared_body,
                    ..it
                });
                assert_eq!(loaded.as_ref(), Some(mail), "stored mail loads as it was");
            }
            if !fails {
                self.stored.apply(write);
            }
        }
        let outcome = if fails {
            Err(Code::MailFailed.error("the disk is full"))
        } else {
            Ok(())
        };
        self.broker.handle_stored(outcome, at(self.clock));
    }

    fn restart(&mut self) {
        trace(format_args!("the broker restarts"), b"");
        let is_readable = !self.source.one_in(8);
        let stored = is_readable
            .then(|| self.stored.clone())
            .ok_or_else(|| Code::MailFailed.error("unreadable"));
        self.clock += 1;
        self.broker = Broker::new(
            self.settings.clone(),
            stored,
            ids(self.clock),
            at(self.clock),
        );
        self.connections = Default::default();
    }
}
