//! Group names.

use super::spelling::composed;
use crate::error::{Code, Error};
use crate::wire::Text;

/// The group of a session that names none.
pub const DEFAULT: &str = "default";

/// The name, trimmed and composed, or [`DEFAULT`] for a blank or missing one.
pub fn normalize(name: Option<&Text<'_>>) -> Text<'static> {
    first_named([name])
}

/// The first name that is not blank, trimmed and composed; else [`DEFAULT`].
pub fn first_named<'a>(names: impl IntoIterator<Item = Option<&'a Text<'a>>>) -> Text<'static> {
    for name in names.into_iter().flatten() {
        let name = name.trim();
        if !name.is_empty() {
            return composed(name.owned());
        }
    }
    DEFAULT.into()
}

/// The name, trimmed and composed, of a group that a running session may join.
pub fn joinable(name: Option<&Text<'_>>) -> Result<Text<'static>, Error> {
    let name = name.map(Text::trim).unwrap_or_default();
    let problem = match name.to_lowercase().as_bytes() {
        b"" => "A non-empty intercom group name is required".into(),
        // Subagent settings use these two to ask for a group of their own.
        b"auto" | b"true" => Text::concat(&[
            &"Intercom group name \"",
            &name,
            &"\" is reserved; choose another name",
        ]),
        _ => return Ok(composed(name.owned())),
    };
    Err(Code::InvalidArgument.error(problem))
}
