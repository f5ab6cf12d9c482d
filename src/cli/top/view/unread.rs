//! The page of the messages and jobs that can be cancelled.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize as _;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use super::{age, ask_tag, list_heading, marker, other_group, section};
use crate::cli::common::terminal::one_line;
use crate::cli::top::console::Console;

pub fn draw(console: &mut Console, frame: &mut Frame<'_>, area: Rect) {
    let shown = console.unread_cursor.window(area.height.saturating_sub(1));
    let heading = list_heading("Unread messages and jobs", &shown, console.unread.len());
    let line = |index: usize| {
        let mail = &console.unread[index];
        Line::from(vec![
            marker(index == console.unread_cursor.index()),
            age(mail),
            one_line(mail.status.from.label()).bold(),
            " → ".into(),
            one_line(mail.status.to.label()).bold(),
            other_group(mail, console),
            ask_tag(mail),
            format!(": {}", one_line(&console.text_of(mail))).into(),
        ])
    };
    let mut lines: Vec<_> = shown.map(line).collect();
    if lines.is_empty() {
        lines.push(Line::from("  Nothing is unread").dim());
    }
    frame.render_widget(Paragraph::new(lines).block(section(heading)), area);
}
