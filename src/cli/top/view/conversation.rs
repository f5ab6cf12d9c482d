//! The page of one conversation. Each line that a sender wrote is quoted, so that none can pass for a heading.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize as _;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::{ask_tag, list_heading, section, tag};
use crate::cli::common::terminal::{one_line, printable};
use crate::cli::log;
use crate::cli::top::conversation::{Conversation, Subject};
use crate::cli::top::history::History;
use crate::cli::top::mailboxes::Mail;
use crate::driver::async_client::Message;
use crate::server::history::Entry;
use crate::text::local_time;
use crate::time::Millis;

const QUOTE: &str = "> ";
/// How many of a conversation's last messages are shown.
const MAX_MESSAGES: usize = 1000;

pub fn draw(conversation: &mut Conversation, history: &History, frame: &mut Frame<'_>, area: Rect) {
    let made_for = Some((area.width, history.count()));
    if conversation.layout.made_for != made_for {
        let page = Page::of(conversation, history, area.width);
        let layout = &mut conversation.layout;
        if layout.made_for.is_none() {
            layout.top = page.opened_at.unwrap_or(usize::MAX);
        } else if page.opened_at.is_none()
            && layout.top.saturating_add(layout.page) >= layout.lines.len()
        {
            layout.top = usize::MAX;
        }
        layout.lines = page.lines;
        layout.made_for = made_for;
    }
    let layout = &mut conversation.layout;
    let count = layout.lines.len();
    layout.page = usize::from(area.height.saturating_sub(1)).max(1);
    layout.top = layout.top.min(count.saturating_sub(layout.page));
    let shown = layout.top..count.min(layout.top + layout.page);

    let name = match conversation.subject {
        Subject::Session => format!("Messages of {}", one_line(conversation.party.label())),
        _ => "Conversation".into(),
    };
    let heading = list_heading(&name, &shown, count);
    frame.render_widget(
        Paragraph::new(layout.lines[shown].to_vec()).block(section(heading)),
        area,
    );
}

struct Page {
    lines: Vec<Line<'static>>,
    /// The line at which the message starts that was opened.
    opened_at: Option<usize>,
    text_width: usize,
}

impl Page {
    fn of(conversation: &Conversation, history: &History, width: u16) -> Self {
        let mut page = Self {
            lines: Vec::new(),
            opened_at: None,
            text_width: usize::from(width).saturating_sub(QUOTE.len()).max(1),
        };
        let opened = conversation.opened(history).map(|line| line.number);
        let mail = match &conversation.subject {
            Subject::Mail(mail) => Some(&**mail),
            _ => None,
        };
        let lines = conversation.lines(history);
        for line in &lines[lines.len().saturating_sub(MAX_MESSAGES)..] {
            let is_opened = Some(line.number) == opened;
            if is_opened {
                page.opened_at = Some(page.lines.len());
            }
            match mail {
                Some(mail) if is_opened && mail.message.is_some() => page.add_mail(mail),
                _ => page.add_entry(&line.entry),
            }
        }
        if let Some(mail) = mail
            && page.opened_at.is_none()
        {
            page.opened_at = Some(page.lines.len());
            page.add_mail(mail);
        }
        if page.lines.is_empty() {
            page.lines
                .push(Line::from("The history has no such messages").dim());
        }
        page
    }

    fn add_entry(&mut self, entry: &Entry) {
        self.add_heading(entry.at, entry.from.label(), entry.to.label(), tag(entry));
        self.add_text(&log::summary(entry));
    }

    fn add_mail(&mut self, mail: &Mail) {
        let status = &mail.status;
        self.add_heading(
            status.sent_at(),
            status.from.label(),
            status.to.label(),
            ask_tag(mail),
        );
        match &mail.message {
            Some(message) => self.add_body(message),
            None => self
                .lines
                .push(Line::from("Another process has its text, and the history has not").dim()),
        }
    }

    fn add_body(&mut self, message: &Message) {
        if let Some(reason) = &message.reply_error
            && *reason != message.text
        {
            self.add_text(reason);
        }
        self.add_text(&message.text);
        for file in &message.attachments {
            self.lines
                .push(Line::from(format!("--- attached: {} ---", one_line(&file.name))).dim());
            self.add_text(&file.content);
        }
    }

    fn add_heading(&mut self, at: Millis, from: &str, to: &str, tag: Span<'static>) {
        if !self.lines.is_empty() {
            self.lines.push(Line::default());
        }
        self.lines.push(Line::from(vec![
            local_time(at, "%F %T ").dim(),
            one_line(from).bold(),
            " → ".into(),
            one_line(to).bold(),
            tag,
        ]));
    }

    fn add_text(&mut self, text: &str) {
        for line in printable(text).replace('\t', "    ").lines() {
            for part in textwrap::wrap(line, self.text_width) {
                self.lines
                    .push(Line::from(vec![QUOTE.dim(), part.into_owned().into()]));
            }
        }
    }
}
