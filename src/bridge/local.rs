//! One listing of the group's local sessions, and what follows from it.

use super::action::Action;
use super::format::{Edge, Instance, MAX_SESSIONS, Roster};
use super::names::Target;
use crate::error::Code;
use crate::proxies::Peer;

#[derive(Debug, Clone)]
pub struct LocalSession {
    pub peer: Peer,
    pub is_listed: bool,
    pub asks: Vec<OpenAsk>,
}

#[derive(Debug, Clone)]
pub struct OpenAsk {
    /// The asked session's id at the local broker.
    pub asked_id: String,
    /// What to call the asked session.
    pub asked_label: String,
    pub message_id: String,
    /// Whether the asker answers nothing until it has its reply.
    pub is_blocking: bool,
}

pub struct LocalSessions {
    machine: String,
    sessions: Vec<LocalSession>,
}

impl LocalSessions {
    pub fn new(machine: &str, sessions: Vec<LocalSession>) -> Self {
        Self {
            machine: machine.into(),
            sessions,
        }
    }

    pub fn peer(&self, id: &str) -> Option<&Peer> {
        self.sessions
            .iter()
            .map(|session| &session.peer)
            .find(|peer| peer.id == id)
    }

    pub fn roster(&self, instance: &Instance) -> Roster {
        let listed = self.sessions.iter().filter(|session| session.is_listed);
        Roster {
            instance: instance.clone(),
            sessions: listed
                .take(MAX_SESSIONS)
                .map(|session| session.peer.clone().bounded())
                .collect(),
            waits: self.edges(),
            gone: false,
        }
    }

    /// The waits that could be part of a cycle across machines: none, unless a session waits for another machine.
    pub fn edges(&self) -> Vec<Edge> {
        let blocking = || self.asks().filter(|(_, ask)| ask.is_blocking);
        if !blocking().any(|(_, ask)| Target::of_proxy(&ask.asked_id).is_some()) {
            return Vec::new();
        }
        blocking()
            .map(|(asker, ask)| Edge {
                from: self.global_id(&asker.id),
                to: self.global_id(&ask.asked_id),
                message_id: ask.message_id.clone(),
            })
            .collect()
    }

    /// Ends every ask to a session of a machine that has dropped off.
    pub fn end_asks_to(&self, machine: &str, cause: &str) -> Vec<Action> {
        let mut actions = Vec::new();
        for (asker, ask) in self.asks() {
            if Target::of_proxy(&ask.asked_id).is_some_and(|asked| asked.machine == machine) {
                let reason = format!(
                    "Session \"{}\" cannot answer. The machine \"{machine}\" has dropped off: {cause}",
                    ask.asked_label
                );
                actions.push(Action::EndAsk {
                    asker: asker.id.clone(),
                    message_id: ask.message_id.clone(),
                    why: Code::RecipientLeft.error(reason),
                });
            }
        }
        actions
    }

    fn asks(&self) -> impl Iterator<Item = (&Peer, &OpenAsk)> {
        self.sessions
            .iter()
            .flat_map(|session| session.asks.iter().map(|ask| (&session.peer, ask)))
    }

    /// The session that an id at the local broker stands for, as all machines write it.
    fn global_id(&self, id: &str) -> String {
        match Target::of_proxy(id) {
            Some(Target { local, machine, .. }) => format!("{local}@{machine}"),
            None => format!("{id}@{}", self.machine),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bridge::tests::fixtures::{blocking_ask, instance, session};

    fn sessions() -> LocalSessions {
        let mut alice = session("alice");
        alice.asks.push(blocking_ask("b+0123abcd@box", "remote"));
        alice.asks.push(blocking_ask("c@box", "local"));
        let mut command = session("command");
        command.is_listed = false;
        command.asks.push(OpenAsk {
            is_blocking: false,
            ..blocking_ask("b+0123abcd@box", "detached")
        });
        LocalSessions::new("laptop", vec![alice, command])
    }

    #[test]
    fn a_roster_has_the_listed_sessions_and_the_blocking_asks() {
        let roster = sessions().roster(&instance(1));
        assert_eq!(roster.sessions, [session("alice").peer]);
        let asked: Vec<_> = roster.waits.iter().map(|edge| &edge.to).collect();
        assert_eq!(asked, ["b@box", "c@box@laptop"]);
    }

    #[test]
    fn a_machine_that_drops_off_ends_all_asks_to_its_proxy_sessions() {
        let actions = sessions().end_asks_to("box", "it is off");
        let [
            Action::EndAsk {
                message_id: first, ..
            },
            Action::EndAsk {
                message_id: second, ..
            },
        ] = &actions[..]
        else {
            panic!("{actions:?}");
        };
        assert_eq!([first, second], ["remote", "detached"]);
        assert!(sessions().end_asks_to("cloud", "it is off").is_empty());
    }
}
