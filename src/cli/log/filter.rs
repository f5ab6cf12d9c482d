//! Which lines of the history the options ask for.

use super::Args;
use super::threads::{Thread, Threads};
use crate::cli::common::options::Context;
use crate::cli::common::terminal::one_line;
use crate::error::{Code, Error};
use crate::server::history::{Entry, Kind};

/// The start of an id names a message if it has this many bytes.
const MIN_PREFIX_BYTES: usize = 8;
/// How many of the messages that an ambiguous id names are listed.
const MAX_CHOICES: usize = 10;

pub struct Filter<'a> {
    args: &'a Args,
    group: String,
    thread: Option<Thread>,
    threads: Threads,
}

impl<'a> Filter<'a> {
    pub fn new(args: &'a Args, context: &Context) -> Self {
        Self {
            args,
            group: context.group(),
            thread: None,
            threads: Threads::default(),
        }
    }

    /// Narrows to the one conversation that this id names, among the entries from the history's start.
    pub fn choose_thread(&mut self, id: &str, entries: &[Entry]) -> Result<(), Error> {
        let trimmed = id.trim();
        let is_exact = |known: &str| known == id || known == trimmed || one_line(known) == trimmed;
        let is_start = |known: &str| {
            let is_cut_from = known
                .strip_suffix('…')
                .is_some_and(|start| trimmed.starts_with(start));
            trimmed.len() >= MIN_PREFIX_BYTES && (known.starts_with(trimmed) || is_cut_from)
        };
        let mut found = self.threads_with(is_exact, entries);
        if found.is_empty() {
            found = self.threads_with(is_start, entries);
        }
        match &found[..] {
            [] => Err(self.unknown(trimmed)),
            [(thread, _)] => {
                self.thread = Some(*thread);
                Ok(())
            }
            _ => {
                let choices: Vec<_> = found.iter().map(|(_, choice)| &**choice).collect();
                Err(Code::Ambiguous.error(format!(
                    "Several messages match \"{trimmed}\": {}. Give more of the id, or the sender with --with",
                    choices.join(", ")
                )))
            }
        }
    }

    /// Must be given every entry, in order.
    pub fn is_in_thread(&mut self, entry: &Entry) -> bool {
        let Some(thread) = self.thread else {
            return true;
        };
        self.threads
            .place(entry)
            .is_some_and(|place| place.thread == thread)
    }

    pub fn is_wanted(&self, entry: &Entry) -> bool {
        // A conversation with a supervisor goes on in another group.
        let is_in_scope = self.thread.is_some() || self.is_in_group(entry);
        let is_about = is_in_scope && self.has_party(entry);
        entry.at >= self.args.since.unwrap_or(0) && (is_about || entry.kind == Kind::Gap)
    }

    fn is_in_group(&self, entry: &Entry) -> bool {
        self.args.all || entry.group == self.group
    }

    fn has_party(&self, entry: &Entry) -> bool {
        let takes_part = |name: &str| entry.from.is_called(name) || entry.to.is_called(name);
        self.args.with.as_deref().is_none_or(takes_part)
    }

    /// The conversations in which a message has such an id or replies to one, each with words for that message.
    fn threads_with(
        &self,
        is_it: impl Fn(&str) -> bool,
        entries: &[Entry],
    ) -> Vec<(Thread, String)> {
        let mut threads = Threads::default();
        let mut found: Vec<(Thread, String)> = Vec::new();
        for entry in entries {
            let Some(place) = threads.place(entry) else {
                continue;
            };
            let (id, sender) = match &entry.reply_to {
                _ if !entry.id.is_empty() && is_it(&entry.id) => (&entry.id, &entry.from),
                Some(id) if is_it(id) => (id, &entry.to),
                _ => continue,
            };
            let is_new = found.iter().all(|(thread, _)| *thread != place.thread);
            if is_new
                && found.len() < MAX_CHOICES
                && self.is_in_group(entry)
                && self.has_party(entry)
            {
                found.push((place.thread, format!("{id} from {}", sender.label())));
            }
        }
        found
    }

    fn unknown(&self, id: &str) -> Error {
        let mut problem = format!("No message with the id \"{id}\" is in the history");
        if let Some(name) = &self.args.with {
            problem += &format!(" with \"{name}\"");
        }
        if !self.args.all {
            problem += &format!(
                " of the group \"{}\". --all looks in every group",
                self.group
            );
        }
        if id.len() < MIN_PREFIX_BYTES {
            problem +=
                &format!(". The start of an id must have {MIN_PREFIX_BYTES} characters or more");
        }
        Code::NotFound.error(problem)
    }
}
