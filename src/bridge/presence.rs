//! Who is on which machine. Each link publishes its roster when it changes, and once a second as a sign of life.

use std::time::Duration;

use async_nats::{Message, Subscriber};
use futures_util::StreamExt as _;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::cycles::Suspects;
use super::format::{Edge, Peer, Roster, encode};
use super::names::{Subjects, Target};
use super::{Bridge, name_in_use};
use crate::address::presence::Presence;
use crate::driver::async_client::{Row, Scope};
use crate::error::{Code, Error};

const BEAT: Duration = Duration::from_secs(1);
/// A machine that has been silent for this long has dropped off.
const SILENCE: Duration = Duration::from_secs(8);
/// Changes that follow each other this closely share a roster.
const GATHER: Duration = Duration::from_millis(20);
const MAX_SESSIONS: usize = 1000;

/// Another machine, as last heard of.
pub struct Machine {
    pub roster: Roster,
    pub heard_at: Instant,
}

impl Bridge<'_> {
    pub(super) fn is_up(&self, machine: &str) -> bool {
        self.machines.borrow().contains_key(machine)
    }

    pub(super) async fn keep_presence(&self, mut rosters: Subscriber) -> Result<(), Error> {
        let (mut beats, mut suspects, mut state) =
            (interval(BEAT), Suspects::default(), String::new());
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                // Rosters that have piled up must be read before anyone is taken to be silent.
                biased;
                Some(roster) = rosters.next() => self.hear(&roster).await?,
                _ = beats.tick() => {
                    if let Some(rows) = self.publish_roster().await {
                        self.drop_silent(&rows);
                        self.break_rings(&rows, &mut suspects);
                    }
                    self.sync_stand_ins(None).await;
                }
                changed = self.gateway.changed() => {
                    changed?;
                    self.publish_roster().await;
                    sleep(GATHER).await;
                }
            }
            if state != self.state() {
                state = self.state();
                self.gateway.update_presence(Presence {
                    status: Some(state.clone().into()),
                    ..Presence::default()
                });
            }
        }
    }

    pub(super) async fn say_goodbye(&self) {
        let roster = Roster {
            instance: self.instance.clone(),
            gone: true,
            ..Roster::default()
        };
        self.server
            .publish(self.subjects.own_roster().into(), encode(&roster))
            .await;
    }

    /// The session that an id of this broker stands for, as all machines write it.
    pub(super) fn global_id(&self, id: &str) -> String {
        match Target::parse(id).filter(|target| target.is_id) {
            Some(Target { local, machine, .. }) => format!("{local}@{machine}"),
            None => format!("{id}@{}", self.machine),
        }
    }

    /// The waits of local sessions that could be part of a ring.
    pub(super) fn edges(&self, rows: &[Row]) -> Vec<Edge> {
        let waits = rows.iter().flat_map(|row| {
            row.waits_for
                .iter()
                .filter(|wait| wait.is_blocking)
                .map(move |wait| (row, wait))
        });
        waits
            .map(|(row, wait)| Edge {
                from: self.global_id(&row.id),
                to: self.global_id(&wait.id),
                message_id: wait.message_id.clone(),
            })
            .collect()
    }

    fn state(&self) -> String {
        match (self.server.is_connected(), self.machines.borrow().len()) {
            (false, _) => format!("reconnecting to {}", self.server.address()),
            (true, 1) => format!("connected to {}, 1 other machine", self.server.address()),
            (true, others) => format!(
                "connected to {}, {others} other machines",
                self.server.address()
            ),
        }
    }

    /// Returns the local sessions, unless the broker does not answer.
    async fn publish_roster(&self) -> Option<Vec<Row>> {
        let rows = self.gateway.list(Scope::OwnGroup).await.ok()?;
        let sessions = rows
            .iter()
            .filter(|row| row.is_listed)
            .take(MAX_SESSIONS)
            .map(Peer::of)
            .collect();
        let mut roster = Roster {
            instance: self.instance.clone(),
            sessions,
            waits: self.edges(&rows),
            gone: false,
        };
        let mut payload = encode(&roster);
        while payload.len() > self.server.client.max_payload()
            && roster.sessions.len() + roster.waits.len() > 0
        {
            roster.sessions.truncate(roster.sessions.len() * 3 / 4);
            roster.waits.truncate(roster.waits.len() / 2);
            payload = encode(&roster);
        }
        self.server
            .publish(self.subjects.own_roster().into(), payload)
            .await;
        Some(rows)
    }

    async fn hear(&self, message: &Message) -> Result<(), Error> {
        let heard = Subjects::source(&message.subject)
            .zip(serde_json::from_slice::<Roster>(&message.payload).ok());
        let Some((name, mut roster)) = heard else {
            return Ok(());
        };
        if name == self.machine {
            // Two links that start at one moment both find the name free.
            return if !roster.gone && roster.instance < *self.instance {
                Err(name_in_use(&name))
            } else {
                Ok(())
            };
        }
        if roster.gone {
            if self
                .machines
                .borrow()
                .get(&name)
                .is_some_and(|known| known.roster.instance == roster.instance)
            {
                let rows = self.gateway.list(Scope::OwnGroup).await.unwrap_or_default();
                self.drop_machine(&name, &rows, "its link was stopped");
            }
            return Ok(());
        }
        roster.sessions = roster
            .sessions
            .into_iter()
            .take(MAX_SESSIONS)
            .map(Peer::bounded)
            .collect();
        let compare = |known: &Machine| {
            (
                known.roster.instance != roster.instance,
                known.roster.sessions != roster.sessions,
            )
        };
        let (is_new, has_changed) = self
            .machines
            .borrow()
            .get(&name)
            .map_or((true, true), compare);
        // Once before, so that the grace of the sessions that have left starts now.
        if has_changed {
            self.sync_stand_ins(Some(&name)).await;
        }
        self.machines.borrow_mut().insert(
            name.clone(),
            Machine {
                roster,
                heard_at: Instant::now(),
            },
        );
        if is_new {
            self.publish_roster().await;
        }
        if has_changed {
            self.sync_stand_ins(Some(&name)).await;
        }
        Ok(())
    }

    fn drop_silent(&self, rows: &[Row]) {
        let is_silent = |(name, machine): (&String, &Machine)| {
            (machine.heard_at.elapsed() > SILENCE).then(|| name.clone())
        };
        let silent: Vec<_> = self
            .machines
            .borrow()
            .iter()
            .filter_map(is_silent)
            .collect();
        let cause = match self.server.is_connected() {
            true => format!("nothing has been heard from it for {} s", SILENCE.as_secs()),
            false => format!(
                "the NATS server {} cannot be reached",
                self.server.address()
            ),
        };
        silent
            .iter()
            .for_each(|name| self.drop_machine(name, rows, &cause));
    }

    /// Its stand-ins go with the next beat. The asks to them are told why first.
    fn drop_machine(&self, name: &str, rows: &[Row], cause: &str) {
        self.machines.borrow_mut().remove(name);
        for (row, wait) in rows
            .iter()
            .flat_map(|row| row.waits_for.iter().map(move |wait| (row, wait)))
        {
            if Target::parse(&wait.id).is_some_and(|target| target.is_id && target.machine == name)
            {
                let reason = format!(
                    "Session \"{}\" cannot answer. The machine \"{name}\" has dropped off: {cause}",
                    wait.label()
                );
                self.gateway.end_ask(
                    &row.id,
                    &wait.message_id,
                    &Code::RecipientLeft.error(reason),
                );
            }
        }
    }
}
