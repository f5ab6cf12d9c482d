//! Which message a line of the history is about, and which conversation that belongs to.

use std::collections::HashMap;

use crate::server::history::{Entry, Party};

/// Names a message. Its id does not, since several senders may use one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageNumber(usize);

/// Names a conversation, by its first message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Thread(MessageNumber);

/// Where a line belongs.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub message: MessageNumber,
    /// The message that it replies to.
    pub answered: Option<MessageNumber>,
    pub thread: Thread,
}

struct Known {
    number: MessageNumber,
    group: String,
    from: Party,
    thread: Thread,
}

/// The messages so far, by their ids. The same lines in the same order always get the same places.
#[derive(Default)]
pub struct Threads {
    by_id: HashMap<String, Vec<Known>>,
    count: usize,
}

impl Threads {
    /// Takes the next line. `None` if it is not about a message.
    pub fn place(&mut self, entry: &Entry) -> Option<Place> {
        if !entry.is_about_message() {
            return None;
        }
        let answered = entry.reply_to.as_ref().map(|id| self.answered(id, entry));
        let earlier = self
            .with_id(&entry.id)
            .find(|it| it.group == entry.group && it.from.is_same_as(&entry.from));
        let (message, thread) = match (earlier, answered) {
            (Some(it), None) => (it.number, it.thread),
            (Some(it), Some((_, thread))) if it.thread == thread => (it.number, thread),
            _ => self.add(&entry.id, entry, &entry.from, answered.map(|it| it.1)),
        };
        Some(Place {
            message,
            answered: answered.map(|it| it.0),
            thread,
        })
    }

    /// A reply usually goes to the sender of what it answers. If that has left the history, its replies still belong
    /// together.
    fn answered(&mut self, id: &str, reply: &Entry) -> (MessageNumber, Thread) {
        let is_in_group = |it: &&Known| it.group == reply.group;
        let is_addressed = |it: &&Known| it.from.is_same_as(&reply.to);
        let found = self
            .with_id(id)
            .find(|it| is_addressed(it) && is_in_group(it))
            .or_else(|| self.with_id(id).find(is_addressed))
            .or_else(|| self.with_id(id).find(is_in_group));
        match found {
            Some(it) => (it.number, it.thread),
            None => self.add(id, reply, &reply.to, None),
        }
    }

    /// The newest first.
    fn with_id(&self, id: &str) -> impl Iterator<Item = &Known> {
        self.by_id.get(id).into_iter().flatten().rev()
    }

    fn add(
        &mut self,
        id: &str,
        entry: &Entry,
        from: &Party,
        thread: Option<Thread>,
    ) -> (MessageNumber, Thread) {
        let number = MessageNumber(self.count);
        let thread = thread.unwrap_or(Thread(number));
        self.count += 1;
        // A message that was refused as invalid has no id.
        if !id.is_empty() {
            self.by_id.entry(id.into()).or_default().push(Known {
                number,
                group: entry.group.clone(),
                from: from.clone(),
                thread,
            });
        }
        (number, thread)
    }
}
