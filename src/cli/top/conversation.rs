//! The messages that the person is reading.

use ratatui::text::Line as TextLine;

use super::composer::Target;
use super::history::{History, Line};
use super::mailboxes::{Mail, is_human};
use crate::server::history::{Kind, Party};

pub struct Conversation {
    pub group: String,
    /// The session whose messages these are, or the sender of the message that was opened.
    pub party: Party,
    pub subject: Subject,
    pub layout: Layout,
}

pub enum Subject {
    /// All that the party has sent and got.
    Session,
    /// The party's message with this id, and the replies before and after it.
    Message(String),
    /// The same for the human's mail, which is shown whole even if the history has cut it or is off.
    Mail(Box<Mail>),
}

/// The conversation as it was last drawn.
#[derive(Default)]
pub struct Layout {
    pub lines: Vec<TextLine<'static>>,
    /// The width and the history's count that the lines were made for.
    pub made_for: Option<(u16, u64)>,
    /// The index of the first line on the screen.
    pub top: usize,
    pub page: usize,
}

impl Conversation {
    pub fn new(group: &str, party: Party, subject: Subject) -> Self {
        Self {
            group: group.into(),
            party,
            subject,
            layout: Layout::default(),
        }
    }

    /// The history's line for the message that was opened.
    pub fn opened<'a>(&self, history: &'a History) -> Option<&'a Line> {
        let id = match &self.subject {
            Subject::Session => return None,
            Subject::Message(id) => id,
            Subject::Mail(mail) => &mail.status.id,
        };
        history.find(&self.group, &self.party, id)
    }

    /// The oldest first.
    pub fn lines<'a>(&self, history: &'a History) -> Vec<&'a Line> {
        let thread = self.opened(history).map(|line| line.thread);
        let belongs = |line: &&Line| match self.subject {
            Subject::Session => {
                let entry = &line.entry;
                entry.group == self.group
                    && (entry.from.is_same_as(&self.party) || entry.to.is_same_as(&self.party))
            }
            _ => Some(line.thread) == thread,
        };
        history.lines().iter().filter(belongs).collect()
    }

    /// The mail that was opened, or else the last message to the human.
    pub fn answer_target(&self, history: &History) -> Option<Target> {
        if let Subject::Mail(mail) = &self.subject {
            return Some(Target::of(&self.group, &self.party).answering(&mail.status.id));
        }
        self.lines(history)
            .into_iter()
            .rev()
            .find_map(answer_target)
    }
}

/// Present if the line is a message to the human.
pub fn answer_target(Line { entry, .. }: &Line) -> Option<Target> {
    if entry.kind != Kind::Message || !is_human(entry.to.label()) {
        return None;
    }
    Some(Target::of(&entry.group, &entry.from).answering(&entry.id))
}
