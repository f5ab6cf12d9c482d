//! Finding what has gone wrong. A message's problem is told once for each recipient, though it may have several lines.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::summary;
use super::threads::{MessageNumber, Place, Threads};
use crate::broker::IdPrefix;
use crate::server::history::{Entry, Kind, Party};
use crate::wire::frames::State;

/// How much of a message's text is shown beside its problem.
const EXCERPT_CHARS: usize = 100;
const BRAKED: &str = "The two had only exchanged messages for too long, so it woke nobody";
const UNANSWERED: &str = "No reply came, and the asker is not waiting any more";

pub struct Problem {
    /// The line that shows it.
    pub entry: Entry,
    /// `None` for a gap, in which there may have been problems.
    pub cause: Option<Cause>,
}

/// What has gone wrong, and with which message.
pub struct Cause {
    pub name: &'static str,
    pub reason: String,
    pub id: String,
    pub from: Party,
    pub to: Party,
    pub excerpt: String,
}

impl Problem {
    /// The line, with the fields `problem` and `reason`.
    pub fn to_json(&self) -> String {
        let Some(cause) = &self.cause else {
            return self.entry.line.clone();
        };
        let fields = self
            .entry
            .line
            .strip_suffix('}')
            .unwrap_or(&self.entry.line);
        let mut json = format!(r#"{fields},"problem":"{}""#, cause.name);
        if self.entry.kind == Kind::Message {
            json += &format!(r#","reason":{}"#, serde_json::Value::from(&*cause.reason));
        }
        json + "}"
    }
}

/// What is remembered of a message.
#[derive(Default)]
struct Sent {
    excerpt: String,
    is_ask: bool,
    /// Present for a message to everyone.
    recipients: Option<u64>,
    /// The recipients that have replied, or for which it has ended.
    settled: Vec<Party>,
}

impl Sent {
    /// Returns whether that is news.
    fn settle(&mut self, recipient: &Party) -> bool {
        let is_known = |it: &Party| self.recipients.is_none() || is_same_recipient(it, recipient);
        if self.settled.iter().any(is_known) {
            return false;
        }
        self.settled.push(recipient.clone());
        true
    }

    fn unsettled(&self) -> u64 {
        self.recipients
            .unwrap_or(1)
            .saturating_sub(self.settled.len() as u64)
    }
}

/// Two sessions may have one name, and the ids of a named mailbox's consumers differ at their ends.
fn is_same_recipient(one: &Party, other: &Party) -> bool {
    let prefix = |party: &Party| IdPrefix::of(&party.id.as_deref()?.into());
    one.id == other.id || (prefix(one).is_some() && prefix(one) == prefix(other))
}

/// An ask that some recipient has not answered, and for which it has not ended.
struct OpenAsk {
    entry: Entry,
    is_given_up: bool,
}

#[derive(Default)]
pub struct Problems {
    threads: Threads,
    sent: HashMap<MessageNumber, Sent>,
    open_asks: BTreeMap<MessageNumber, OpenAsk>,
    found: Vec<Problem>,
}

impl Problems {
    /// Takes the next lines.
    pub fn add(&mut self, entries: Vec<Entry>) {
        for entry in entries {
            match (entry.kind, self.threads.place(&entry)) {
                (Kind::Gap, _) => self.found.push(Problem { entry, cause: None }),
                (Kind::Message, Some(place)) => self.add_message(entry, place),
                (Kind::Refusal, Some(place)) => {
                    // A message for another machine has a line before it is refused.
                    self.settle(place.message, &entry.to);
                    let reason = entry.problem.clone().unwrap_or_default();
                    self.report(&entry, "refused", reason, excerpt(&entry));
                }
                (Kind::End, Some(place)) => self.add_end(&entry, place),
                _ => {}
            }
        }
    }

    pub fn has_open_asks(&self) -> bool {
        !self.open_asks.is_empty()
    }

    /// Nobody waits for the asks so far that have none of these ids.
    pub fn note_awaited(&mut self, ids: &HashSet<String>) {
        for ask in self.open_asks.values_mut() {
            ask.is_given_up = !ids.contains(&ask.entry.id);
        }
    }

    /// The problems that have been found since the last call, the oldest first.
    pub fn take(&mut self) -> Vec<Problem> {
        let given_up: Vec<_> = self
            .open_asks
            .extract_if(.., |_, ask| ask.is_given_up)
            .collect();
        for (number, OpenAsk { entry, .. }) in given_up {
            let sent = &self.sent[&number];
            let reason = match sent.recipients {
                Some(all) => format!(
                    "No reply came from {} of {all}, and the asker is not waiting any more",
                    sent.unsettled()
                ),
                None => UNANSWERED.into(),
            };
            self.report(&entry, "unanswered", reason, excerpt(&entry));
        }
        self.found.sort_by_key(|problem| problem.entry.at);
        std::mem::take(&mut self.found)
    }

    fn add_message(&mut self, entry: Entry, place: Place) {
        if let Some(answered) = place.answered {
            let is_news = self.settle(answered, &entry.from);
            if is_news && let Some(reason) = &entry.problem {
                let cause = Cause {
                    name: "failed",
                    reason: reason.clone(),
                    id: entry.reply_to.clone().unwrap_or_default(),
                    from: entry.to.clone(),
                    to: entry.from.clone(),
                    excerpt: self.sent[&answered].excerpt.clone(),
                };
                self.found.push(Problem {
                    entry: entry.clone(),
                    cause: Some(cause),
                });
            }
        }
        if entry.is_braked {
            self.report(&entry, "braked", BRAKED.into(), excerpt(&entry));
        }
        let sent = Sent {
            excerpt: excerpt(&entry),
            is_ask: entry.is_ask,
            recipients: entry.recipients,
            settled: Vec::new(),
        };
        self.sent.insert(place.message, sent);
        if entry.is_ask {
            let ask = OpenAsk {
                entry,
                is_given_up: false,
            };
            self.open_asks.insert(place.message, ask);
        }
    }

    fn add_end(&mut self, entry: &Entry, place: Place) {
        if !self.settle(place.message, &entry.to) {
            return;
        }
        let sent = &self.sent[&place.message];
        let name = match entry.state {
            Some(State::Withdrawn) if sent.is_ask => "unanswered",
            // Somebody has meant that.
            Some(State::Withdrawn) => return,
            state => state.unwrap_or(State::Failed).name(),
        };
        let reason = entry.problem.clone().unwrap_or_default();
        self.report(entry, name, reason, sent.excerpt.clone());
    }

    /// A recipient has replied to a message, or that has ended for it. Returns whether that is news.
    fn settle(&mut self, message: MessageNumber, recipient: &Party) -> bool {
        let sent = self.sent.entry(message).or_default();
        let is_news = sent.settle(recipient);
        if sent.unsettled() == 0 {
            self.open_asks.remove(&message);
        }
        is_news
    }

    fn report(&mut self, entry: &Entry, name: &'static str, reason: String, excerpt: String) {
        let cause = Cause {
            name,
            reason,
            id: entry.id.clone(),
            from: entry.from.clone(),
            to: entry.to.clone(),
            excerpt,
        };
        self.found.push(Problem {
            entry: entry.clone(),
            cause: Some(cause),
        });
    }
}

/// The start of what a message says, on one line.
fn excerpt(entry: &Entry) -> String {
    let said = match entry.kind {
        Kind::Message => summary(entry),
        _ => entry.text.clone(),
    };
    let words = said.split_whitespace().collect::<Vec<_>>().join(" ");
    match words.char_indices().nth(EXCERPT_CHARS) {
        Some((end, _)) => format!("{}…", &words[..end]),
        None => words,
    }
}
