//! The conversation as a Mermaid sequence diagram.

use std::collections::BTreeMap;

use super::summary;
use crate::address::target::name_key;
use crate::cli::common::failure::{Failure, Outcome};
use crate::cli::common::terminal::{one_line, say};
use crate::server::history::{Entry, Kind, Party};
use crate::wire::Text;

/// A longer label would make the diagram too wide to read.
const LABEL_CHARS: usize = 80;

/// The participants so far, each with its number.
pub struct Diagram(BTreeMap<(String, Text<'static>), usize>);

impl Diagram {
    pub fn begin() -> Result<Self, Failure> {
        say("sequenceDiagram")?;
        Ok(Self(BTreeMap::new()))
    }

    pub fn add(&mut self, entry: &Entry) -> Outcome {
        let arrow = match entry.kind {
            Kind::Joined | Kind::Left | Kind::End | Kind::Other => return Ok(()),
            Kind::Gap if self.0.is_empty() => return Ok(()),
            Kind::Gap => {
                return say(format_args!(
                    "    Note over p0: gap of {} lines",
                    entry.lost
                ));
            }
            Kind::Refusal => "-x",
            Kind::Message if entry.problem.is_some() => "--x",
            Kind::Message if entry.is_ask => "->>",
            Kind::Message if entry.reply_to.is_some() => "-->>",
            Kind::Message => "-)",
        };
        let from = self.participant(&entry.group, &entry.from)?;
        let to = self.participant(&entry.group, &entry.to)?;
        let held = if entry.is_held { "(held) " } else { "" };
        say(format_args!(
            "    p{from}{arrow}p{to}: {}",
            label(&format!("{held}{}", summary(entry)))
        ))
    }

    fn participant(&mut self, group: &str, party: &Party) -> Result<usize, Failure> {
        let count = self.0.len();
        let number = *self
            .0
            .entry((group.into(), name_key(&party.label().into())))
            .or_insert(count);
        if number == count {
            say(format_args!(
                "    participant p{number} as {}",
                label(party.label())
            ))?;
        }
        Ok(number)
    }
}

/// All that Mermaid could take for syntax or HTML becomes an entity code.
fn label(text: &str) -> String {
    let text = one_line(&text.split_whitespace().collect::<Vec<_>>().join(" "));
    let escape = |c: char| match c {
        ' ' | '.' | ',' | '?' | '!' | '-' | '_' | '/' | '(' | ')' | '\'' => c.into(),
        _ if c.is_ascii() && !c.is_ascii_alphanumeric() => format!("#{};", u32::from(c)),
        _ => c.to_string(),
    };
    let mut label: String = text.chars().take(LABEL_CHARS).map(escape).collect();
    if label.is_empty() || text.chars().nth(LABEL_CHARS).is_some() {
        label.push('…');
    }
    label
}
