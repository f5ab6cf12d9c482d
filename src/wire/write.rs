//! Writing JSON, with received values copied as they are.

use std::io::Write as _;

use serde::Serializer as _;
use serde_json::Serializer;

use super::json::{Str, Value};
use super::text::{Piece, Text};

/// Something that can be written as a JSON value.
pub trait ToJson {
    /// Appends the value.
    fn write_json(&self, out: &mut Vec<u8>);

    /// Whether a field with this value is left out.
    fn is_omitted(&self) -> bool {
        false
    }
}

/// JSON text that is known to be valid.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Json(Vec<u8>);

impl Json {
    /// The JSON text of `value`.
    pub fn of(value: impl ToJson) -> Self {
        Self::with_capacity(0, value)
    }

    /// Like `of`, for a value whose size is roughly known.
    pub fn with_capacity(bytes: usize, value: impl ToJson) -> Self {
        let mut out = Vec::with_capacity(bytes);
        value.write_json(&mut out);
        Self(out)
    }

    /// The JSON text of plain data that serde writes.
    pub fn serialized(value: &impl serde::Serialize) -> Self {
        Self(serde_json::to_vec(value).expect("it has no keys but strings"))
    }

    /// The text's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The text's bytes.
    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// The text.
    pub fn into_string(self) -> String {
        String::from_utf8(self.0).expect("JSON is only ever written as UTF-8")
    }
}

/// An object whose fields the closure writes.
pub fn object(fields: impl Fn(&mut Fields<'_>)) -> impl ToJson {
    struct Object<F>(F);
    impl<F: Fn(&mut Fields<'_>)> ToJson for Object<F> {
        fn write_json(&self, out: &mut Vec<u8>) {
            out.push(b'{');
            self.0(&mut Fields { out, empty: true });
            out.push(b'}');
        }
    }
    Object(fields)
}

/// An object with this `type`, and the fields that the closure writes.
pub fn typed(kind: &'static str, fields: impl Fn(&mut Fields<'_>)) -> impl ToJson {
    object(move |object| fields(object.add("type", Word(kind))))
}

/// Appends what [`object`] gives.
pub(super) fn write_object(out: &mut Vec<u8>, fields: impl Fn(&mut Fields<'_>)) {
    object(fields).write_json(out);
}

/// Appends what [`typed`] gives.
pub(super) fn write_frame(out: &mut Vec<u8>, kind: &'static str, fields: impl Fn(&mut Fields<'_>)) {
    typed(kind, fields).write_json(out);
}

/// A string that needs no escapes.
struct Word(&'static str);

impl ToJson for Word {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.push(b'"');
        out.extend_from_slice(self.0.as_bytes());
        out.push(b'"');
    }
}

/// The inside of an object that is being written.
pub struct Fields<'a> {
    out: &'a mut Vec<u8>,
    empty: bool,
}

impl Fields<'_> {
    /// Adds a field, unless its value is `None` or absent. `key` must need no escapes.
    #[inline(always)]
    pub fn add(&mut self, key: &'static str, value: impl ToJson) -> &mut Self {
        if !value.is_omitted() {
            self.separate();
            self.out.push(b'"');
            self.out.extend_from_slice(key.as_bytes());
            self.out.extend_from_slice(b"\":");
            value.write_json(self.out);
        }
        self
    }

    /// Adds a field under any key.
    pub fn add_dynamic(&mut self, key: &Text<'_>, value: impl ToJson) {
        self.separate();
        key.write_json(self.out);
        self.out.push(b':');
        value.write_json(self.out);
    }

    /// Adds all fields of an object that [`object`] wrote.
    pub fn extend(&mut self, object: &Json) -> &mut Self {
        if let [b'{', members @ .., b'}'] = object.as_bytes()
            && !members.is_empty()
        {
            self.separate();
            self.out.extend_from_slice(members);
        }
        self
    }

    fn separate(&mut self) {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
    }
}

impl ToJson for Text<'_> {
    /// Spelled as `JSON.stringify` spells it, which [`Str::canonical`] relies on.
    fn write_json(&self, out: &mut Vec<u8>) {
        out.push(b'"');
        let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
        if self.as_bytes().iter().all(is_plain) {
            out.extend_from_slice(self.as_bytes());
            return out.push(b'"');
        }
        for piece in self.pieces() {
            let written = match piece {
                Piece::Valid(text) => Serializer::with_formatter(&mut *out, Unquoted)
                    .serialize_str(text)
                    .is_ok(),
                Piece::Surrogate(unit) => write!(out, "\\u{unit:04x}").is_ok(),
            };
            debug_assert!(written, "writing to a Vec cannot fail");
        }
        out.push(b'"');
    }
}

/// Has serde_json escape a string without putting quotes around it.
struct Unquoted;

impl serde_json::ser::Formatter for Unquoted {
    fn begin_string<W: ?Sized + std::io::Write>(&mut self, _: &mut W) -> std::io::Result<()> {
        Ok(())
    }

    fn end_string<W: ?Sized + std::io::Write>(&mut self, _: &mut W) -> std::io::Result<()> {
        Ok(())
    }
}

impl ToJson for str {
    fn write_json(&self, out: &mut Vec<u8>) {
        Text::from(self).write_json(out);
    }
}

impl ToJson for Json {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0);
    }
}

impl ToJson for Str<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.raw().as_bytes());
    }
}

impl ToJson for Value<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.raw().as_bytes());
    }

    fn is_omitted(&self) -> bool {
        self.is_absent()
    }
}

impl ToJson for u64 {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(itoa::Buffer::new().format(*self).as_bytes());
    }
}

impl ToJson for bool {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(if *self { b"true" } else { b"false" });
    }
}

impl<T: ToJson> ToJson for [T] {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.push(b'[');
        for (index, item) in self.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            item.write_json(out);
        }
        out.push(b']');
    }
}

impl<T: ToJson> ToJson for Option<T> {
    fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.write_json(out),
            None => out.extend_from_slice(b"null"),
        }
    }

    fn is_omitted(&self) -> bool {
        self.is_none()
    }
}

impl<T: ToJson + ?Sized> ToJson for &T {
    fn write_json(&self, out: &mut Vec<u8>) {
        T::write_json(self, out);
    }

    fn is_omitted(&self) -> bool {
        T::is_omitted(self)
    }
}
