//! The barrier's ledger: which children's ends are being handled, and whose messages have already gone ahead.

use foldhash::{HashMap, HashSet};
use hashlink::LinkedHashMap;

use crate::wire::Text;

/// How many finished terminals are remembered.
const REMEMBERED: usize = 1000;
/// Newer hosts say `detached-notify` for `background-notify`.
const SOURCES: [&str; 3] = ["result-relay", "background-notify", "detached-notify"];

/// A producer's notice that a child has finished.
#[derive(Debug, Clone)]
pub struct Notice {
    /// Stands for the owning object; 0 if there is none.
    pub owner: u32,
    /// The child's run.
    pub run_id: Text<'static>,
    /// Tells apart several ends of one run; may be empty.
    pub terminal_id: Text<'static>,
    /// When the child finished.
    pub terminal_at: f64,
    /// Which producer this is.
    pub source: Text<'static>,
    /// The ids and names that the child sent under.
    pub targets: Vec<Text<'static>>,
}

/// Names one handling of a terminal.
pub type Ticket = u32;

/// What to do about a notice.
#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    /// Nothing: it is malformed, or all its targets are drained.
    Ignore,
    /// Share the outcome of the handling that is under way.
    Join(Ticket),
    /// Claim and deliver these targets' messages, then call [`Ledger::finish`].
    Start(Ticket, Vec<Text<'static>>),
}

/// One end of one child. Notices with an equal `Terminal` tell of the same event.
#[derive(PartialEq, Eq, Hash)]
struct Terminal {
    owner: u32,
    run_id: Text<'static>,
    id: Text<'static>,
}

/// A handling that has started and not finished.
struct Handling {
    ticket: Ticket,
    targets: Vec<Text<'static>>,
}

/// What one registration of the barrier remembers. A terminal has at most one handling at a time.
#[derive(Default)]
pub struct Ledger {
    drained: LinkedHashMap<Terminal, HashSet<Text<'static>>>,
    in_flight: HashMap<Terminal, Handling>,
    last_ticket: Ticket,
}

impl Ledger {
    /// Decides about a notice.
    pub fn admit(&mut self, notice: Notice) -> Admission {
        let Notice {
            owner,
            run_id,
            mut terminal_id,
            terminal_at,
            source,
            targets,
        } = notice;
        let mut targets: Vec<_> = targets
            .iter()
            .map(|to| to.trim().owned())
            .filter(|to| !to.is_empty())
            .collect();
        let is_known_source = SOURCES.iter().any(|known| source == **known);
        if run_id.is_empty() || !terminal_at.is_finite() || !is_known_source || targets.is_empty() {
            return Admission::Ignore;
        }
        if terminal_id.is_empty() {
            terminal_id = format!("{source}:{terminal_at}").into();
        }
        let terminal = Terminal {
            owner,
            run_id,
            id: terminal_id,
        };
        if let Some(handling) = self.in_flight.get(&terminal) {
            return Admission::Join(handling.ticket);
        }
        if let Some(drained) = self.drained.get(&terminal) {
            targets.retain(|target| !drained.contains(target));
        }
        if targets.is_empty() {
            return Admission::Ignore;
        }
        self.last_ticket = self.last_ticket.wrapping_add(1);
        let handling = Handling {
            ticket: self.last_ticket,
            targets: targets.clone(),
        };
        self.in_flight.insert(terminal, handling);
        Admission::Start(self.last_ticket, targets)
    }

    /// Ends a handling. Unless its targets count as `drained`, a later notice claims them again.
    pub fn finish(&mut self, ticket: Ticket, drained: bool) {
        let Some((terminal, handling)) = self
            .in_flight
            .extract_if(|_, open| open.ticket == ticket)
            .next()
        else {
            return;
        };
        if drained {
            self.drained
                .entry(terminal)
                .or_insert_with(HashSet::default)
                .extend(handling.targets);
        }
        if self.drained.len() > REMEMBERED {
            self.drained.pop_front();
        }
    }
}
