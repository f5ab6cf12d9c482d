//! What `intercom top` draws.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize as _};
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Block, Borders, Cell, Paragraph, Table};

use crate::cli::common::options::Context;
use crate::cli::common::terminal::{self, BAD, GOOD, one_line};
use crate::cli::common::times;
use crate::cli::{list, log};
use crate::driver::async_client::Row;
use crate::server::history::{Entry, Kind};
use crate::text::local_time;

/// More than any terminal shows.
const MAX_MESSAGES: usize = 200;

pub struct View {
    /// The only group that is shown.
    group: Option<String>,
    home: PathBuf,
    is_history_off: bool,
    has_colour: bool,
    sessions: Vec<Row>,
    messages: VecDeque<Entry>,
    /// The index of the first session on the screen.
    top: usize,
    /// How many sessions fit on the screen.
    page: usize,
}

impl View {
    pub fn new(group: Option<String>, context: &Context) -> Self {
        Self {
            group,
            home: context.env.home(),
            is_history_off: log::is_history_off(context),
            has_colour: terminal::has_colour(),
            sessions: Vec::new(),
            messages: VecDeque::new(),
            top: 0,
            page: 1,
        }
    }

    pub fn set_sessions(&mut self, mut sessions: Vec<Row>) {
        sessions.sort_by(|a, b| a.group.cmp(&b.group));
        self.sessions = sessions;
    }

    pub fn add(&mut self, entry: Entry) {
        if matches!(entry.kind, Kind::Message | Kind::Refusal | Kind::End)
            && self.group.as_ref().is_none_or(|it| *it == entry.group)
        {
            self.messages.truncate(MAX_MESSAGES - 1);
            self.messages.push_front(entry);
        }
    }

    pub fn scroll(&mut self, key: KeyCode) {
        self.top = match key {
            KeyCode::Up | KeyCode::Char('k') => self.top.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.top + 1,
            KeyCode::PageUp => self.top.saturating_sub(self.page),
            KeyCode::PageDown | KeyCode::Char(' ') => self.top + self.page,
            KeyCode::Home => 0,
            KeyCode::End => self.sessions.len(),
            _ => self.top,
        };
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let height = frame.area().height;
        let waits = self.waits();
        let lines = |count: usize, most: u16| {
            u16::try_from(count)
                .unwrap_or(u16::MAX)
                .clamp(1, most.max(1))
        };
        let waits_height = lines(waits.len(), height / 6) + 1;
        let sessions_height = lines(
            self.sessions.len(),
            (height - height / 4).saturating_sub(waits_height + 4),
        ) + 2;
        let heights = [
            Constraint::Length(1),
            Constraint::Length(sessions_height),
            Constraint::Length(waits_height),
            Constraint::Fill(1),
        ];
        let [title, sessions, waiting, messages] = Layout::vertical(heights).areas(frame.area());

        self.draw_title(frame, title, waits.len());
        self.draw_sessions(frame, sessions);
        let shown = usize::from(waiting.height.saturating_sub(1));
        let heading = if waits.len() > shown {
            format!("Waiting: the {shown} longest of {}", waits.len())
        } else {
            "Waiting".into()
        };
        let waits = if waits.is_empty() {
            vec![Line::from("Nobody").dim()]
        } else {
            waits
        };
        frame.render_widget(Paragraph::new(waits).block(section(heading)), waiting);
        self.draw_messages(frame, messages);
        if !self.has_colour {
            for cell in &mut frame.buffer_mut().content {
                cell.fg = Color::Reset;
            }
        }
    }

    fn draw_title(&self, frame: &mut Frame<'_>, area: Rect, waits: usize) {
        let live = self.sessions.iter().filter(|row| row.connected).count();
        let groups = self
            .sessions
            .iter()
            .map(|row| &row.group)
            .collect::<BTreeSet<_>>()
            .len();
        let mail: u64 = self.sessions.iter().map(|row| row.held_mail).sum();
        let counts = format!("  sessions {live}  groups {groups}  waiting {waits}  mail {mail}");
        frame.render_widget(Line::from("↑↓ scroll  q quit").dim().right_aligned(), area);
        frame.render_widget(Line::from(vec!["intercom".bold(), counts.into()]), area);
    }

    fn draw_sessions(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let count = self.sessions.len();
        self.page = usize::from(area.height.saturating_sub(2)).max(1);
        self.top = self.top.min(count.saturating_sub(self.page));
        let shown = &self.sessions[self.top..count.min(self.top + self.page)];
        let rows = shown.iter().enumerate().map(|(index, row)| {
            let starts_group = index == 0 || shown[index - 1].group != row.group;
            widgets::Row::new([
                Cell::from(one_line(if starts_group { &row.group } else { "" })).cyan(),
                Cell::from(one_line(row.label())).bold(),
                Cell::from(one_line(&list::status(row))).fg(if row.connected {
                    Color::Green
                } else {
                    Color::DarkGray
                }),
                Cell::from(list::held_mail(row)).yellow(),
                Cell::from(one_line(&list::directory(row, &self.home))),
            ])
        });
        let widths = [
            Constraint::Fill(2),
            Constraint::Fill(3),
            Constraint::Fill(3),
            Constraint::Length(4),
            Constraint::Fill(4),
        ];
        let heading = if shown.len() < count {
            format!(
                "Sessions {}–{} of {count}",
                self.top + 1,
                self.top + shown.len()
            )
        } else {
            "Sessions".into()
        };
        let header = widgets::Row::new(["GROUP", "NAME", "STATUS", "MAIL", "DIRECTORY"]).dim();
        frame.render_widget(
            Table::new(rows, widths)
                .header(header)
                .block(section(heading)),
            area,
        );
    }

    /// A line for each open ask, the longest wait first.
    fn waits(&self) -> Vec<Line<'static>> {
        let mut waits: Vec<_> = self
            .sessions
            .iter()
            .flat_map(|row| row.waits_for.iter().map(move |wait| (row, wait)))
            .collect();
        waits.sort_by_key(|(_, wait)| Reverse(wait.waited_ms));
        let lines = waits.into_iter().map(|(row, wait)| {
            let waited = format!("{:>8} ", times::elapsed(wait.waited_ms)).yellow();
            Line::from(vec![
                waited,
                one_line(row.label()).bold(),
                " → ".into(),
                one_line(wait.label()).bold(),
            ])
        });
        lines.collect()
    }

    fn draw_messages(&self, frame: &mut Frame<'_>, area: Rect) {
        let lines = if self.is_history_off {
            vec![Line::from(log::HISTORY_IS_OFF).dim()]
        } else {
            let newest = self
                .messages
                .iter()
                .take(area.height.saturating_sub(1).into());
            newest.rev().map(message_line).collect()
        };
        frame.render_widget(
            Paragraph::new(lines).block(section("Messages".into())),
            area,
        );
    }
}

fn message_line(entry: &Entry) -> Line<'static> {
    let tag = match log::tag(entry) {
        Some((style, tag)) => {
            let colour = if style == BAD {
                Color::Red
            } else if style == GOOD {
                Color::Green
            } else {
                Color::Yellow
            };
            Span::styled(format!(" ({tag})"), Style::new().fg(colour))
        }
        None => Span::default(),
    };
    let text = log::summary(entry)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    Line::from(vec![
        local_time(entry.at, "%T ").dim(),
        one_line(entry.from.label()).bold(),
        " → ".into(),
        one_line(entry.to.label()).bold(),
        tag,
        format!(": {}", one_line(&text)).into(),
    ])
}

fn section(heading: String) -> Block<'static> {
    Block::new()
        .borders(Borders::TOP)
        .border_style(Style::new().dim())
        .title(Line::from(heading + " ").not_dim().bold())
}
