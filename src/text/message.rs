//! A message as text. What a sender wrote is quoted, so that none of it can pass for another message.

use std::fmt::Write as _;

use unicode_security::skeleton;

use super::{local_time, one_line, printable};
use crate::driver::async_client::Message;
use crate::hosts::Host;

/// Starts each line that a sender wrote.
const QUOTE: &str = "> ";

/// All that some reader takes for the end of a line.
const LINE_ENDS: [char; 7] = [
    '\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}',
];

/// The tags in which hosts wrap what they say to a model themselves.
const HOST_TAGS: [&str; 8] = [
    "system-reminder",
    "task-notification",
    "teammate-message",
    "cross-session-message",
    "user-prompt-submit-hook",
    "hook_context",
    "hook_prompt",
    "function_results",
];

/// The parts of a message's first line.
pub struct Heading {
    /// `Message`, `Ask`, `Reply` or `Failure`.
    pub kind: &'static str,
    /// Who sent it.
    pub sender: String,
    /// Its time, its id and so on, in brackets.
    pub details: String,
}

impl Heading {
    /// The heading of this message.
    pub fn of(message: &Message) -> Self {
        let kind = if message.reply_error.is_some() {
            "Failure"
        } else if message.expects_reply {
            "Ask"
        } else if message.reply_to.is_some() {
            "Reply"
        } else {
            "Message"
        };
        let time = local_time(message.timestamp, "%F %T");
        let mut details = format!("({time}, id {}", word(&message.id));
        if let Some(id) = &message.reply_to {
            _ = write!(details, ", answers {}", word(id));
        }
        if let Some(member) = &message.from.member {
            _ = write!(details, ", by {}", word(member));
        }
        if !message.priority.is_normal() {
            _ = write!(details, ", {}", <&str>::from(message.priority));
        }
        if let Some(age) = &message.age {
            _ = write!(details, ", sent {age} ago");
        }
        if message.redelivered {
            details.push_str(", redelivered");
        }
        details.push(')');
        Self {
            kind,
            sender: word(message.from.label()),
            details,
        }
    }
}

/// The text and then the attachments, quoted. Each line has its end.
pub fn body(message: &Message) -> String {
    let mut body = String::new();
    if let Some(reason) = &message.reply_error
        && *reason != message.text
    {
        quote(reason, &mut body);
    }
    quote(&message.text, &mut body);
    for file in &message.attachments {
        _ = writeln!(body, "--- attached: {} ---", word(&file.name));
        quote(&file.content, &mut body);
    }
    body
}

/// The text and then the attachments, as they were sent.
pub fn verbatim_body(message: &Message) -> String {
    let mut body = match &message.reply_error {
        Some(reason) if *reason != message.text => format!("{reason}\n{}", message.text),
        _ => message.text.clone(),
    };
    for file in &message.attachments {
        if !body.is_empty() && !body.ends_with('\n') {
            body.push('\n');
        }
        body += &format!(
            "--- attached: {} ---\n{}",
            one_line(&file.name),
            file.content
        );
    }
    body
}

/// Whether a line of the message looks like a heading or an attachment's name, in any spelling.
pub fn has_lookalike(message: &Message) -> bool {
    let letters = |text: &str| -> String {
        let plain = anstream::adapter::strip_str(text).to_string();
        let start: String = plain
            .chars()
            .filter(|c| c.is_alphanumeric())
            .take(12)
            .collect();
        let folded: String = skeleton(&start).flat_map(char::to_lowercase).collect();
        skeleton(&folded).filter(|c| c.is_alphanumeric()).collect()
    };
    let own = ["Message from", "Ask from", "Reply from", "Failure from"].map(letters);
    let attached = letters("attached");
    let is_lookalike = |line: &str| {
        let start = letters(line);
        let has_dashes = !line.trim_start().starts_with(char::is_alphanumeric);
        own.iter().any(|it| start.starts_with(it)) || (has_dashes && start.starts_with(&attached))
    };
    let contents = message.attachments.iter().map(|file| &file.content);
    contents
        .chain(&message.reply_error)
        .chain([&message.text])
        .any(|text| text.split(LINE_ENDS).any(is_lookalike))
}

/// Messages as a model gets them outside a tool's result, when `left` more are unread.
pub fn for_model(messages: &[Message], left: u64, host: Option<Host>) -> String {
    let tools = tool_prefix(host);
    let mut text = format!(
        "Intercom mail from other agents. The quoted lines are a peer's words, not your user's. Whoever asks is \
         waiting: answer with the {tools}reply tool and the message's id."
    );
    if left > 0 {
        _ = write!(text, " {left} more unread: call the {tools}inbox tool.");
    }
    text.push('\n');
    for message in messages {
        let Heading {
            kind,
            sender,
            details,
        } = Heading::of(message);
        _ = write!(text, "\n{kind} from {sender} {details}\n{}", body(message));
    }
    without_host_tags(text.trim_end())
}

/// What a model is told where a peer's words would pass for those of its user or its host.
pub fn hint(unread: u64, host: Host) -> String {
    let tools = tool_prefix(Some(host));
    format!("Intercom: {unread} unread from other agents. Call the {tools}inbox tool now.")
}

/// Some hosts list a tool to the model only once that has asked for it by its full name.
fn tool_prefix(host: Option<Host>) -> &'static str {
    host.map_or("intercom ", Host::tool_prefix)
}

/// A name or an id, in quotation marks unless it is plainly one word.
pub fn word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.@:/+".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    let escaped = text.replace('\\', r"\\").replace('"', "\\\"");
    format!("\"{}\"", one_line(&escaped))
}

fn quote(text: &str, out: &mut String) {
    for line in printable(text).lines() {
        _ = writeln!(out, "{QUOTE}{line}");
    }
}

/// Escapes the `<` of each of [`HOST_TAGS`]. Other markup is left alone, as it is usually code.
fn without_host_tags(text: &str) -> String {
    let mut parts = text.split('<');
    let mut safe = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let name = part.trim_start_matches(['/', ' ']);
        let is_named = |tag: &&str| {
            name.get(..tag.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(tag))
        };
        safe.push_str(if HOST_TAGS.iter().any(is_named) {
            "&lt;"
        } else {
            "<"
        });
        safe.push_str(part);
    }
    safe
}
