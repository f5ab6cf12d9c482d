//! What a session may change about itself.

use super::group;
use crate::error::{Code, Error};
use crate::wire::frames::{PresenceChange, PresenceFields};
use crate::wire::json::Value;
use crate::wire::write::Fields;
use crate::wire::{LimitError, MAX_NAME_BYTES, MAX_STATUS_BYTES, Text};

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
        let field = |value: Value<'_>, name: &str| match value.optional(Value::text) {
            Some(text) => Ok(text.map(|text| text.owned())),
            None => Err(Code::InvalidArgument.error(format!("Invalid presence {name}"))),
        };
        let invalid_group = |why: Error| {
            why.code
                .error(Text::concat(&[&"Invalid presence group: ", &why.message]))
        };
        let group = match field(update.group, "group")? {
            Some(name) => Some(group::joinable(Some(&name)).map_err(invalid_group)?),
            None => None,
        };
        Ok(Self {
            group,
            name: field(update.name, "name")?,
            status: field(update.status, "status")?,
            model: field(update.model, "model")?,
        })
    }

    /// Fails if a field is past its limit.
    pub fn check_limits(&self) -> Result<(), LimitError> {
        LimitError::check_presence(self.change())
    }

    /// The update without the fields that are past their limits.
    pub fn within_limits(self) -> Self {
        let fitting =
            |field: Option<Text<'static>>, limit| field.filter(|it| it.as_bytes().len() <= limit);
        Self {
            name: fitting(self.name, MAX_NAME_BYTES),
            status: fitting(self.status, MAX_STATUS_BYTES),
            model: self.model,
            group: fitting(self.group, MAX_NAME_BYTES),
        }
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
        self.change().write(fields);
    }

    /// The update as a frame carries it.
    pub fn change(&self) -> PresenceChange<'_> {
        PresenceChange {
            name: self.name.as_ref(),
            status: self.status.as_ref(),
            model: self.model.as_ref(),
            group: self.group.as_ref(),
        }
    }
}

/// What a new status says about the asks that a session made before. The extension sends nothing when its user
/// cancels one, but its status is `tool:<the oldest running tool>`, `thinking` or `idle`, then maybe ` · <note>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// The session still waits.
    Waiting,
    /// The session may not be waiting any more, so its asks must cause no refusal; but it may, so it is still told of
    /// failures.
    Doubtful,
    /// The tool call that asked is over.
    Over,
}

impl Patience {
    /// The meaning of an update that sets the status to `new`, or leaves it.
    pub fn after(old: Option<&Text<'_>>, new: Option<&Text<'_>>) -> Self {
        if new.is_none() || old == new {
            return Self::Waiting;
        }
        let old = activity(old);
        let new = activity(new);
        if !old.starts_with(b"tool:") {
            return Self::Doubtful;
        }
        match new {
            b"idle" | b"thinking" => Self::Over,
            // A tool that ran beside the ask has finished.
            b"tool:intercom" | b"tool:contact_supervisor" if new != old => Self::Waiting,
            _ => Self::Doubtful,
        }
    }
}

/// Whether a status says that the agent is between turns.
pub fn is_idle(status: Option<&Text<'_>>) -> bool {
    activity(status) == b"idle"
}

/// What a status says that an agent does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// It is between turns.
    Idle,
    /// It is in a turn, and runs no tool.
    Thinking,
    /// It runs one of the line's own tools.
    Messaging,
    /// It runs any other tool.
    OtherTool,
    /// The status is none that hosts write.
    Unknown,
}

impl Activity {
    /// The activity in a session's status.
    pub fn of(status: Option<&Text<'_>>) -> Self {
        match activity(status) {
            b"idle" => Self::Idle,
            b"thinking" | b"working" | b"blocked" => Self::Thinking,
            b"tool:contact_supervisor" => Self::Messaging,
            tool if tool.starts_with(b"tool:intercom") => Self::Messaging,
            tool if tool.starts_with(b"tool:") => Self::OtherTool,
            _ => Self::Unknown,
        }
    }

    /// Whether it is in a turn.
    pub fn is_busy(self) -> bool {
        !matches!(self, Self::Idle | Self::Unknown)
    }
}

/// Whether a session with this status would start on a job now. One that cannot be woken must be waiting in our tools.
pub fn is_free(status: Option<&Text<'_>>) -> bool {
    if status.is_some_and(|it| it.as_bytes().ends_with(CANNOT_BE_WOKEN.as_bytes())) {
        return Activity::of(status) == Activity::Messaging;
    }
    !Activity::of(status).is_busy()
}

/// The status of a session that waits for its user's leave to run a tool.
pub const BLOCKED: &str = "blocked · permission prompt";
/// The end of the status of a session that reads no mail while it is idle.
pub const CANNOT_BE_WOKEN: &str = " · cannot be woken";

/// Why a session with this status cannot answer now, as the words that follow its name.
pub fn hindrance(status: Option<&Text<'_>>) -> Option<&'static str> {
    let text = status?.as_bytes();
    if text.starts_with(BLOCKED.as_bytes()) {
        Some(" is blocked on a permission prompt, and cannot go on until its user answers that.")
    } else if is_idle(status) && text.ends_with(CANNOT_BE_WOKEN.as_bytes()) {
        Some(" is idle and cannot be woken. It reads its mail at its next turn.")
    } else {
        None
    }
}

/// A status without its note.
fn activity<'a>(status: Option<&'a Text<'_>>) -> &'a [u8] {
    status
        .and_then(|status| status.as_bytes().split(|&byte| byte == b' ').next())
        .unwrap_or_default()
}
