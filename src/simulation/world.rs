//! A broker, a store and clients, joined by connections that move one frame at a time.
//!
//! With `SIMULATION_TRACE` set, every frame and fault is printed.

use std::collections::VecDeque;
use std::sync::LazyLock;

use serde_json::Value;

use crate::broker::stored::{Stored, Write};
use crate::broker::{Broker, ConnectionId, Flow, Settings};
use crate::client::{Client, Registration, Role};
use crate::error::Code;
use crate::testing::{at, ids};
use crate::time::{Millis, Now};
use crate::wire::codec::FrameReader;
use crate::wire::frames::{RegisterFrame, SessionInfo, Status};
use crate::wire::write::Json;

/// A process that lives gets to its connection this often, so it resumes before the broker gives it up.
pub const TURN_MS: Millis = 250;

/// Rewrites or drops a frame on its way, or a state or a claim that a new broker loads.
pub type Sabotage = fn(&str) -> Option<String>;

/// The rule that a story has broken, if any.
pub type Verdict = Result<(), String>;

/// A process, by its index among those of its kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Process {
    Ours(usize),
    Old(usize),
}

/// A client of the reference's, which acks nothing and ends with its connection.
#[derive(Default)]
pub struct OldClient {
    pub output: Vec<String>,
    /// The frames that it has read, and not yet acted on.
    pub input: Vec<String>,
    /// All that its socket has taken, read or not.
    pub written: Vec<String>,
    pub is_closed: bool,
}

/// One connection. Each end learns of a break only once it has read what is in flight to it.
struct Connection {
    /// `None` once the broker has let go of it.
    broker_end: Option<ConnectionId>,
    /// `None` once the client has.
    client: Option<Process>,
    is_broken: bool,
    up: VecDeque<String>,
    down: VecDeque<String>,
}

pub struct World {
    pub clients: Vec<Client>,
    pub old_clients: Vec<OldClient>,
    pub clock: Millis,
    /// While it is set, every commit fails.
    pub is_disk_full: bool,
    broker: Broker,
    brokers_started: u64,
    stored: Stored,
    /// The batch that the store is working on.
    batch: Option<Vec<Write>>,
    connections: Vec<Connection>,
    sabotage: Option<Sabotage>,
}

pub fn trace(event: std::fmt::Arguments<'_>) {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("SIMULATION_TRACE").is_some());
    if *IS_ON {
        println!("{event}");
    }
}

impl World {
    pub fn new(sabotage: Option<Sabotage>) -> Self {
        Self {
            clients: Vec::new(),
            old_clients: Vec::new(),
            clock: 0,
            is_disk_full: false,
            broker: Broker::new(Settings::default(), Ok(Stored::default()), ids(0), at(0)),
            brokers_started: 1,
            stored: Stored::default(),
            batch: None,
            connections: Vec::new(),
            sabotage,
        }
    }

    pub fn now(&self) -> Now {
        at(self.clock)
    }

    pub fn statuses(&self) -> impl Iterator<Item = Status<'_>> {
        self.broker.statuses()
    }

    pub fn add_client(&mut self, name: &str, role: Role) -> Process {
        let registration = Registration::new(&self.session(name), role);
        let process = Process::Ours(self.clients.len());
        let seed = self.clients.len() as u64 + 1;
        let client = Client::new(registration, ids(seed), self.now()).unwrap();
        self.clients.push(client);
        self.connect(process);
        process
    }

    pub fn add_old_client(&mut self, name: &str) -> Process {
        let register = RegisterFrame {
            session: &Json::of(self.session(name)),
            claim: None,
            owner_token: None,
            native: None,
        };
        let process = Process::Old(self.old_clients.len());
        self.old_clients.push(OldClient {
            output: vec![Json::of(register).into_string()],
            ..OldClient::default()
        });
        self.connect(process);
        process
    }

    pub fn connection_count(&self) -> usize {
        self.connections.len()
    }

    pub fn reconnect(&mut self, client: usize) -> bool {
        let needs_connection = self.clients[client].needs_connection();
        let now = self.now();
        if needs_connection {
            self.connect(Process::Ours(client));
            self.clients[client].handle_new_connection(now);
        }
        needs_connection
    }

    /// All that the broker had not written, and the store not committed, is gone.
    pub fn crash(&mut self) {
        trace(format_args!("the broker ends"));
        self.batch = None;
        self.brokers_started += 1;
        self.broker = Broker::new(
            Settings::default(),
            Ok(self.load()),
            ids(self.brokers_started << 32),
            self.now(),
        );
        for connection in &mut self.connections {
            connection.broker_end = None;
            connection.is_broken = true;
        }
    }

    /// A crash between a commit and the news of it.
    pub fn crash_after_commit(&mut self) {
        self.start_commit();
        if let Some(batch) = self.batch.take() {
            self.apply(batch);
        }
        self.crash();
    }

    /// The broker exits in good order, and another starts.
    pub fn restart(&mut self) {
        let mut writes = self.batch.take().unwrap_or_default();
        writes.append(&mut self.broker.take_last_writes());
        self.apply(writes);
        for connection in 0..self.connections.len() {
            self.broker_writes(connection);
        }
        self.crash();
    }

    /// Breaks a connection. In each direction, only the first `spared` frames in flight still arrive.
    pub fn cut(&mut self, connection: usize, spared: [usize; 2]) {
        let connection = &mut self.connections[connection];
        trace(format_args!("cut {:?}", connection.client));
        connection.is_broken = true;
        connection.up.truncate(spared[0]);
        connection.down.truncate(spared[1]);
    }

    /// Breaks a process's connection, with all that is in flight.
    pub fn cut_off(&mut self, process: Process) {
        for connection in 0..self.connections.len() {
            if self.connections[connection].client == Some(process) {
                self.cut(connection, [0, 0]);
            }
        }
    }

    /// What the process has written still arrives, and further writes to it fail.
    pub fn kill(&mut self, process: Process) {
        trace(format_args!("kill {process:?}"));
        match process {
            Process::Ours(client) => self.clients[client].close(None),
            Process::Old(client) => self.old_clients[client].is_closed = true,
        }
        for connection in &mut self.connections {
            if connection.client == Some(process) {
                connection.client = None;
                connection.is_broken = true;
            }
        }
    }

    /// Whether no frame waits for the broker, and it knows of every connection's end.
    pub fn is_drained(&self) -> bool {
        let mut open = self.connections.iter().filter(|it| it.broker_end.is_some());
        open.all(|connection| connection.up.is_empty() && !connection.is_broken)
    }

    /// Moves what can move without a fault or a pause, once. Returns whether anything did.
    pub fn move_all(&mut self) -> bool {
        let mut moved = self.commit();
        for connection in 0..self.connections.len() {
            for part in [Self::broker_reads, Self::broker_writes, Self::client_reads] {
                while part(self, connection) {
                    moved = true;
                }
            }
        }
        moved | self.commit()
    }

    /// Has the broker take a connection's next frame. Returns whether anything happened.
    pub fn broker_reads(&mut self, connection: usize) -> bool {
        self.client_writes(connection);
        let now = self.now();
        let connection = &mut self.connections[connection];
        let Some(id) = connection.broker_end else {
            return false;
        };
        let flow = match connection.up.front() {
            Some(frame) => self.broker.handle_frame(id, frame.as_bytes(), now),
            None if !connection.is_broken || self.broker.awaits_store(id) => return false,
            None => Flow::Close,
        };
        match flow {
            Flow::Next => {
                let frame = connection.up.pop_front().unwrap();
                trace(format_args!("{:?} > {frame}", connection.client));
            }
            Flow::Wait(_) => return false,
            Flow::Close => {
                trace(format_args!("{:?} > end of {id:?}", connection.client));
                self.broker.handle_end(id, now);
                self.broker.release(id);
                connection.broker_end = None;
                connection.is_broken = true;
            }
        }
        true
    }

    pub fn broker_writes(&mut self, connection: usize) -> bool {
        let now = self.now();
        let connection = &mut self.connections[connection];
        let Some(id) = connection.broker_end else {
            return false;
        };
        if self.broker.output(id).is_empty() {
            return false;
        }
        if connection.is_broken {
            self.broker.handle_write_failure(id);
        }
        let mut reader = FrameReader::new(usize::MAX);
        while let output @ [_, ..] = self.broker.output(id) {
            reader.input().extend_from_slice(output);
            self.broker.handle_written(id, output.len(), now);
        }
        if !connection.is_broken {
            let frames = frames(reader, self.sabotage);
            if let Some(Process::Old(client)) = connection.client {
                self.old_clients[client].written.extend_from_slice(&frames);
            }
            connection.down.extend(frames);
        }
        true
    }

    pub fn client_reads(&mut self, connection: usize) -> bool {
        let now = self.now();
        let connection = &mut self.connections[connection];
        let Some(process) = connection.client else {
            return false;
        };
        let frame = connection.down.pop_front();
        match &frame {
            Some(frame) => trace(format_args!("    {process:?} < {frame}")),
            None if connection.is_broken => connection.client = None,
            None => return false,
        }
        match (process, frame) {
            (Process::Ours(client), Some(frame)) => {
                self.clients[client].handle_frame(frame.as_bytes(), now);
            }
            (Process::Ours(client), None) => self.clients[client].handle_end(None, now),
            (Process::Old(client), Some(frame)) => self.old_clients[client].input.push(frame),
            (Process::Old(client), None) => self.old_clients[client].is_closed = true,
        }
        true
    }

    /// Gives the store its next batch, unless it has one.
    pub fn start_commit(&mut self) {
        if self.batch.is_none() {
            self.batch = self.broker.take_writes();
        }
    }

    /// Has the store finish a batch, if there is one.
    pub fn commit(&mut self) -> bool {
        self.start_commit();
        let Some(batch) = self.batch.take() else {
            return false;
        };
        self.apply(batch);
        let outcome = if self.is_disk_full {
            Err(Code::MailFailed.error("the disk is full"))
        } else {
            Ok(())
        };
        trace(format_args!("commit {outcome:?}"));
        self.broker.handle_stored(outcome, self.now());
        true
    }

    /// Lets time pass. Only those whose deadline has come are woken.
    pub fn wait(&mut self, time: Millis) {
        self.clock += time;
        trace(format_args!("clock {}", self.clock));
        let now = self.now();
        let is_due = |deadline: Option<Millis>| deadline.is_some_and(|due| due <= now.steady);
        if is_due(self.broker.poll_timeout()) {
            self.broker.handle_timeout(now);
        }
        for client in &mut self.clients {
            if is_due(client.poll_timeout()) {
                client.handle_timeout(now);
            }
        }
        self.connections
            .retain(|connection| connection.broker_end.is_some() || connection.client.is_some());
    }

    fn load(&self) -> Stored {
        let mut stored = self.stored.clone();
        if let Some(sabotage) = self.sabotage {
            let states = stored.states.iter_mut().map(|(_, state)| state);
            for entry in states.chain(stored.team.values_mut()) {
                *entry = sabotage(entry).unwrap_or_default();
            }
        }
        stored
    }

    /// As the real store does, it keeps the writes that the broker does not repeat through a failure.
    fn apply(&mut self, batch: Vec<Write>) {
        for write in batch {
            if !self.is_disk_full || !write.is_repeated_by_broker() {
                self.stored.apply(write);
            }
        }
    }

    fn client_writes(&mut self, connection: usize) {
        let connection = &mut self.connections[connection];
        match connection.client {
            _ if connection.is_broken => {}
            Some(Process::Ours(client)) => {
                let client = &mut self.clients[client];
                let output = client.output();
                if !output.is_empty() {
                    let mut reader = FrameReader::new(usize::MAX);
                    while !output.is_empty() {
                        reader.input().extend_from_slice(output.front());
                        output.advance(output.front().len());
                    }
                    connection.up.extend(frames(reader, self.sabotage));
                }
                connection.is_broken = client.is_leaving() || client.is_closed();
            }
            Some(Process::Old(client)) => {
                connection
                    .up
                    .extend(self.old_clients[client].output.drain(..));
            }
            None => {}
        }
    }

    fn session(&self, name: &str) -> SessionInfo {
        SessionInfo {
            name: Some(name.into()),
            cwd: "/".into(),
            pid: (self.clients.len() + self.old_clients.len()) as u32,
            ..SessionInfo::default()
        }
    }

    fn connect(&mut self, process: Process) {
        self.connections.push(Connection {
            broker_end: Some(self.broker.open()),
            client: Some(process),
            is_broken: false,
            up: VecDeque::new(),
            down: VecDeque::new(),
        });
    }
}

fn frames(mut reader: FrameReader, sabotage: Option<Sabotage>) -> Vec<String> {
    let mut frames = Vec::new();
    while let Some(payload) = reader.peek().unwrap() {
        let frame = str::from_utf8(payload).unwrap();
        let arriving = match sabotage {
            Some(sabotage) => sabotage(frame),
            None => Some(frame.into()),
        };
        if let Some(frame) = arriving {
            frames.push(frame);
        }
        reader.advance();
    }
    frames
}

pub fn parse(record: &Json) -> Value {
    serde_json::from_slice(record.as_bytes()).unwrap()
}

/// A story's messages have numbers for ids, and the broker's notices do not.
pub fn number(id: &Value) -> Option<usize> {
    id.as_str()?.parse().ok()
}
