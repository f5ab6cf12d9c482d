//! Messages that wait for a busy agent, and their order relative to a child's end.

pub mod barrier;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use crate::address::target::Address;
use crate::wire::Text;

/// An entry's place in the queue. The caller keeps the entry itself under this number.
pub type Slot = u64;

/// What a claim needs to know about an entry.
#[derive(Debug, Clone)]
pub struct Entry {
    /// The sender.
    pub from: Address,
    /// Whether the sender waits for an answer.
    pub is_ask: bool,
    /// When the message was sent, by the sender's clock.
    pub timestamp: f64,
    /// The subagent run that the message says it belongs to.
    pub run_id: Option<Text<'static>>,
}

impl Entry {
    fn sender_keys(&self) -> impl Iterator<Item = &Text<'static>> {
        [&self.from.id].into_iter().chain(&self.from.name)
    }
}

/// Entries that were taken out and may have to go back.
#[derive(Debug, Default)]
pub struct Claim {
    entries: Vec<(Slot, Entry)>,
    generation: u64,
}

impl Claim {
    /// The claimed slots, in order.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.entries.iter().map(|&(slot, _)| slot)
    }
}

/// A first-in first-out queue from which one child's messages can be claimed.
#[derive(Default)]
pub struct IdleQueue {
    entries: BTreeMap<Slot, Entry>,
    /// The slots by their sender's id, and by its name, so that a claim looks only at its own child's.
    by_sender: HashMap<Text<'static>, BTreeSet<Slot>>,
    next_slot: Slot,
    /// Counts the calls of `clear`.
    generation: u64,
}

impl IdleQueue {
    /// Adds an entry at the end.
    pub fn enqueue(&mut self, entry: Entry) -> Slot {
        self.next_slot += 1;
        self.put(self.next_slot, entry);
        self.next_slot
    }

    /// Takes one entry out.
    pub fn remove(&mut self, slot: Slot) -> Option<Entry> {
        let entry = self.entries.remove(&slot)?;
        for key in entry.sender_keys() {
            if let Some(slots) = self.by_sender.get_mut(key) {
                slots.remove(&slot);
                if slots.is_empty() {
                    self.by_sender.remove(key);
                }
            }
        }
        Some(entry)
    }

    /// Takes all entries out, in order.
    pub fn drain(&mut self) -> Vec<Slot> {
        self.by_sender.clear();
        std::mem::take(&mut self.entries).into_keys().collect()
    }

    /// Discards all entries, claimed ones too: they belong to a session that is over.
    pub fn clear(&mut self) {
        self.drain();
        self.generation += 1;
    }

    /// Takes out the plain messages that `targets` sent for this run, up to `terminal_at`.
    pub fn claim(&mut self, run_id: &Text<'_>, targets: &[Text<'_>], terminal_at: f64) -> Claim {
        let mut entries = Vec::new();
        for slot in self.claimable(run_id, targets, terminal_at) {
            if let Some(entry) = self.remove(slot) {
                entries.push((slot, entry));
            }
        }
        Claim {
            entries,
            generation: self.generation,
        }
    }

    /// The slots that `claim` takes, in order.
    fn claimable(&self, run_id: &Text<'_>, targets: &[Text<'_>], terminal_at: f64) -> Vec<Slot> {
        let targets: HashSet<&[u8]> = targets.iter().map(Text::as_bytes).collect();
        let is_target = |text: &Text<'_>| targets.contains(text.as_bytes());

        // Every candidate's sender has a target as its id or as its name.
        let mut candidates: BTreeSet<Slot> = BTreeSet::new();
        for &target in &targets {
            if let Some(slots) = self.by_sender.get(target) {
                candidates.extend(slots);
            }
        }

        // An entry that names no run is claimed by name only if that name is one session's alone.
        let mut ids_by_name: HashMap<&Text<'_>, HashSet<&Text<'_>>> = HashMap::default();
        for slot in &candidates {
            let entry = &self.entries[slot];
            if entry.run_id.is_none()
                && let Some(name) = &entry.from.name
                && is_target(name)
            {
                ids_by_name.entry(name).or_default().insert(&entry.from.id);
            }
        }
        let is_unshared =
            |name: &Text<'static>| ids_by_name.get(name).is_some_and(|ids| ids.len() == 1);

        let mut claimable = Vec::new();
        for slot in candidates {
            let entry = &self.entries[&slot];
            if entry.is_ask || entry.timestamp > terminal_at {
                continue;
            }
            let belongs = match &entry.run_id {
                Some(own_run) => own_run == run_id,
                None => {
                    is_target(&entry.from.id) || entry.from.name.as_ref().is_some_and(is_unshared)
                }
            };
            if belongs {
                claimable.push(slot);
            }
        }
        claimable
    }

    /// Puts a claim's entries back in their old places, but for the first `delivered`. Returns how many went back.
    pub fn roll_back(&mut self, claim: Claim, delivered: usize) -> usize {
        let before = self.entries.len();
        if claim.generation == self.generation {
            for (slot, entry) in claim.entries.into_iter().skip(delivered) {
                self.put(slot, entry);
            }
        }
        self.entries.len() - before
    }

    fn put(&mut self, slot: Slot, entry: Entry) {
        for key in entry.sender_keys() {
            self.by_sender.entry(key.clone()).or_default().insert(slot);
        }
        self.entries.insert(slot, entry);
    }
}
