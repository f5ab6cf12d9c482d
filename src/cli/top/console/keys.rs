//! What each key does.

use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::{Action, Console, Notice, Page, Pane, Prompt};
use crate::cli::top::composer::{Composer, Target};
use crate::cli::top::conversation::{self, Conversation, Subject};
use crate::cli::top::cursor::Step;
use crate::cli::top::history::Line;
use crate::cli::top::mailboxes::{Mail, is_human};
use crate::driver::async_client::Row;
use crate::server::history::Party;

/// What is selected in the overview.
enum Selected<'a> {
    Mail(&'a Mail),
    /// For a member of a pool, the pool.
    Session(&'a Row),
    Message(&'a Line),
}

impl Console {
    pub fn handle(&mut self, event: &Event) -> Option<Action> {
        match (event, &mut self.prompt) {
            (Event::Key(key), _) if key.kind != KeyEventKind::Release => return self.press(*key),
            (Event::Paste(text), Some(Prompt::Write(composer))) => composer.insert(text),
            _ => {}
        }
        None
    }

    /// The keys that do something now, each with a word for that.
    pub fn keys(&self) -> Vec<(&'static str, &'static str)> {
        let mut keys = Vec::new();
        match (&self.prompt, &self.page) {
            _ if self.is_refusing => keys.push(("Esc", "back")),
            (Some(Prompt::Write(composer)), _) => {
                let priority = if composer.is_urgent {
                    "not urgent"
                } else {
                    "urgent"
                };
                keys.extend([
                    ("Enter", "send"),
                    ("Tab", priority),
                    ("Ctrl-J", "new line"),
                    ("Esc", "back"),
                ]);
            }
            (Some(Prompt::Confirm { .. }), _) => keys.extend([("y", "yes"), ("n", "no")]),
            (None, Page::Unread) => keys.extend([
                ("↑↓", "select"),
                ("c", "cancel it"),
                ("Esc", "back"),
                ("q", "quit"),
            ]),
            (None, Page::Conversation(_)) => {
                keys.push(("↑↓", "scroll"));
                if self.answer_target().is_some() {
                    keys.push(("r", "reply"));
                }
                keys.extend([
                    ("w", "write"),
                    ("a", "to all"),
                    ("Esc", "back"),
                    ("q", "quit"),
                ]);
            }
            (None, Page::Overview) => {
                keys.extend([("↑↓ Tab", "move"), ("Enter", "read")]);
                if self.answer_target().is_some() {
                    keys.push(("r", "reply"));
                }
                keys.extend([("w", "write"), ("a", "all"), ("c", "cancel")]);
                if self.pane() == Pane::Mail {
                    keys.push(("d", "dismiss"));
                }
                keys.push(("q", "quit"));
            }
        }
        keys
    }

    fn press(&mut self, key: KeyEvent) -> Option<Action> {
        let has_control = key.modifiers.contains(KeyModifiers::CONTROL);
        if has_control && key.code == KeyCode::Char('c') {
            return Some(Action::Quit);
        }
        if self.is_refusing && !matches!(key.code, KeyCode::Esc | KeyCode::Enter) {
            return None;
        }
        self.notice = None;
        if std::mem::take(&mut self.is_refusing) {
            return None;
        }
        match self.prompt.take() {
            Some(Prompt::Write(composer)) => self.press_in_composer(composer, key),
            Some(Prompt::Confirm { action, .. }) if key.code == KeyCode::Char('y') => Some(action),
            Some(Prompt::Confirm { .. }) => None,
            None if has_control => None,
            None => self.press_on_page(key.code),
        }
    }

    fn press_in_composer(&mut self, mut composer: Composer, key: KeyEvent) -> Option<Action> {
        let mut action = None;
        match key.code {
            KeyCode::Esc => {
                if composer.has_failed {
                    self.unsent = composer.input.value().into();
                }
                return None;
            }
            KeyCode::Enter if key.modifiers.is_empty() => {
                if let Some(outgoing) = composer.outgoing() {
                    self.notice = Some(Notice::Done("Sending…".into()));
                    action = Some(Action::Send(Box::new(outgoing)));
                }
            }
            _ => composer.press(key),
        }
        self.prompt = Some(Prompt::Write(composer));
        action
    }

    fn press_on_page(&mut self, key: KeyCode) -> Option<Action> {
        if let Some(step) = Step::of(key) {
            self.go(step);
            return None;
        }
        match (&self.page, key) {
            (_, KeyCode::Char('q')) | (Page::Overview, KeyCode::Esc) => return Some(Action::Quit),
            (_, KeyCode::Esc) => self.page = Page::Overview,
            (Page::Unread, KeyCode::Char('c') | KeyCode::Enter) => self.confirm_cancel(),
            (Page::Unread, _) => {}
            (_, KeyCode::Char('r')) => return self.reply(),
            (_, KeyCode::Char('w')) => match self.write_target() {
                Some(target) => self.compose(target),
                None => self.refuse("Select a session to write to"),
            },
            (_, KeyCode::Char('a')) => {
                let target = self.write_target();
                let group = target.as_ref().map_or(&self.own_group, |it| &it.group);
                self.compose(Target::everyone(group));
            }
            (Page::Overview, KeyCode::Enter) => return self.read(),
            (Page::Overview, KeyCode::Tab) => {
                self.change_pane([Pane::Mail, Pane::Sessions, Pane::Messages])
            }
            (Page::Overview, KeyCode::BackTab) => {
                self.change_pane([Pane::Messages, Pane::Sessions, Pane::Mail])
            }
            (Page::Overview, KeyCode::Char('c')) => return Some(self.list_unread()),
            (Page::Overview, KeyCode::Char('d')) => self.confirm_dismissal(),
            _ => {}
        }
        None
    }

    fn go(&mut self, step: Step) {
        match &mut self.page {
            Page::Unread => self.unread_cursor.go(step),
            Page::Conversation(conversation) => {
                let layout = &mut conversation.layout;
                layout.top = step.taken_from(layout.top, layout.page);
            }
            Page::Overview => self.go_in_overview(step),
        }
    }

    /// The arrows pass between the human's mail and the sessions, and the other keys scroll a list that can be scrolled.
    fn go_in_overview(&mut self, step: Step) {
        let mut pane = self.pane();
        match (pane, step) {
            (Pane::Mail, Step::Down) if self.mail_cursor.is_at_end() => {
                pane = Pane::Sessions;
                self.session_cursor.select(0);
            }
            (Pane::Mail, Step::Up | Step::Down) => self.mail_cursor.go(step),
            (Pane::Mail, _) if !self.mail_cursor.fits_on_page() => self.mail_cursor.go(step),
            (Pane::Sessions, Step::Up) if self.session_cursor.index() == 0 => {
                pane = Pane::Mail;
                self.mail_cursor.select(usize::MAX);
            }
            (Pane::Mail | Pane::Sessions, _) => {
                pane = Pane::Sessions;
                self.session_cursor.go(step);
            }
            (Pane::Messages, _) => self.message_cursor.go(step),
        }
        self.chosen_pane = Some(pane);
    }

    fn change_pane(&mut self, order: [Pane; 3]) {
        let mut later = order
            .into_iter()
            .cycle()
            .skip_while(|&it| it != self.pane())
            .skip(1);
        self.chosen_pane = later.find(|&it| it != Pane::Mail || !self.mail.is_empty());
    }

    fn selected(&self) -> Option<Selected<'_>> {
        Some(match self.pane() {
            Pane::Mail => Selected::Mail(self.mail.get(self.mail_cursor.index())?),
            Pane::Sessions => {
                Selected::Session(&self.sessions.get(self.session_cursor.index())?.row)
            }
            Pane::Messages => {
                Selected::Message(self.history.latest().get(self.message_cursor.index())?)
            }
        })
    }

    fn read(&mut self) -> Option<Action> {
        let mail = match self.selected()? {
            Selected::Mail(mail) => mail,
            Selected::Session(row) => {
                self.show(Conversation::new(&row.group, party(row), Subject::Session));
                return None;
            }
            Selected::Message(Line { entry, .. }) => {
                let is_it = |mail: &&Mail| {
                    mail.status.id == entry.id && mail.sender().is_same_as(&entry.from)
                };
                let Some(mail) = self.mail.iter().find(is_it) else {
                    let subject = Subject::Message(entry.id.clone());
                    self.show(Conversation::new(&entry.group, entry.from.clone(), subject));
                    return None;
                };
                mail
            }
        };
        let mail = Box::new(mail.clone());
        self.show(Conversation::new(
            &mail.status.to.group,
            mail.sender(),
            Subject::Mail(mail.clone()),
        ));
        // What cannot be shown whole stays unread.
        mail.message.as_ref()?;
        Some(Action::Open(mail))
    }

    fn show(&mut self, conversation: Conversation) {
        self.page = Page::Conversation(Box::new(conversation));
    }

    /// The message is opened, so that the person sees what they answer.
    fn reply(&mut self) -> Option<Action> {
        let Some(target) = self.answer_target() else {
            self.refuse(
                "Only a message to you can be answered. Go back, and select one or press w",
            );
            return None;
        };
        self.compose(target);
        match self.page {
            Page::Overview => self.read(),
            _ => None,
        }
    }

    fn answer_target(&self) -> Option<Target> {
        if let Page::Conversation(conversation) = &self.page {
            return conversation.answer_target(&self.history);
        }
        match self.selected()? {
            Selected::Mail(mail) => Some(self.write_target()?.answering(&mail.status.id)),
            Selected::Session(_) => None,
            Selected::Message(line) => conversation::answer_target(line),
        }
    }

    /// The selected session, or the sender of the selected message. For the human's own, its recipient.
    fn write_target(&self) -> Option<Target> {
        let other = |Line { entry, .. }: &Line| {
            let is_own = is_human(entry.from.label());
            Target::of(&entry.group, if is_own { &entry.to } else { &entry.from })
        };
        if let Page::Conversation(conversation) = &self.page {
            let opened = conversation.opened(&self.history).map(other);
            return opened.or_else(|| Some(Target::of(&conversation.group, &conversation.party)));
        }
        Some(match self.selected()? {
            Selected::Mail(mail) => Target::of(&mail.status.to.group, &mail.sender()),
            Selected::Session(row) => Target::of(&row.group, &party(row)),
            Selected::Message(line) => other(line),
        })
    }

    fn compose(&mut self, target: Target) {
        let text = std::mem::take(&mut self.unsent);
        self.prompt = Some(Prompt::Write(Composer::new(target, text)));
    }

    fn list_unread(&mut self) -> Action {
        self.sought = Some(match self.selected() {
            Some(Selected::Session(row)) => row.label().into(),
            Some(Selected::Message(line)) => line.entry.id.clone(),
            Some(Selected::Mail(mail)) => mail.status.id.clone(),
            None => String::new(),
        });
        self.page = Page::Unread;
        Action::Refresh
    }

    /// The question names the message, since the list may move at any moment.
    fn confirm_cancel(&mut self) {
        let Some(mail) = self.unread.get(self.unread_cursor.index()) else {
            return;
        };
        let key = mail.key();
        let to = match self.unread.iter().filter(|it| it.key() == key).count() {
            1 => mail.status.to.label().into(),
            count => format!("{count} sessions"),
        };
        let from = mail.status.from.label();
        self.prompt = Some(Prompt::Confirm {
            question: format!("Cancel this? {from} → {to}: {}", self.text_of(mail)),
            action: Action::Cancel(key),
        });
    }

    fn confirm_dismissal(&mut self) {
        let Some(Selected::Mail(mail)) = self.selected() else {
            return;
        };
        let from = mail.status.from.label();
        let what = if mail.status.expects_reply {
            format!("Tell {from} that you will not answer?")
        } else {
            format!("Mark this from {from} as read?")
        };
        self.prompt = Some(Prompt::Confirm {
            question: format!("{what} {}", self.text_of(mail)),
            action: Action::Dismiss(Box::new(mail.clone())),
        });
    }

    fn refuse(&mut self, why: &str) {
        self.is_refusing = true;
        self.notice = Some(Notice::Failure(why.into()));
    }
}

fn party(row: &Row) -> Party {
    Party {
        id: Some(row.id.clone()),
        name: row.name.clone(),
    }
}
