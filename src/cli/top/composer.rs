//! The line on which the person writes.

use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use tui_input::Input;
use tui_input::backend::crossterm::EventHandler as _;

use super::mailboxes::Outgoing;
use crate::address::target::EVERYONE;
use crate::driver::async_client::Draft;
use crate::server::history::Party;
use crate::wire::record::Priority;

/// Whom the person writes to.
#[derive(Clone)]
pub struct Target {
    pub group: String,
    /// As the broker is given it.
    pub to: String,
    pub label: String,
    pub reply_to: Option<String>,
}

impl Target {
    pub fn of(group: &str, party: &Party) -> Self {
        Self {
            group: group.into(),
            to: party.id.as_deref().unwrap_or(party.label()).into(),
            label: party.label().into(),
            reply_to: None,
        }
    }

    pub fn everyone(group: &str) -> Self {
        Self {
            group: group.into(),
            to: EVERYONE.into(),
            label: "everyone".into(),
            reply_to: None,
        }
    }

    pub fn answering(self, id: &str) -> Self {
        Self {
            reply_to: Some(id.into()),
            ..self
        }
    }
}

pub struct Composer {
    pub target: Target,
    pub input: Input,
    pub is_urgent: bool,
    /// Whether a send of this text has failed.
    pub has_failed: bool,
}

impl Composer {
    pub fn new(target: Target, text: String) -> Self {
        Self {
            target,
            input: Input::new(text),
            is_urgent: false,
            has_failed: false,
        }
    }

    pub fn press(&mut self, key: KeyEvent) {
        match key.code {
            KeyCode::Tab => self.is_urgent = !self.is_urgent,
            KeyCode::Enter => self.insert("\n"),
            KeyCode::Char('j') if key.modifiers == KeyModifiers::CONTROL => self.insert("\n"),
            _ => _ = self.input.handle_event(&Event::Key(key)),
        }
    }

    /// A terminal sends the ends of pasted lines as returns.
    pub fn insert(&mut self, text: &str) {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let (before, after) = self.halves();
        let cursor = self.input.cursor() + text.chars().count();
        self.input = Input::new([before, &text, after].concat()).with_cursor(cursor);
    }

    /// The text before the cursor, and the rest.
    pub fn halves(&self) -> (&str, &str) {
        let text = self.input.value();
        let at = text.char_indices().nth(self.input.cursor());
        text.split_at(at.map_or(text.len(), |(byte, _)| byte))
    }

    /// `None` while there is nothing to send.
    pub fn outgoing(&self) -> Option<Outgoing> {
        if self.input.value().trim().is_empty() {
            return None;
        }
        let mut draft = Draft {
            to: self.target.to.clone(),
            text: self.input.value().into(),
            reply_to: self.target.reply_to.clone(),
            ..Draft::default()
        };
        if self.is_urgent {
            draft.timing.priority = Priority::Urgent;
        }
        Some(Outgoing {
            group: self.target.group.clone(),
            draft,
        })
    }
}
