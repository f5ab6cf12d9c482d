//! A scanner that accepts exactly what `JSON.parse` accepts and copies nothing.
//!
//! A derived deserializer will not do here: it refuses unpaired surrogates and repeated keys, takes `null` for an
//! absent field, and cannot both check a record and hand back its bytes in one pass.

mod string;
#[cfg(test)]
mod tests;
mod value;

use std::borrow::Cow;

pub use string::{Head, Str};
use value::Kind;
pub use value::Value;

/// The input is not JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("invalid JSON at byte {0}")]
pub struct SyntaxError(usize);

/// The result of scanning.
pub type Scanned<T> = Result<T, SyntaxError>;

/// A payload as text, with U+FFFD for invalid UTF-8.
pub fn decode(payload: &[u8]) -> Cow<'_, str> {
    match simdutf8::basic::from_utf8(payload) {
        Ok(text) => Cow::Borrowed(text),
        Err(_) => String::from_utf8_lossy(payload),
    }
}

/// Reads a whole document with `read`, and makes sure that nothing follows it.
pub fn parse<'a, T>(
    input: &'a str,
    read: impl FnOnce(&mut Scanner<'a>) -> Scanned<T>,
) -> Scanned<T> {
    let mut scanner = Scanner {
        input,
        at: 0,
        depth: 0,
        deepest: 0,
    };
    let result = read(&mut scanner)?;
    if scanner.peek().is_some() {
        scanner.fail()
    } else {
        Ok(result)
    }
}

/// The named fields of a whole document.
pub fn fields<'a, const N: usize>(input: &'a str, keys: [&str; N]) -> Scanned<[Value<'a>; N]> {
    parse(input, |scanner| scanner.fields(keys))
}

/// Visits the fields of an object that is known to be valid.
pub fn each_field<'a>(object: &'a str, mut visit: impl FnMut(&[u8], Value<'a>)) {
    let scanned = parse(object, |scanner| {
        scanner.object(|key, scanner| {
            visit(key, scanner.value()?);
            Ok(())
        })
    });
    debug_assert!(scanned.is_ok(), "the object has been scanned before");
}

/// A cursor over JSON text. Each method consumes one value.
pub struct Scanner<'a> {
    input: &'a str,
    at: usize,
    depth: usize,
    deepest: usize,
}

impl<'a> Scanner<'a> {
    /// The deepest nesting so far.
    pub fn deepest(&self) -> usize {
        self.deepest
    }

    /// Any value.
    pub fn value(&mut self) -> Scanned<Value<'a>> {
        let first = self.peek();
        let start = self.at;
        let kind = match first {
            Some(b'{') => self.skip_nested().map(|()| Kind::Object),
            Some(b'[') => self.skip_nested().map(|()| Kind::Array),
            _ => self.scalar(),
        }?;
        Ok(self.value_from(start, kind))
    }

    /// Any value. If it is an object, `member` gets each key and must consume that key's value.
    pub fn object(
        &mut self,
        mut member: impl FnMut(&[u8], &mut Self) -> Scanned<()>,
    ) -> Scanned<Value<'a>> {
        self.container(Kind::Object, b'{', b'}', |scanner| {
            member(scanner.key()?.text().as_bytes(), scanner)
        })
    }

    /// Any value. `Some` if it is an array and `item`, which must consume each element, accepts them all.
    pub fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Scanned<Option<T>>,
    ) -> Scanned<Option<Vec<T>>> {
        let mut items = Some(Vec::new());
        let value = self.container(Kind::Array, b'[', b']', |scanner| {
            match (item(scanner)?, &mut items) {
                (Some(item), Some(items)) => items.push(item),
                _ => items = None,
            }
            Ok(())
        })?;
        Ok(if value.kind == Kind::Array {
            items
        } else {
            None
        })
    }

    /// The last value of each of these keys. All are absent unless the value is an object.
    pub fn fields<const N: usize>(&mut self, keys: [&str; N]) -> Scanned<[Value<'a>; N]> {
        self.record(keys).map(|(_, values)| values)
    }

    /// The whole value, and what `fields` gives.
    pub fn record<const N: usize>(
        &mut self,
        keys: [&str; N],
    ) -> Scanned<(Value<'a>, [Value<'a>; N])> {
        let mut values = [Value::default(); N];
        let whole = self.object(|key, scanner| {
            let value = scanner.value()?;
            if let Some(index) = keys.iter().position(|wanted| wanted.as_bytes() == key) {
                values[index] = value;
            }
            Ok(())
        })?;
        Ok((whole, values))
    }

    fn container(
        &mut self,
        kind: Kind,
        open: u8,
        close: u8,
        mut each: impl FnMut(&mut Self) -> Scanned<()>,
    ) -> Scanned<Value<'a>> {
        if !self.take(open) {
            return self.value();
        }
        let start = self.at - 1;
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
        if !self.take(close) {
            each(self)?;
            while self.take(b',') {
                each(self)?;
            }
            self.expect(close)?;
        }
        self.depth -= 1;
        Ok(self.value_from(start, kind))
    }

    /// Skips an array or object without recursion, so that no depth can overflow the stack.
    fn skip_nested(&mut self) -> Scanned<()> {
        let mut closers = Vec::new();
        loop {
            if let Some(open @ (b'{' | b'[')) = self.peek() {
                self.at += 1;
                self.deepest = self.deepest.max(self.depth + closers.len() + 1);
                let close = if open == b'{' { b'}' } else { b']' };
                if !self.take(close) {
                    closers.push(close);
                    if close == b'}' {
                        self.key()?;
                    }
                    continue;
                }
            } else {
                self.scalar()?;
            }
            loop {
                let Some(&close) = closers.last() else {
                    return Ok(());
                };
                if self.take(b',') {
                    if close == b'}' {
                        self.key()?;
                    }
                    break;
                }
                self.expect(close)?;
                closers.pop();
            }
        }
    }

    fn key(&mut self) -> Scanned<Str<'a>> {
        if self.peek() != Some(b'"') {
            return self.fail();
        }
        let key = self.string()?;
        self.expect(b':')?;
        Ok(key)
    }

    fn scalar(&mut self) -> Scanned<Kind> {
        match self.peek() {
            Some(b'"') => self.string().map(|string| Kind::String(string.escapes)),
            Some(b't') => self.word("true", Kind::Bool),
            Some(b'f') => self.word("false", Kind::Bool),
            Some(b'n') => self.word("null", Kind::Null),
            _ => self.number(),
        }
    }

    fn string(&mut self) -> Scanned<Str<'a>> {
        let start = self.at;
        let (end, escapes) = string::scan(self.input.as_bytes(), start + 1).map_err(SyntaxError)?;
        self.at = end;
        Ok(Str {
            raw: &self.input[start..end],
            escapes,
        })
    }

    fn word(&mut self, word: &str, kind: Kind) -> Scanned<Kind> {
        if !self.input.as_bytes()[self.at..].starts_with(word.as_bytes()) {
            return self.fail();
        }
        self.at += word.len();
        Ok(kind)
    }

    fn number(&mut self) -> Scanned<Kind> {
        self.take_next(b"-");
        if !self.take_next(b"0") {
            self.digits()?;
        }
        if self.take_next(b".") {
            self.digits()?;
        }
        if self.take_next(b"eE") {
            self.take_next(b"+-");
            self.digits()?;
        }
        Ok(Kind::Number)
    }

    fn digits(&mut self) -> Scanned<()> {
        let count = self.input.as_bytes()[self.at..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        self.at += count;
        if count == 0 { self.fail() } else { Ok(()) }
    }

    /// Skips white space and returns the byte after it.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.input.as_bytes().get(self.at) {
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                other => return other.copied(),
            }
        }
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// Like `take`, for any of several bytes and with no white space before it.
    fn take_next(&mut self, bytes: &[u8]) -> bool {
        let found = self
            .input
            .as_bytes()
            .get(self.at)
            .is_some_and(|byte| bytes.contains(byte));
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, byte: u8) -> Scanned<()> {
        if self.take(byte) { Ok(()) } else { self.fail() }
    }

    fn value_from(&self, start: usize, kind: Kind) -> Value<'a> {
        Value {
            raw: &self.input[start..self.at],
            kind,
        }
    }

    fn fail<T>(&self) -> Scanned<T> {
        Err(SyntaxError(self.at))
    }
}
