//! Strings with JavaScript's rules.

use std::borrow::{Borrow, Cow};
use std::fmt;

use unicode_normalization::UnicodeNormalization as _;

/// A JavaScript string, held as WTF-8: UTF-8 that may also contain unpaired surrogates.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text<'a>(Cow<'a, [u8]>);

/// A stretch of a [`Text`].
pub(super) enum Piece<'a> {
    Valid(&'a str),
    Surrogate(u16),
}

impl<'a> Text<'a> {
    /// Wraps bytes that are known to be WTF-8.
    pub fn from_wtf8(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self(bytes.into())
    }

    /// From the code units that JavaScript has.
    pub fn from_utf16(units: &[u16]) -> Self {
        let mut bytes = Vec::with_capacity(units.len());
        for decoded in char::decode_utf16(units.iter().copied()) {
            match decoded.map_err(|unpaired| unpaired.unpaired_surrogate().to_be_bytes()) {
                Ok(c) => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
                Err([high, low]) => bytes.extend([
                    0xED,
                    0x80 | (high & 0x0F) << 2 | low >> 6,
                    0x80 | low & 0x3F,
                ]),
            }
        }
        Self(bytes.into())
    }

    /// The code units that JavaScript has.
    pub fn to_utf16(&self) -> Vec<u16> {
        let mut units = Vec::with_capacity(self.0.len());
        for piece in self.pieces() {
            match piece {
                Piece::Valid(text) => units.extend(text.encode_utf16()),
                Piece::Surrogate(unit) => units.push(unit),
            }
        }
        units
    }

    /// The WTF-8 bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The value of a string of digits.
    pub fn parse<T: std::str::FromStr>(&self) -> Option<T> {
        str::from_utf8(&self.0).ok()?.parse().ok()
    }

    /// Whether this is the empty string.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The same text, without a copy.
    pub fn borrowed(&self) -> Text<'_> {
        Text(Cow::Borrowed(&self.0))
    }

    /// A copy that borrows nothing.
    pub fn owned(&self) -> Text<'static> {
        Text(Cow::Owned(self.0.to_vec()))
    }

    /// `String.prototype.trim`, which unlike `str::trim` removes U+FEFF and keeps U+0085.
    pub fn trim(&self) -> Text<'_> {
        if self.0.first().is_none_or(u8::is_ascii_graphic)
            && self.0.last().is_none_or(u8::is_ascii_graphic)
        {
            return Text(Cow::Borrowed(&self.0));
        }
        let is_space = |c: char| c == '\u{feff}' || (c.is_whitespace() && c != '\u{85}');
        let head = self
            .0
            .utf8_chunks()
            .next()
            .map_or("", |chunk| chunk.valid());
        let rest = &self.0[head.len() - head.trim_start_matches(is_space).len()..];
        let tail = match rest.utf8_chunks().last() {
            Some(chunk) if chunk.invalid().is_empty() => chunk.valid(),
            _ => "",
        };
        let trailing = tail.len() - tail.trim_end_matches(is_space).len();
        Text(Cow::Borrowed(&rest[..rest.len() - trailing]))
    }

    /// `String.prototype.toLowerCase`.
    pub fn to_lowercase(&self) -> Text<'static> {
        if self.0.is_ascii() {
            return Text(Cow::Owned(self.0.to_ascii_lowercase()));
        }
        let mut lower = Vec::with_capacity(self.0.len());
        for chunk in self.0.utf8_chunks() {
            lower.extend_from_slice(chunk.valid().to_lowercase().as_bytes());
            lower.extend_from_slice(chunk.invalid());
        }
        Text(Cow::Owned(lower))
    }

    /// `String.prototype.normalize`, which gives the form NFC.
    pub fn normalize(self) -> Self {
        if self.0.is_ascii() {
            return self;
        }
        let mut normal = Vec::with_capacity(self.0.len());
        for chunk in self.0.utf8_chunks() {
            normal.extend_from_slice(chunk.valid().nfc().collect::<String>().as_bytes());
            normal.extend_from_slice(chunk.invalid());
        }
        Self(Cow::Owned(normal))
    }

    /// The parts one after another. `format!` would lose their unpaired surrogates.
    pub fn concat(parts: &[&dyn AsRef<[u8]>]) -> Text<'static> {
        Text(Cow::Owned(
            parts
                .iter()
                .flat_map(|part| part.as_ref())
                .copied()
                .collect(),
        ))
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let mut rest = self.as_bytes();
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            // Nearly all text has no unpaired surrogate, and is checked far faster at once.
            if let Ok(valid) = simdutf8::compat::from_utf8(rest) {
                rest = &[];
                return Some(Piece::Valid(valid));
            }
            if let [0xED, high @ 0xA0..=0xBF, low, after @ ..] = rest {
                rest = after;
                return Some(Piece::Surrogate(
                    0xD000 | u16::from(high & 0x3F) << 6 | u16::from(low & 0x3F),
                ));
            }
            let chunk = rest.utf8_chunks().next()?;
            if chunk.valid().is_empty() {
                rest = &rest[chunk.invalid().len()..];
                return Some(Piece::Valid("\u{fffd}"));
            }
            rest = &rest[chunk.valid().len()..];
            Some(Piece::Valid(chunk.valid()))
        })
    }
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self(Cow::Borrowed(text.as_bytes()))
    }
}

impl From<String> for Text<'_> {
    fn from(text: String) -> Self {
        Self(Cow::Owned(text.into_bytes()))
    }
}

impl PartialEq<str> for Text<'_> {
    fn eq(&self, other: &str) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl AsRef<[u8]> for Text<'_> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for Text<'_> {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

/// As Node encodes a string to UTF-8: each unpaired surrogate becomes one U+FFFD.
impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pieces().try_for_each(|piece| match piece {
            Piece::Valid(text) => f.write_str(text),
            Piece::Surrogate(_) => f.write_str("\u{fffd}"),
        })
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CUT: &[u8] = b"\xED\xA0\xBD";

    #[test]
    fn trims_what_javascript_trims() {
        assert_eq!(Text::from("\u{feff}\u{a0} a b\u{3000}\n").trim(), *"a b");
        assert_eq!(Text::from("\u{85}a\u{200b}").trim(), *"\u{85}a\u{200b}");
        assert!(Text::from(" \t").trim().is_empty());
    }

    #[test]
    fn normalizing_composes_on_both_sides_of_an_unpaired_surrogate() {
        let text = Text::concat(&[&"e\u{301}", &CUT, &"\u{1112}\u{1161}\u{11ab}"]);
        assert_eq!(
            text.normalize(),
            Text::concat(&[&"\u{e9}", &CUT, &"\u{d55c}"])
        );
    }

    #[test]
    fn an_unpaired_surrogate_survives_trimming_and_lower_casing() {
        let text = Text::concat(&[&" É ", &CUT, &" B ", &CUT]);
        assert_eq!(
            text.trim().to_lowercase(),
            Text::concat(&[&"é ", &CUT, &" b ", &CUT])
        );
        assert_eq!(text.to_string(), " É \u{fffd} B \u{fffd}");
    }
}
