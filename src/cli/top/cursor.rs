//! The selected line of a list. It stays on its item while others come and go.

use std::ops::Range;

use ratatui::crossterm::event::KeyCode;

pub struct Cursor<K> {
    keys: Vec<K>,
    index: usize,
    /// The index of the first line on the screen.
    top: usize,
    /// How many lines fit on the screen.
    page: usize,
}

impl<K> Default for Cursor<K> {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            index: 0,
            top: 0,
            page: 1,
        }
    }
}

impl<K: PartialEq> Cursor<K> {
    /// The list has changed, and these name its items.
    pub fn set_keys(&mut self, keys: Vec<K>) {
        let selected = self.keys.get(self.index);
        let index = keys.iter().position(|key| Some(key) == selected);
        self.keys = keys;
        self.select(index.unwrap_or(self.index));
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn select(&mut self, index: usize) {
        self.index = index.min(self.keys.len().saturating_sub(1));
    }

    pub fn is_at_end(&self) -> bool {
        self.index + 1 >= self.keys.len()
    }

    pub fn fits_on_page(&self) -> bool {
        self.keys.len() <= self.page
    }

    pub fn go(&mut self, step: Step) {
        if matches!(step, Step::PageUp | Step::PageDown) {
            self.top = step.taken_from(self.top, self.page);
        }
        self.select(step.taken_from(self.index, self.page));
    }

    /// The lines to show in this height, among which is the selected one.
    pub fn window(&mut self, height: u16) -> Range<usize> {
        self.page = usize::from(height).max(1);
        self.top = self
            .top
            .clamp((self.index + 1).saturating_sub(self.page), self.index)
            .min(self.keys.len().saturating_sub(self.page));
        self.top..self.keys.len().min(self.top + self.page)
    }
}

/// What a key that moves through a list or a text does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Up,
    Down,
    PageUp,
    PageDown,
    Home,
    End,
}

impl Step {
    pub fn of(key: KeyCode) -> Option<Self> {
        Some(match key {
            KeyCode::Up | KeyCode::Char('k') => Self::Up,
            KeyCode::Down | KeyCode::Char('j') => Self::Down,
            KeyCode::PageUp => Self::PageUp,
            KeyCode::PageDown | KeyCode::Char(' ') => Self::PageDown,
            KeyCode::Home => Self::Home,
            KeyCode::End => Self::End,
            _ => return None,
        })
    }

    /// The line that it leads to, which may be past the last.
    pub fn taken_from(self, line: usize, page: usize) -> usize {
        match self {
            Self::Up => line.saturating_sub(1),
            Self::Down => line.saturating_add(1),
            Self::PageUp => line.saturating_sub(page),
            Self::PageDown => line.saturating_add(page),
            Self::Home => 0,
            Self::End => usize::MAX,
        }
    }
}
