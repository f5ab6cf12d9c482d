//! The first page: what waits for the human, the sessions, their waits and the latest messages.

use std::cmp::Reverse;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Stylize as _};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Table};

use super::{age, ask_tag, list_heading, marker, other_group, section, tag};
use crate::cli::common::terminal::one_line;
use crate::cli::common::times;
use crate::cli::top::console::{Console, Pane, SessionLine, first_words};
use crate::cli::top::mailboxes::Mail;
use crate::cli::{list, log};
use crate::server::history::Entry;
use crate::text::local_time;

const HEADINGS: [&str; 6] = ["", "GROUP", "NAME", "STATUS", "MAIL", "DIRECTORY"];

pub fn draw(console: &mut Console, frame: &mut Frame<'_>, area: Rect) {
    let height = area.height;
    let waits = waits(console);
    let lines = |count: usize, most: u16| {
        u16::try_from(count)
            .unwrap_or(u16::MAX)
            .clamp(1, most.max(1))
    };
    let mail_height = lines(console.mail.len(), height / 4) + 1;
    let waits_height = lines(waits.len(), height / 6) + 1;
    let room = (height - height / 5).saturating_sub(mail_height + waits_height + 2);
    let heights = [
        Constraint::Length(mail_height),
        Constraint::Length(lines(console.sessions.len(), room) + 2),
        Constraint::Length(waits_height),
        Constraint::Fill(1),
    ];
    let [mail, sessions, waiting, messages] = Layout::vertical(heights).areas(area);
    draw_mail(console, frame, mail);
    draw_sessions(console, frame, sessions);
    draw_waits(waits, frame, waiting);
    draw_messages(console, frame, messages);
}

fn draw_mail(console: &mut Console, frame: &mut Frame<'_>, area: Rect) {
    let shown = console.mail_cursor.window(area.height.saturating_sub(1));
    let heading = list_heading("For you", &shown, console.mail.len());
    let is_selected = |index| console.pane() == Pane::Mail && index == console.mail_cursor.index();
    let mut lines: Vec<_> = shown
        .map(|index| mail_line(&console.mail[index], is_selected(index), console))
        .collect();
    if lines.is_empty() {
        lines.push(Line::from("  Nothing").dim());
    }
    frame.render_widget(Paragraph::new(lines).block(section(heading)), area);
}

fn mail_line(mail: &Mail, is_selected: bool, console: &Console) -> Line<'static> {
    let text = one_line(&console.text_of(mail));
    let (state, text) = if mail.is_read() {
        (" (read)".dim(), text.into())
    } else {
        (Span::default(), text.bold())
    };
    Line::from(vec![
        marker(is_selected),
        age(mail),
        one_line(mail.status.from.label()).bold(),
        other_group(mail, console),
        ask_tag(mail),
        state,
        ": ".into(),
        text,
    ])
}

fn draw_sessions(console: &mut Console, frame: &mut Frame<'_>, area: Rect) {
    let shown = console.session_cursor.window(area.height.saturating_sub(2));
    let heading = list_heading("Sessions", &shown, console.sessions.len());
    let cells = |index: usize| {
        let line = &console.sessions[index];
        let is_selected =
            console.pane() == Pane::Sessions && index == console.session_cursor.index();
        let starts_group =
            index == shown.start || console.sessions[index - 1].row.group != line.row.group;
        let group = one_line(if starts_group { &line.row.group } else { "" }).cyan();
        let [name, status, mail, directory] = session_cells(line, console);
        [marker(is_selected), group, name, status, mail, directory]
    };
    let rows: Vec<_> = shown.clone().map(cells).collect();
    let width = |column: usize, most: u16| {
        let widest = rows
            .iter()
            .map(|row| row[column].width())
            .max()
            .unwrap_or(0);
        Constraint::Length(widest.max(HEADINGS[column].len()).min(most.into()) as u16 + 1)
    };
    let widths = [
        Constraint::Length(1),
        width(1, area.width / 7),
        width(2, area.width / 4),
        width(3, area.width / 5 * 2 + 2),
        width(4, area.width / 6),
        Constraint::Fill(1),
    ];
    let table = Table::new(rows.into_iter().map(Row::new), widths).header(Row::new(HEADINGS).dim());
    frame.render_widget(table.block(section(heading)), area);
}

fn session_cells(
    SessionLine { row, member }: &SessionLine,
    console: &Console,
) -> [Span<'static>; 4] {
    if let Some(member) = member {
        let name = format!("└ {}", one_line(&member.name));
        return [
            name.into(),
            one_line(&list::member_status(member)).into(),
            "".into(),
            "".into(),
        ];
    }
    let is_there = row.connected || row.pool.is_some();
    let directory = match row.pool {
        Some(_) => String::new(),
        None => list::directory(row, &console.home),
    };
    [
        one_line(row.label()).bold(),
        one_line(&list::status(row)).fg(if is_there {
            Color::Green
        } else {
            Color::DarkGray
        }),
        list::held_mail(row).yellow(),
        one_line(&directory).into(),
    ]
}

/// A line for each open ask and each claim that waits, the longest wait first.
fn waits(console: &Console) -> Vec<Line<'static>> {
    let mut waits: Vec<_> = console
        .rows()
        .flat_map(|row| row.waits_for.iter().map(move |wait| (row, wait)))
        .collect();
    waits.sort_by_key(|(_, wait)| Reverse(wait.waited_ms));
    let lines = waits.into_iter().map(|(row, wait)| {
        let claim = wait
            .claim
            .as_ref()
            .map(|path| format!(" (claim): {}", one_line(path)));
        Line::from(vec![
            format!("{:>10} ", times::elapsed(wait.waited_ms)).yellow(),
            one_line(row.label()).bold(),
            " → ".into(),
            one_line(wait.label()).bold(),
            claim.unwrap_or_default().into(),
        ])
    });
    lines.collect()
}

fn draw_waits(mut waits: Vec<Line<'static>>, frame: &mut Frame<'_>, area: Rect) {
    let shown = usize::from(area.height.saturating_sub(1));
    let heading = if waits.len() > shown {
        format!("Waiting: the {shown} longest of {}", waits.len())
    } else {
        "Waiting".into()
    };
    if waits.is_empty() {
        waits.push(Line::from("  Nobody").dim());
    }
    frame.render_widget(Paragraph::new(waits).block(section(heading)), area);
}

fn draw_messages(console: &mut Console, frame: &mut Frame<'_>, area: Rect) {
    let shown = console.message_cursor.window(area.height.saturating_sub(1));
    let is_selected =
        |index| console.pane() == Pane::Messages && index == console.message_cursor.index();
    let lines = if console.is_history_off {
        vec![Line::from(vec![
            marker(console.pane() == Pane::Messages),
            log::HISTORY_IS_OFF.dim(),
        ])]
    } else {
        let latest = console.history.latest();
        shown
            .map(|index| message_line(&latest[index].entry, is_selected(index)))
            .collect()
    };
    frame.render_widget(
        Paragraph::new(lines).block(section("Messages".into())),
        area,
    );
}

fn message_line(entry: &Entry, is_selected: bool) -> Line<'static> {
    Line::from(vec![
        marker(is_selected),
        local_time(entry.at, "%T ").dim(),
        one_line(entry.from.label()).bold(),
        " → ".into(),
        one_line(entry.to.label()).bold(),
        tag(entry),
        format!(": {}", one_line(&first_words(&log::summary(entry)))).into(),
    ])
}
