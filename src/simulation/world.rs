//! A broker, a store and clients, joined by connections that move one frame at a time.

use std::collections::VecDeque;

use crate::broker::stored::{Stored, Write};
use crate::broker::{Broker, ConnectionId, Flow, Settings};
use crate::client::{Client, Registration, Role};
use crate::testing::{at, ids};
use crate::time::{Millis, Now};
use crate::wire::codec::FrameReader;
use crate::wire::frames::SessionInfo;

/// Rewrites or drops a frame on its way.
pub type Sabotage = fn(&str) -> Option<String>;

/// One connection. Each end learns of a break only once it has read what is in flight to it.
struct Connection {
    /// `None` once the broker has let go of it.
    broker_end: Option<ConnectionId>,
    /// `None` once the client has.
    client: Option<usize>,
    is_broken: bool,
    up: VecDeque<String>,
    down: VecDeque<String>,
}

pub struct World {
    pub clients: Vec<Client>,
    pub clock: Millis,
    broker: Broker,
    stored: Stored,
    unwritten: Vec<Write>,
    connections: Vec<Connection>,
    sabotage: Option<Sabotage>,
}

impl World {
    pub fn new(sabotage: Option<Sabotage>) -> Self {
        let broker = Broker::new(Settings::default(), Ok(Stored::default()), ids(0), at(0));
        Self {
            clients: Vec::new(),
            clock: 0,
            broker,
            stored: Stored::default(),
            unwritten: Vec::new(),
            connections: Vec::new(),
            sabotage,
        }
    }

    pub fn now(&self) -> Now {
        at(self.clock)
    }

    pub fn add_client(&mut self, name: &str) {
        let session = SessionInfo {
            name: Some(name.into()),
            cwd: "/".into(),
            ..SessionInfo::default()
        };
        let registration = Registration::new(&session, Role::Agent);
        let seed = self.clients.len() as u64 + 1;
        let client = Client::new(registration, ids(seed), self.now()).unwrap();
        self.clients.push(client);
        self.connect(self.clients.len() - 1);
    }

    pub fn connection_count(&self) -> usize {
        self.connections.len()
    }

    pub fn reconnect(&mut self, client: usize) -> bool {
        let needs_connection = self.clients[client].needs_connection();
        let now = self.now();
        if needs_connection {
            self.connect(client);
            self.clients[client].handle_new_connection(now);
        }
        needs_connection
    }

    /// All that the broker had not written, and the store not committed, is gone.
    pub fn crash(&mut self) {
        self.broker = Broker::new(
            Settings::default(),
            Ok(self.stored.clone()),
            ids(self.clock << 8),
            self.now(),
        );
        self.unwritten.clear();
        for connection in &mut self.connections {
            connection.broker_end = None;
            connection.is_broken = true;
        }
    }

    /// Breaks a connection. In each direction, only the first `spared` frames in flight still arrive.
    pub fn cut(&mut self, connection: usize, spared: [usize; 2]) {
        let connection = &mut self.connections[connection];
        connection.is_broken = true;
        connection.up.truncate(spared[0]);
        connection.down.truncate(spared[1]);
    }

    /// Has the broker take a connection's next frame. Returns whether anything happened.
    pub fn broker_reads(&mut self, connection: usize) -> bool {
        let now = self.now();
        let connection = &mut self.connections[connection];
        if let Some(client) = connection.client
            && !connection.is_broken
        {
            let output = self.clients[client].output();
            let mut reader = FrameReader::new(usize::MAX);
            while !output.is_empty() {
                reader.input().extend_from_slice(output.front());
                output.advance(output.front().len());
            }
            connection.up.extend(frames(reader, self.sabotage));
            connection.is_broken =
                self.clients[client].is_leaving() || self.clients[client].is_closed();
        }
        let Some(id) = connection.broker_end else {
            return false;
        };
        match connection
            .up
            .front()
            .map(|frame| self.broker.handle_frame(id, frame.as_bytes(), now))
        {
            Some(Flow::Next) => drop(connection.up.pop_front()),
            Some(Flow::Wait(_)) => return false,
            None if !connection.is_broken => return false,
            Some(Flow::Close) | None => {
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
        let Some(id) = connection
            .broker_end
            .filter(|&id| !self.broker.output(id).is_empty())
        else {
            return false;
        };
        let mut reader = FrameReader::new(usize::MAX);
        while let output @ [_, ..] = self.broker.output(id) {
            reader.input().extend_from_slice(output);
            self.broker.handle_written(id, output.len(), now);
        }
        if !connection.is_broken {
            connection.down.extend(frames(reader, self.sabotage));
        }
        true
    }

    pub fn client_reads(&mut self, connection: usize) -> bool {
        let now = self.now();
        let connection = &mut self.connections[connection];
        let Some(client) = connection.client.map(|client| &mut self.clients[client]) else {
            return false;
        };
        match connection.down.pop_front() {
            Some(frame) => client.handle_frame(frame.as_bytes(), now),
            None if connection.is_broken => {
                client.handle_end(None, now);
                connection.client = None;
            }
            None => return false,
        }
        true
    }

    pub fn commit(&mut self) -> bool {
        self.unwritten.extend(self.broker.take_writes());
        let has_writes = !self.unwritten.is_empty();
        let mut held = Vec::new();
        for write in self.unwritten.drain(..) {
            if let Write::Hold(record) = &write {
                held.push(record.dedup_key.key);
            }
            self.stored.apply(write);
        }
        self.broker.handle_stored(&held, Ok(()), at(self.clock));
        has_writes
    }

    pub fn wait(&mut self, time: Millis) {
        self.clock += time;
        let now = self.now();
        self.broker.handle_timeout(now);
        for client in &mut self.clients {
            client.handle_timeout(now);
        }
        self.connections
            .retain(|connection| connection.broker_end.is_some() || connection.client.is_some());
    }

    fn connect(&mut self, client: usize) {
        self.connections.push(Connection {
            broker_end: Some(self.broker.open()),
            client: Some(client),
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
