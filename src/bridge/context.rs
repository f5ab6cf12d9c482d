//! What all parts of a bridge share: where it is, the state of its server, and the one queue of actions.

use std::collections::VecDeque;

use uuid::Uuid;

use super::Config;
use super::action::{Action, ProxyPresence, ProxyRegistration};
use super::input::ServerState;
use super::names::Subjects;
use crate::proxies::{ProxyAction, ProxyActions};

pub struct Context {
    machine: String,
    subjects: Subjects,
    server_address: String,
    server: ServerState,
    actions: VecDeque<Action>,
    new_nonce: Box<dyn FnMut() -> Uuid>,
}

impl Context {
    pub(super) fn new(
        config: &Config,
        server: ServerState,
        new_nonce: Box<dyn FnMut() -> Uuid>,
    ) -> Self {
        Self {
            machine: config.machine.clone(),
            subjects: Subjects::new(&config.group, &config.machine),
            server_address: config.server_address.clone(),
            server,
            actions: VecDeque::new(),
            new_nonce,
        }
    }

    /// This machine's name.
    pub fn machine(&self) -> &str {
        &self.machine
    }

    pub fn subjects(&self) -> &Subjects {
        &self.subjects
    }

    pub fn server_address(&self) -> &str {
        &self.server_address
    }

    pub fn is_connected(&self) -> bool {
        self.server.is_connected
    }

    pub fn max_payload(&self) -> usize {
        self.server.max_payload
    }

    pub fn set_server(&mut self, server: ServerState) {
        self.server = server;
    }

    pub fn push(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn extend(&mut self, actions: Vec<Action>) {
        self.actions.extend(actions);
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }
}

impl ProxyActions for Context {
    fn push_action(&mut self, action: ProxyAction) {
        let action = match action {
            ProxyAction::Open {
                proxy,
                origin,
                peer,
                visibility,
            } => Action::OpenProxy {
                proxy,
                registration: ProxyRegistration::new(&origin, peer, visibility, (self.new_nonce)()),
            },
            ProxyAction::Update {
                proxy,
                origin,
                peer,
            } => Action::UpdateProxy {
                proxy,
                presence: ProxyPresence::new(&origin, peer),
            },
            ProxyAction::Close(proxy) => Action::CloseProxy(proxy),
        };
        self.push(action);
    }
}
