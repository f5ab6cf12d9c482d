//! Drawing the console. All that comes from elsewhere passes `one_line` or `printable` on its way to the screen.

mod conversation;
mod overview;
mod unread;

use std::collections::BTreeSet;
use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize as _};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph};

use super::composer::Composer;
use super::console::{Console, Notice, Page, Prompt};
use super::mailboxes::Mail;
use crate::cli::common::terminal::{BAD, GOOD, one_line};
use crate::cli::common::times;
use crate::cli::log;
use crate::os::clock;
use crate::server::history::Entry;

/// How many lines a notice can take.
const NOTICE_LINES: usize = 3;

pub fn draw(console: &mut Console, frame: &mut Frame<'_>) {
    let notice = notice_lines(console.notice.as_ref(), frame.area().width);
    let prompt_height = match console.prompt {
        None => 0,
        Some(Prompt::Confirm { .. }) => 1,
        Some(Prompt::Write(_)) => 2,
    };
    let heights = [
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(prompt_height),
        Constraint::Length(notice.len() as u16),
        Constraint::Length(1),
    ];
    let [title_area, page, prompt, notice_area, keys] =
        Layout::vertical(heights).areas(frame.area());

    frame.render_widget(title(console), title_area);
    match &mut console.page {
        Page::Overview => overview::draw(console, frame, page),
        Page::Conversation(it) => conversation::draw(it, &console.history, frame, page),
        Page::Unread => unread::draw(console, frame, page),
    }
    match &console.prompt {
        Some(Prompt::Write(composer)) => draw_composer(composer, frame, prompt),
        Some(Prompt::Confirm { question, .. }) => {
            frame.render_widget(one_line(question).yellow().bold(), prompt)
        }
        None => {}
    }
    frame.render_widget(Paragraph::new(notice), notice_area);
    frame.render_widget(key_line(console), keys);
    if !console.has_colour {
        for cell in &mut frame.buffer_mut().content {
            cell.fg = Color::Reset;
        }
    }
}

fn title(console: &Console) -> Line<'static> {
    let live = console.rows().filter(|row| row.connected).count();
    let groups = console
        .rows()
        .map(|row| &row.group)
        .collect::<BTreeSet<_>>()
        .len();
    let waits: usize = console.rows().map(|row| row.waits_for.len()).sum();
    let mail: u64 = console.rows().map(|row| row.held_mail).sum();
    let counts = format!("  sessions {live}  groups {groups}  waiting {waits}  mail {mail}");
    let mut title = Line::from(vec!["intercom".bold(), counts.into()]);
    if !console.mail.is_empty() {
        title.push_span(format!("  for you {}", console.mail.len()).yellow().bold());
    }
    title
}

fn key_line(console: &Console) -> Line<'static> {
    let spans = |(key, what): (&'static str, &str)| [key.bold(), format!(" {what}  ").dim()];
    console.keys().into_iter().flat_map(spans).collect()
}

fn notice_lines(notice: Option<&Notice>, width: u16) -> Vec<Line<'static>> {
    let (text, colour) = match notice {
        None => return Vec::new(),
        Some(Notice::Done(text)) => (one_line(text), Color::Green),
        Some(Notice::Failure(text)) => (one_line(text), Color::Red),
    };
    let lines = textwrap::wrap(&text, usize::from(width))
        .into_iter()
        .take(NOTICE_LINES);
    lines
        .map(|line| Line::from(line.into_owned()).fg(colour))
        .collect()
}

fn draw_composer(composer: &Composer, frame: &mut Frame<'_>, area: Rect) {
    let target = &composer.target;
    let kind = if target.reply_to.is_some() {
        "Reply to"
    } else {
        "To"
    };
    let urgent = if composer.is_urgent { ", urgent" } else { "" };
    let block = section(one_line(&format!(
        "{kind} {} in {}{urgent}",
        target.label, target.group
    )));
    let line = block.inner(area);
    frame.render_widget(block, area);

    let (before, after) = composer.halves();
    let shown = |c: char| match c {
        '\n' => Span::raw("↵"),
        '\t' => Span::raw(" "),
        _ => Span::raw(one_line(c.encode_utf8(&mut [0; 4]))),
    };
    // The text scrolls sideways, so that the cursor stays on the screen.
    let mut column = 0;
    let fits = |span: &Span<'_>| {
        let fits = column + span.width() < usize::from(line.width);
        if fits {
            column += span.width();
        }
        fits
    };
    let mut spans: Vec<_> = before.chars().rev().map(shown).take_while(fits).collect();
    spans.reverse();
    spans.extend(after.chars().take(line.width.into()).map(shown));
    let text: String = spans.iter().map(|span| &*span.content).collect();
    frame.render_widget(Line::from(text), line);
    frame.set_cursor_position((line.x + column as u16, line.y));
}

fn section(heading: String) -> Block<'static> {
    Block::new()
        .borders(Borders::TOP)
        .border_style(Style::new().dim())
        .title(Line::from(heading + " ").not_dim().bold())
}

/// A list's name, and which of its lines are shown if not all are.
fn list_heading(name: &str, shown: &Range<usize>, count: usize) -> String {
    if shown.len() == count {
        return name.into();
    }
    format!("{name} {}–{} of {count}", shown.start + 1, shown.end)
}

/// What starts each line of a list.
fn marker(is_selected: bool) -> Span<'static> {
    if is_selected {
        "▶ ".cyan().bold()
    } else {
        "  ".into()
    }
}

/// What kind of message an entry is, in brackets. Empty for a plain one.
fn tag(entry: &Entry) -> Span<'static> {
    let Some((style, tag)) = log::tag(entry) else {
        return Span::default();
    };
    let colour = if style == BAD {
        Color::Red
    } else if style == GOOD {
        Color::Green
    } else {
        Color::Yellow
    };
    format!(" ({tag})").fg(colour)
}

/// How long ago a message was sent, in a column.
fn age(mail: &Mail) -> Span<'static> {
    let age = clock::now().unix.saturating_sub(mail.status.sent_at());
    format!("{:>4} ", times::rough(age)).yellow()
}

/// The group of a message, unless it is the one that commands act in.
fn other_group(mail: &Mail, console: &Console) -> Span<'static> {
    let group = &mail.status.to.group;
    if *group == console.own_group {
        return Span::default();
    }
    format!(" [{}]", one_line(group)).cyan()
}

fn ask_tag(mail: &Mail) -> Span<'static> {
    if mail.status.expects_reply {
        " (ask)".yellow()
    } else {
        Span::default()
    }
}
