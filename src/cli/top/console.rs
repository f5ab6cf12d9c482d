//! What the console shows, and what is selected there. It does no I/O: a key that needs some gives an [`Action`].

mod keys;

use std::path::PathBuf;

use super::composer::Composer;
use super::conversation::Conversation;
use super::cursor::Cursor;
use super::history::History;
use super::mailboxes::{Mail, MessageKey, Outgoing, is_human};
use crate::cli::common::options::Context;
use crate::cli::common::terminal;
use crate::cli::log;
use crate::driver::async_client::{Row, Sent, Status};
use crate::error::Error;
use crate::server::history::Entry;
use crate::wire::frames::ListedMember;

pub enum Action {
    Quit,
    Refresh,
    Open(Box<Mail>),
    Dismiss(Box<Mail>),
    Send(Box<Outgoing>),
    Cancel(MessageKey),
}

/// What fills the screen.
pub enum Page {
    Overview,
    Conversation(Box<Conversation>),
    /// The messages that can be cancelled.
    Unread,
}

/// The lists of the overview in which something can be selected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pane {
    Mail,
    Sessions,
    Messages,
}

/// What takes the keys before the page does.
pub enum Prompt {
    Write(Composer),
    /// `y` leads to the action.
    Confirm {
        question: String,
        action: Action,
    },
}

/// Shown until the next key.
pub enum Notice {
    Done(String),
    Failure(String),
}

/// A line in the list of sessions.
pub struct SessionLine {
    pub row: Row,
    /// Set on the lines that follow a pool's own.
    pub member: Option<ListedMember>,
}

pub struct Console {
    /// The group that commands act in.
    pub own_group: String,
    shows_every_group: bool,
    pub home: PathBuf,
    pub is_history_off: bool,
    pub has_colour: bool,

    pub mail: Vec<Mail>,
    pub sessions: Vec<SessionLine>,
    pub history: History,
    pub unread: Vec<Mail>,
    pub mail_cursor: Cursor<MessageKey>,
    pub session_cursor: Cursor<(String, Option<String>)>,
    pub message_cursor: Cursor<u64>,
    pub unread_cursor: Cursor<(MessageKey, String)>,

    pub page: Page,
    /// `None` until the person has chosen.
    chosen_pane: Option<Pane>,
    pub prompt: Option<Prompt>,
    pub notice: Option<Notice>,
    /// The notice says why nothing can be written. What the person types all the same must not be taken for keys.
    is_refusing: bool,
    /// A text that could not be sent. The next message starts with it.
    unsent: String,
    /// The list of unread messages is to open at the first that has this id or this recipient.
    sought: Option<String>,
}

impl Console {
    pub fn new(own_group: &str, context: &Context) -> Self {
        Self {
            own_group: own_group.into(),
            shows_every_group: context.named_groups.is_empty(),
            home: context.env.home(),
            is_history_off: log::is_history_off(context),
            has_colour: terminal::has_colour(),
            mail: Vec::new(),
            sessions: Vec::new(),
            history: History::default(),
            unread: Vec::new(),
            mail_cursor: Cursor::default(),
            session_cursor: Cursor::default(),
            message_cursor: Cursor::default(),
            unread_cursor: Cursor::default(),
            page: Page::Overview,
            chosen_pane: None,
            prompt: None,
            notice: None,
            is_refusing: false,
            unsent: String::new(),
            sought: None,
        }
    }

    /// The list that has the selection. What waits for the human has it first.
    pub fn pane(&self) -> Pane {
        match self.chosen_pane {
            None | Some(Pane::Mail) if self.mail.is_empty() => Pane::Sessions,
            None => Pane::Mail,
            Some(pane) => pane,
        }
    }

    pub fn shows_unread(&self) -> bool {
        matches!(self.page, Page::Unread)
    }

    /// The sessions, pools and mailboxes.
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.sessions
            .iter()
            .filter(|line| line.member.is_none())
            .map(|line| &line.row)
    }

    /// The start of what a message says, on one line.
    pub fn text_of(&self, mail: &Mail) -> String {
        if let Some(message) = &mail.message {
            let names = message
                .attachments
                .iter()
                .map(|file| format!(" [{}]", file.name));
            return first_words(&message.text) + &names.collect::<String>();
        }
        match self
            .history
            .find(&mail.status.from.group, &mail.sender(), &mail.status.id)
        {
            Some(line) => first_words(&log::summary(&line.entry)),
            None => format!("[id {}]", mail.status.id),
        }
    }

    pub fn set_sessions(&mut self, mut rows: Vec<Row>) {
        // The human's mail has a list of its own.
        rows.retain(|row| row.connected || !is_human(row.label()));
        rows.sort_by(|a, b| a.group.cmp(&b.group));
        self.sessions.clear();
        for row in rows {
            let members = row
                .pool
                .iter()
                .flat_map(|pool| &pool.members)
                .map(|it| Some(it.clone()));
            let lines = [None].into_iter().chain(members);
            self.sessions.extend(lines.map(|member| SessionLine {
                row: row.clone(),
                member,
            }));
        }
        let key = |line: &SessionLine| {
            (
                line.row.id.clone(),
                line.member.as_ref().map(|it| it.id.clone()),
            )
        };
        self.session_cursor
            .set_keys(self.sessions.iter().map(key).collect());
    }

    pub fn set_mail(&mut self, mail: Vec<Mail>) {
        self.mail_cursor
            .set_keys(mail.iter().map(Mail::key).collect());
        self.mail = mail;
    }

    pub fn set_unread(&mut self, unread: Vec<Mail>) {
        let key = |mail: &Mail| (mail.key(), mail.status.to.id.clone());
        self.unread_cursor
            .set_keys(unread.iter().map(key).collect());
        if let Some(sought) = self.sought.take() {
            let is_it = |mail: &Mail| mail.status.id == sought || mail.status.to.label() == sought;
            self.unread_cursor
                .select(unread.iter().position(is_it).unwrap_or(0));
        }
        self.unread = unread;
    }

    pub fn add(&mut self, entry: Entry) {
        if self.shows_every_group || entry.group == self.own_group {
            self.history.add(entry);
        }
    }

    /// Must follow the calls of [`Self::add`].
    pub fn follow_changes(&mut self) {
        self.message_cursor.set_keys(
            self.history
                .latest()
                .iter()
                .map(|line| line.number)
                .collect(),
        );
        if self.pane() != Pane::Messages {
            self.message_cursor.select(usize::MAX);
        }
    }

    /// After a failure the text stays where it was typed.
    pub fn finish_send(&mut self, sent: Result<Sent, Error>) {
        let Some(Prompt::Write(composer)) = &mut self.prompt else {
            return;
        };
        match sent {
            Ok(sent) => {
                self.notice = Some(report(&sent, &composer.target.label));
                if composer.target.reply_to.is_some() {
                    self.page = Page::Overview;
                }
                self.prompt = None;
            }
            Err(why) => {
                composer.has_failed = true;
                self.notice = Some(Notice::Failure(format!("Not sent: {why}")));
            }
        }
    }
}

fn report(sent: &Sent, recipient: &str) -> Notice {
    let all = sent.recipients.len();
    let missed: Vec<_> = sent
        .recipients
        .iter()
        .filter_map(|it| it.reason.as_deref())
        .collect();
    if !missed.is_empty() {
        let reached = all - missed.len();
        return Notice::Failure(format!(
            "Delivered to {reached} of {all}. {}",
            missed.join(". ")
        ));
    }
    let mut done = match sent.status {
        Status::Delivered if all > 0 => format!("Delivered to {all} of {all}"),
        Status::Delivered => format!("Delivered to {recipient}"),
        Status::Held => format!("Held for {recipient}"),
    };
    if let Some(note) = &sent.note {
        done += &format!(". {note}");
    }
    Notice::Done(done)
}

/// As much of a text as the widest terminal shows, with single spaces.
pub fn first_words(text: &str) -> String {
    let start: String = text.trim_start().chars().take(1000).collect();
    start.split_whitespace().collect::<Vec<_>>().join(" ")
}
