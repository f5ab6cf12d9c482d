//! A scanned value and its typed views.

use super::string::{Escapes, Str};
use crate::wire::Text;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Absent,
    Null,
    Bool,
    Number,
    String(Escapes),
    Array,
    Object,
}

/// Valid JSON as it was written. The default is an absent field. Each view is `None` for any other type.
#[derive(Debug, Clone, Copy, Default)]
pub struct Value<'a> {
    pub(super) raw: &'a str,
    pub(super) kind: Kind,
}

impl<'a> Value<'a> {
    /// The JSON text; empty if absent.
    pub fn raw(self) -> &'a str {
        self.raw
    }

    /// Whether the field was left out. `null` is not absent.
    pub fn is_absent(self) -> bool {
        self.kind == Kind::Absent
    }

    /// A string, still escaped.
    pub fn string(self) -> Option<Str<'a>> {
        let Kind::String(escapes) = self.kind else {
            return None;
        };
        Some(Str {
            raw: self.raw,
            escapes,
        })
    }

    /// A string, decoded.
    pub fn text(self) -> Option<Text<'a>> {
        self.string().map(Str::text)
    }

    /// A string, with U+FFFD for each unpaired surrogate.
    pub fn lossy(self) -> Option<String> {
        self.text().map(|text| text.to_string())
    }

    /// A finite number.
    pub fn number(self) -> Option<f64> {
        if self.kind != Kind::Number {
            return None;
        }
        // Most are times, and a whole number is read much faster.
        if let Ok(whole) = self.raw.parse::<u64>() {
            return Some(whole as f64);
        }
        let number: f64 = self.raw.parse().ok()?;
        if number.is_finite() {
            Some(number)
        } else {
            None
        }
    }

    /// A whole number that is not negative. One that is too large is the largest.
    pub fn count(self) -> Option<u64> {
        if let Ok(count) = self.raw.parse() {
            return Some(count);
        }
        match self.number() {
            Some(number) if number >= 0.0 => Some(number as u64),
            _ => None,
        }
    }

    /// Whether this is `true`.
    pub fn is_true(self) -> bool {
        self.raw == "true"
    }

    /// The fields of a small object, at the cost of scanning it again. All are absent for any other value.
    pub fn fields<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        super::fields(self.raw, keys).unwrap_or([Self::default(); N])
    }

    /// A boolean.
    pub fn boolean(self) -> Option<bool> {
        match self.kind {
            Kind::Bool => Some(self.is_true()),
            _ => None,
        }
    }

    /// An optional field: `Some(None)` if it is absent, and `None` if it has the wrong type.
    pub fn optional<T>(self, view: impl FnOnce(Self) -> Option<T>) -> Option<Option<T>> {
        if self.is_absent() {
            Some(None)
        } else {
            view(self).map(Some)
        }
    }
}
