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
    /// Who sent it.
    pub from: Address,
    /// Whether the sender waits for an answer.
    pub is_ask: bool,
    /// When it was sent.
    pub timestamp: f64,
    /// The subagent run that it says it belongs to.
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
            if self
                .by_sender
                .get_mut(key)
                .is_some_and(|slots| slots.remove(&slot) && slots.is_empty())
            {
                self.by_sender.remove(key);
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
        let targets: HashSet<&[u8]> = targets.iter().map(Text::as_bytes).collect();
        let is_target = |text: &Text<'_>| targets.contains(text.as_bytes());

        let slots: BTreeSet<Slot> = targets
            .iter()
            .filter_map(|&target| self.by_sender.get(target))
            .flatten()
            .copied()
            .collect();
        let candidates = slots.iter().map(|slot| (*slot, &self.entries[slot]));

        // An entry that names no run is claimed by name only if that name is one session's alone.
        let mut ids_by_name: HashMap<&Text<'_>, HashSet<&Text<'_>>> = HashMap::default();
        for (_, Entry { from, .. }) in candidates
            .clone()
            .filter(|(_, entry)| entry.run_id.is_none())
        {
            if let Some(name) = from.name.as_ref().filter(|name| is_target(name)) {
                ids_by_name.entry(name).or_default().insert(&from.id);
            }
        }
        let belongs = |Entry {
                           from,
                           run_id: own_run,
                           ..
                       }: &Entry| match own_run {
            Some(own_run) => {
                own_run == run_id
                    && (is_target(&from.id) || from.name.as_ref().is_some_and(is_target))
            }
            None => {
                is_target(&from.id)
                    || from
                        .name
                        .as_ref()
                        .and_then(|name| ids_by_name.get(name))
                        .is_some_and(|ids| ids.len() == 1)
            }
        };
        let is_late = |entry: &Entry| entry.timestamp > terminal_at;
        let claimed =
            candidates.filter(|(_, entry)| !entry.is_ask && !is_late(entry) && belongs(entry));
        let slots: Vec<Slot> = claimed.map(|(slot, _)| slot).collect();
        let entries = slots
            .into_iter()
            .filter_map(|slot| Some((slot, self.remove(slot)?)))
            .collect();
        Claim {
            entries,
            generation: self.generation,
        }
    }

    /// Puts a claim's entries back in their old places, but for the first `delivered`. Returns how many went back.
    pub fn roll_back(&mut self, claim: Claim, delivered: usize) -> usize {
        let before = self.entries.len();
        if claim.generation == self.generation {
            claim
                .entries
                .into_iter()
                .skip(delivered)
                .for_each(|(slot, entry)| self.put(slot, entry));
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
