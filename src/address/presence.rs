//! What a session may change about itself.

use super::group;
use crate::error::{Code, Error};
use crate::wire::Text;
use crate::wire::json::Value;
use crate::wire::request::PresenceFields;
use crate::wire::write::Fields;

/// The changeable fields of a session. In an update, `None` leaves a field as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Presence {
    pub name: Option<Text<'static>>,
    pub status: Option<Text<'static>>,
    pub model: Option<Text<'static>>,
    pub group: Option<Text<'static>>,
}

impl Presence {
    /// The update, or the first of its problems in the protocol's order.
    pub fn check(update: PresenceFields<'_>) -> Result<Self, Error> {
        let field = |value: Value<'_>, name: &str| {
            let text = value
                .optional(Value::text)
                .map(|text| text.map(|text| text.owned()));
            text.ok_or_else(|| Code::InvalidArgument.error(format!("Invalid presence {name}")))
        };
        let group = field(update.group, "group")?
            .map(|name| group::joinable(Some(&name)))
            .transpose();
        Ok(Self {
            group: group.map_err(|why| {
                why.code
                    .error(Text::concat(&[&"Invalid presence group: ", &why.message]))
            })?,
            name: field(update.name, "name")?,
            status: field(update.status, "status")?,
            model: field(update.model, "model")?,
        })
    }

    /// This update on top of `earlier`.
    pub fn over(self, earlier: &Self) -> Self {
        Self {
            name: self.name.or_else(|| earlier.name.clone()),
            status: self.status.or_else(|| earlier.status.clone()),
            model: self.model.or_else(|| earlier.model.clone()),
            group: self.group.or_else(|| earlier.group.clone()),
        }
    }

    /// Adds the fields that are set.
    pub fn write(&self, fields: &mut Fields<'_>) {
        fields
            .add("name", &self.name)
            .add("status", &self.status)
            .add("model", &self.model)
            .add("group", &self.group);
    }
}

/// What a new status says about the asks that a session made before. The extension sends nothing when its user
/// cancels one, but its status is `tool:<the oldest running tool>`, `thinking` or `idle`, then maybe ` · <note>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// It still waits.
    Waiting,
    /// It may not be waiting any more, so it must cause no refusal; but it may, so it is still told of failures.
    Doubtful,
    /// The tool call that asked is over.
    Over,
}

impl Patience {
    /// The meaning of an update that sets the status to `new`, or leaves it.
    pub fn after(old: Option<&Text<'_>>, new: Option<&Text<'_>>) -> Self {
        match (activity(old).starts_with(b"tool:"), activity(new)) {
            _ if new.is_none() || old == new => Self::Waiting,
            (true, b"idle" | b"thinking") => Self::Over,
            // A tool that ran beside the ask has finished.
            (true, asking @ (b"tool:intercom" | b"tool:contact_supervisor"))
                if asking != activity(old) =>
            {
                Self::Waiting
            }
            _ => Self::Doubtful,
        }
    }
}

/// Whether a status says that the agent is between turns.
pub fn is_idle(status: Option<&Text<'_>>) -> bool {
    activity(status) == b"idle"
}

fn activity<'a>(status: Option<&'a Text<'_>>) -> &'a [u8] {
    status
        .and_then(|status| status.as_bytes().split(|&byte| byte == b' ').next())
        .unwrap_or_default()
}
