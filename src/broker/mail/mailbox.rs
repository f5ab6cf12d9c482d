//! The letters that are held, by recipient.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use hashlink::LinkedHashMap;

use super::{Known, Record, Write};
use crate::broker::ConnectionId;
use crate::error::Error;
use crate::time::{Now, Recent};
use crate::wire::Text;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// On its way to the store. Its sender waits.
    Committing,
    Waiting,
    /// Queued on a connection, whose session has not been seen to get it yet.
    Handed,
}

/// One recipient's letters, in order.
#[derive(Default)]
pub(super) struct Queue {
    pub(super) keys: VecDeque<u128>,
    pub(super) bytes: usize,
}

#[derive(Default)]
pub struct Mailbox {
    pub(super) known: LinkedHashMap<Text<'static>, Known>,
    pub(super) letters: LinkedHashMap<u128, (Arc<Record>, State)>,
    /// By the recipient's identity.
    pub(super) piles: HashMap<u128, Queue>,
    pub(super) handed: BTreeMap<ConnectionId, Vec<u128>>,
    pub(super) bytes: usize,
    /// Why a letter could not be stored, until its sender has been told.
    pub(super) failures: Recent<u128, Error>,
    pub(super) problem: Option<Error>,
    pub(super) writes: Vec<Write>,
}

impl Mailbox {
    /// What is wrong with the store, if its last use failed.
    pub fn problem(&self) -> Option<&Text<'static>> {
        self.problem.as_ref().map(|problem| &problem.message)
    }

    /// Whether a message has become mail, or has failed to and its sender is yet to be told.
    pub fn has_taken(&mut self, key: u128, now: Now) -> bool {
        self.letters.contains_key(&key) || self.failures.get(&key, now).is_some()
    }

    /// How many letters there are for a recipient.
    pub fn count(&self, recipient: &Known) -> usize {
        self.piles
            .get(&recipient.identity())
            .map_or(0, |pile| pile.keys.len())
    }

    /// All who have mail, in the order of their first letters.
    pub fn recipients(&self) -> impl Iterator<Item = &Known> {
        let firsts: BTreeSet<u128> = self
            .piles
            .values()
            .filter_map(|pile| pile.keys.front().copied())
            .collect();
        self.letters
            .iter()
            .filter(move |(key, _)| firsts.contains(key))
            .map(|(_, (letter, _))| &letter.to)
    }

    pub(super) fn insert(&mut self, letter: Arc<Record>, state: State) {
        let pile = self.piles.entry(letter.to.identity()).or_default();
        pile.keys.push_back(letter.dedup_key.key);
        pile.bytes += letter.size();
        self.bytes += letter.size();
        self.letters.insert(letter.dedup_key.key, (letter, state));
    }

    pub(super) fn remove(&mut self, key: u128) -> Option<Arc<Record>> {
        let (letter, _) = self.letters.remove(&key)?;
        let identity = letter.to.identity();
        let pile = self.piles.get_mut(&identity)?;
        pile.keys
            .remove(pile.keys.iter().position(|&other| other == key)?);
        pile.bytes -= letter.size();
        self.bytes -= letter.size();
        if pile.keys.is_empty() {
            self.piles.remove(&identity);
        }
        Some(letter)
    }

    pub(super) fn waiting_for(&self, recipient: &Known) -> impl Iterator<Item = &Record> {
        let keys = self
            .piles
            .get(&recipient.identity())
            .into_iter()
            .flat_map(|pile| &pile.keys);
        keys.map(|key| &self.letters[key])
            .filter(|(_, state)| *state == State::Waiting)
            .map(|(letter, _)| &**letter)
    }
}
