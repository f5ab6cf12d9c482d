//! JSON strings, as they were written.

mod scan;

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer as _;

pub(super) use self::scan::scan;
use crate::wire::Text;
use crate::wire::write::{Json, ToJson};

/// The escapes that a string is written with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Escapes {
    None,
    /// Only those that `JSON.stringify` would have written.
    Usual,
    /// `\/` or `\u`, with which one text has several spellings.
    Other,
}

/// A valid JSON string as it was written, with its quotes.
#[derive(Debug, Clone, Copy)]
pub struct Str<'a> {
    pub(super) raw: &'a str,
    pub(super) escapes: Escapes,
}

impl<'a> Str<'a> {
    /// The string that this JSON text is, if it is one.
    pub fn of(json: &'a str) -> Option<Self> {
        super::parse(json, |scanner| scanner.value()).ok()?.string()
    }

    /// The JSON text.
    pub fn raw(self) -> &'a str {
        self.raw
    }

    /// The string that it stands for.
    #[inline]
    pub fn text(self) -> Text<'a> {
        if self.escapes == Escapes::None {
            self.raw[1..self.raw.len() - 1].into()
        } else {
            self.unescape()
        }
    }

    /// The JSON text as `JSON.stringify` spells it: equal strings give equal bytes.
    pub fn canonical(self) -> Cow<'a, [u8]> {
        match self.escapes {
            Escapes::Other => Json::of(self.text()).into_bytes().into(),
            _ => self.raw.as_bytes().into(),
        }
    }

    /// The size of the string that it stands for.
    pub fn utf8_len(self) -> usize {
        let inner = &self.raw.as_bytes()[1..self.raw.len() - 1];
        if self.escapes == Escapes::Other {
            return self.unescape().as_bytes().len();
        }
        // Each of the usual escapes is two bytes that stand for one.
        let mut escapes = 0;
        let mut next = 0;
        for at in memchr::memchr_iter(b'\\', inner) {
            if at >= next {
                escapes += 1;
                next = at + 2;
            }
        }
        inner.len() - escapes
    }

    /// As much as is written within this many bytes. No character, escape or surrogate pair is split.
    pub fn head(self, bytes: usize) -> Head<'a> {
        let inner = &self.raw[1..self.raw.len() - 1];
        if inner.len() <= bytes {
            return Head { inner, mark: None };
        }
        let mut inner = &inner[..inner.floor_char_boundary(bytes)];
        if let Some((before, escape)) = split_at_last_escape(inner)
            && is_partial(escape)
        {
            inner = before;
        }
        if let Some((before, escape)) = split_at_last_escape(inner)
            && is_high_surrogate(escape)
        {
            inner = before;
        }
        Head {
            inner,
            mark: Some(""),
        }
    }

    /// Like `head`, with an ellipsis where it is cut.
    pub fn abridged(self, bytes: usize) -> Head<'a> {
        let mut head = self.head(bytes);
        if head.is_cut() {
            head.mark = Some("…");
        }
        head
    }

    fn unescape(self) -> Text<'a> {
        struct Wtf8;
        impl serde::de::Visitor<'_> for Wtf8 {
            type Value = Vec<u8>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
                Ok(bytes.to_vec())
            }
        }
        let bytes = serde_json::Deserializer::from_str(self.raw).deserialize_bytes(Wtf8);
        Text::from_wtf8(bytes.expect("the scanner has validated this string"))
    }
}

/// Splits before an escape that starts within the last six bytes, which is the length of the longest.
fn split_at_last_escape(text: &str) -> Option<(&str, &str)> {
    let at =
        (text.len().saturating_sub(6)..text.len()).rfind(|&at| text.as_bytes()[at] == b'\\')?;
    let backslashes = text[..at]
        .bytes()
        .rev()
        .take_while(|&byte| byte == b'\\')
        .count();
    // After an odd number of backslashes, this one ends an escape instead of starting one.
    if backslashes % 2 == 1 {
        return None;
    }
    Some(text.split_at(at))
}

fn is_partial(escape: &str) -> bool {
    let whole = if escape.starts_with("\\u") { 6 } else { 2 };
    escape.len() < whole
}

fn is_high_surrogate(escape: &str) -> bool {
    let Some(digits) = escape.strip_prefix("\\u") else {
        return false;
    };
    matches!(u16::from_str_radix(digits, 16), Ok(0xD800..0xDC00))
}

/// The start of a [`Str`], or all of it.
#[derive(Debug, Clone, Copy)]
pub struct Head<'a> {
    inner: &'a str,
    /// What follows, if it is cut.
    mark: Option<&'static str>,
}

impl Head<'_> {
    /// Whether anything is left out.
    pub fn is_cut(self) -> bool {
        self.mark.is_some()
    }
}

impl ToJson for Head<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.push(b'"');
        out.extend_from_slice(self.inner.as_bytes());
        out.extend_from_slice(self.mark.unwrap_or_default().as_bytes());
        out.push(b'"');
    }
}
