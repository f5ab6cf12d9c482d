//! Turns the fuzzer's bytes into choices and JSON.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher as _};

use arbitrary::Unstructured;
use intercom_native::time::Millis;
use intercom_native::wire::{MAX_DEPTH, MIB, json};

/// What a template's holes stand for. The lists are short, so that one frame often refers to another.
const HOLES: &[(&str, &[&str])] = &[
    (
        "name",
        &[r#""ann""#, r#""bob""#, r#""cy""#, r#""dee""#, "<odd name>"],
    ),
    (
        "odd name",
        &[
            r#"" ANN ""#,
            r#""\u0061nn""#,
            r#""\u00e4nn""#,
            r#""a\u0308nn""#,
            r#""*""#,
            r#""human""#,
            r#""crew""#,
            r#""""#,
            r#""\ud83d""#,
        ],
    ),
    (
        "group",
        &[
            r#""g""#, r#""g""#, r#""g""#, r#""g""#, r#""g""#, r#""h""#, r#"" g""#, r#""""#,
        ],
    ),
    (
        "cwd",
        &[r#""/""#, r#""/""#, r#""/a""#, r#""(any directory)""#],
    ),
    (
        "key",
        &[
            r#""k1""#, r#""k2""#, r#""k3""#, r#""k4""#, r#""k5""#, r#""k6""#, r#""k7""#,
        ],
    ),
    (
        "id",
        &[
            r#""m1""#,
            r#""m2""#,
            r#""m3""#,
            r#""m4""#,
            r#""m5""#,
            r#""\u006d1""#,
        ],
    ),
    (
        "call",
        &[
            r#""1""#,
            r#""2""#,
            r#""3""#,
            r#""4""#,
            r#""5""#,
            r#""0""#,
            r#""18446744073709551615""#,
        ],
    ),
    (
        "status",
        &[
            r#""idle""#,
            r#""thinking""#,
            r#""tool:intercom""#,
            r#""tool:contact_supervisor""#,
            r#""tool:x""#,
        ],
    ),
    (
        "count",
        &[
            "1",
            "2",
            "3",
            "0",
            "5",
            "1000",
            "600000",
            "18446744073709551615",
            "1e300",
            "0.5",
        ],
    ),
    ("bool", &["true", "false"]),
    (
        "code",
        &[
            r#""ID_IN_USE""#,
            r#""QUEUED""#,
            r#""NOT_FOUND""#,
            r#""REFUSED""#,
        ],
    ),
    ("session", SESSION),
    ("registered", REGISTERED),
    ("message", MESSAGE),
    (
        "content",
        &[r#"{"text":<text>(,"attachments":[<attachment>(,<attachment>)])}"#],
    ),
    (
        "attachment",
        &[r#"{"type":"file","name":<name>,"content":<text>(,"language":<name>)}"#],
    ),
    (
        "presence",
        &[r#""x":0(,"name":<name>)(,"status":<status>)(,"model":<text>)(,"group":<group>)"#],
    ),
    (
        "wait",
        &[r#"{"ms":<count>,"blocking":<bool>,"byStatus":<bool>(,"each":true)}"#],
    ),
    (
        "to",
        &[
            "<name>",
            "<sessionId>",
            "<name>",
            "<sessionId>",
            "<remote>",
            "<shared>",
        ],
    ),
    ("shared", &["<pool>", r#""*""#, r#""human""#]),
    ("pool", &[r#""crew""#, r#""crew""#, r#"" CREW""#, "<name>"]),
    (
        "claim",
        &[r#""id":<id>,"paths":[<path>(,<path>)](,"reason":<text>)"#],
    ),
    (
        "path",
        &[
            r#""/a""#,
            r#""/b""#,
            r#""/a/x.rs""#,
            r#""/a/**""#,
            "<odd path>",
        ],
    ),
    (
        "odd path",
        &[
            r#""/""#,
            r#""/**/*.r?""#,
            r#""/a/[x*""#,
            r#""//a/""#,
            r#""/a/../b""#,
            r#""C:/é*""#,
            r#""a""#,
        ],
    ),
    ("team call", TEAM_CALLS),
    (
        "progress",
        &[
            r#""read""#,
            r#""kept""#,
            r#""started""#,
            r#""requeued""#,
            r#""dropped""#,
            r#""arrived""#,
        ],
    ),
    (
        "reached",
        &[r#"{"id":<sessionId>(,"name":<name>)((,"code":<code>,"reason":<text>))}"#],
    ),
    (
        "remote",
        &[r#""1@box""#, r#""ann@box""#, r#""human@box""#, r#""@""#],
    ),
    (
        "party",
        &[r#"{"id":<sessionId>(,"name":<name>),"group":<group>}"#],
    ),
    (
        "state",
        &[
            r#""held""#,
            r#""delivered""#,
            r#""read""#,
            r#""answered""#,
            r#""withdrawn""#,
            r#""expired""#,
            r#""failed""#,
        ],
    ),
    ("message status", MESSAGE_STATUS),
];
const MESSAGE_STATUS: &[&str] = &[
    r#"{"id":<id>,"from":<party>,"to":<party>,"state":<state>,"at":{<state>:<count>}
        (,"code":<code>,"reason":<text>)(,"cancelled":<bool>)((,"recipients":[<message status>]))}"#,
];
const TEAM_CALLS: &[&str] = &[
    r#""type":"join_pool","name":<pool>"#,
    r#""type":"join_pool"(,"name":<pool>)"#,
    r#""type":"claim",<claim>,"waitMs":<count>"#,
    r#""type":"claim",<claim>(,"waitMs":<count>)"#,
    r#""type":"release"(,"id":<id>)"#,
    r#""type":"check_claims","paths":[(<path>(,<path>))]"#,
    r#""type":"list_claims""#,
    r#""type":"await_session","name":<to>(,"idle":<bool>),"waitMs":<count>"#,
];
const SESSION: &[&str] = &[
    r#"{"name":<name>,"group":<group>,"cwd":<cwd>,"model":"m","pid":<count>,"startedAt":1,"lastActivity":1}"#,
    r#"{"cwd":<cwd>,"model":"m","pid":1,"startedAt":1,"lastActivity":<count>,<presence>(,<text>:<any>)}"#,
];
const REGISTERED: &[&str] = &[
    r#"{"id":<sessionId>,"name":<name>,"cwd":"/","model":"m","pid":1,"startedAt":1,"lastActivity":1}"#,
];
const MESSAGE: &[&str] = &[
    r#"{"id":<id>,"timestamp":1,"content":{"text":"hi"}(,"expectsReply":true)(,"replyTo":<id>)}"#,
    r#"{"id":<id>,"timestamp":<count>,"content":<content>(,"expectsReply":<bool>)(,"replyTo":<id>)
        (,"replyError":<text>)(,"supersedes":<id>)(,"senderSequence":<count>)((,"expiresInMs":<count>))
        ((,"priority":"urgent"))(,<text>:<any>)}"#,
];

const SCALARS: &[&str] = &[
    "null",
    "true",
    "false",
    "0",
    "-0",
    "-1",
    "1.5",
    "1E+2",
    "1e999",
    "5e-324",
    "9007199254740993",
    "[]",
    "{ }",
];
const KEYS: &[&str] = &[
    r#""a""#,
    r#""b""#,
    r#""\u0061""#,
    r#""""#,
    r#""__proto__""#,
    r#""id""#,
    r#""type""#,
    r#""content""#,
];
const PIECES: &[&str] = &[
    "a",
    "\\\\",
    "\\\"",
    "\\n",
    "\\t",
    "\\b",
    "\\f",
    "\\r",
    "\\/",
    "/",
    "\\u0041",
    "\\u0000",
    "\\u001F",
    "\\u005c",
    "\\u0022",
    "\\ud83d",
    "\\uDE00",
    "\\ud83d\\ude00",
    "\\uffff",
    "é",
    "€",
    "😀",
    "\u{7f}",
    "\u{2028}",
    " ",
    "u",
    "n",
    "ud83d",
];
const FLAWS: &[&[u8]] = &[
    b"\\",
    b"\"",
    b"\n",
    b"\0",
    b"\x1f",
    b"\\u",
    b"\\u12",
    b"\\u123g",
    b"\\x",
    b"\\U0041",
    b"\xff",
    b"\xed\xa0\xbd",
    b"\xf0\x9f",
    b"\\\xc3\xa9",
    b",",
    b"}",
    b"]",
    b" ",
    b"\xef\xbb\xbf",
];

/// The fuzzer's input. When it runs out, every choice is the first and plainest.
pub struct Source<'a> {
    input: Unstructured<'a>,
    /// Values that the code under test has written, by their key.
    learned: BTreeMap<&'static str, Vec<String>>,
    /// The sizes of the huge strings that are still to be made.
    bulk: Vec<usize>,
}

impl<'a> Source<'a> {
    /// A source of small values.
    pub fn new(data: &'a [u8]) -> Self {
        Self {
            input: Unstructured::new(data),
            learned: BTreeMap::new(),
            bulk: Vec::new(),
        }
    }

    /// A source whose strings may reach the limits on frames and queues. A hash picks the few inputs that get those:
    /// if a byte did, the fuzzer would keep it and spend all its time on them.
    pub fn with_bulk(data: &'a [u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(data);
        let mut random = fastrand::Rng::with_seed(hasher.finish());
        let bulk = match random.u32(..32_768) {
            0 => vec![33 * MIB],
            1..3 => vec![MIB - 1000; 10],
            3..64 => vec![MIB / 2, MIB - random.usize(..600)],
            _ => Vec::new(),
        };
        Self {
            bulk,
            ..Self::new(data)
        }
    }

    /// Whether the input has run out.
    pub fn is_empty(&self) -> bool {
        self.input.is_empty()
    }

    /// A number below `bound`, which is at most 256.
    pub fn below(&mut self, bound: usize) -> usize {
        usize::from(self.input.arbitrary::<u8>().unwrap_or(0)) % bound
    }

    /// True one time in `odds`.
    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    /// One of these.
    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// Up to 255 bytes of the input itself.
    pub fn raw(&mut self) -> &'a [u8] {
        let count = self.below(256).min(self.input.len());
        self.input.bytes(count).unwrap_or_default()
    }

    /// A step of the clock, to around one of the deadlines.
    pub fn pause(&mut self) -> Millis {
        self.pick(&[
            1,
            50,
            250,
            999,
            1000,
            3000,
            5000,
            10_000,
            60_000,
            600_001,
            3_600_000,
            700_000_000,
        ])
    }

    /// How much of a stream moves next.
    pub fn cut(&mut self) -> usize {
        if self.one_in(4) {
            1 + self.below(256)
        } else {
            usize::MAX
        }
    }

    /// Has the holes that are named after these keys use their values in a frame.
    pub fn learn<const N: usize>(&mut self, frame: &str, keys: [&'static str; N]) {
        let values = json::parse(frame, |scanner| scanner.fields(keys)).expect("the frame is JSON");
        for (key, value) in keys.into_iter().zip(values) {
            if value.string().is_none() {
                continue;
            }
            let known = self.learned.entry(key).or_default();
            if value.raw().len() < 256 && !known.iter().any(|known| known == value.raw()) {
                known.push(value.raw().into());
            }
        }
    }

    /// JSON from a template, in which `<name>` is a hole and `(...)` is optional. Now and then it is damaged.
    pub fn payload(&mut self, template: &str) -> Vec<u8> {
        let mut out = Vec::new();
        self.expand(template, &mut out);
        while self.one_in(32) {
            let at = (self.below(256) << 8 | self.below(256)) % (out.len() + 1);
            let end = out.len().min(at + self.below(4));
            let patch = if self.one_in(2) {
                self.raw()
            } else {
                self.pick(FLAWS)
            };
            out.splice(at..end, patch.iter().copied());
        }
        out
    }

    /// The inside of a string, with runs of every length, so that escapes fall on each side of a vector's edge.
    pub fn characters(&mut self, has_flaws: bool, out: &mut Vec<u8>) {
        for _ in 0..self.below(16) {
            let (piece, count) = match self.below(8) {
                0 | 1 => (&b"x"[..], self.below(130)),
                2 => (&b"\\\\"[..], self.below(70)),
                3 => (self.pick(PIECES).as_bytes(), self.below(40)),
                7 if has_flaws => (self.pick(FLAWS), 1),
                _ => (self.pick(PIECES).as_bytes(), 1),
            };
            out.extend(piece.repeat(count));
        }
    }

    fn expand(&mut self, mut template: &str, out: &mut Vec<u8>) {
        while let Some(at) = template
            .bytes()
            .position(|byte| matches!(byte, b'<' | b'(' | b')'))
        {
            let mark = template.as_bytes()[at];
            let rest = &template[at + 1..];
            out.extend_from_slice(&template.as_bytes()[..at]);
            template = match mark {
                b'<' => {
                    let (hole, rest) = rest.split_once('>').expect("a hole is closed");
                    self.fill(hole, out);
                    rest
                }
                b'(' if !self.one_in(2) => after_group(rest),
                _ => rest,
            };
        }
        out.extend_from_slice(template.as_bytes());
    }

    fn fill(&mut self, hole: &str, out: &mut Vec<u8>) {
        let choice = self.below(256);
        if choice % 4 == 3
            && !matches!(
                hole,
                "session"
                    | "message"
                    | "content"
                    | "presence"
                    | "claim"
                    | "team call"
                    | "count"
                    | "bool"
            )
            && let Some(bytes) = self.bulk.pop()
        {
            return self.huge_string(bytes, out);
        }
        match (hole, choice, HOLES.iter().find(|(name, _)| *name == hole)) {
            ("any", ..) | (_, 254.., _) => self.value(4, out),
            ("text", ..128, _) => out.extend_from_slice(b"\"hi\""),
            ("text", ..) | (_, 251.., _) => self.string(out),
            (_, 250, _) => self.huge_string(4200, out),
            // A named mailbox has parentheses for its directory.
            ("cwd", _, Some((_, options))) => {
                out.extend_from_slice(options[choice % options.len()].as_bytes())
            }
            (.., Some((_, options))) => self.expand(options[choice % options.len()], out),
            _ => match self.learned.get(hole) {
                Some(known) if choice < 224 && !known.is_empty() => {
                    out.extend(known[known.len() - 1 - choice % known.len()].bytes())
                }
                _ => out.extend([b'"', b's', b'0' + choice as u8 % 3, b'"']),
            },
        }
    }

    fn string(&mut self, out: &mut Vec<u8>) {
        out.push(b'"');
        self.characters(false, out);
        out.push(b'"');
    }

    /// Ends in escapes, for whatever cuts it there.
    fn huge_string(&mut self, bytes: usize, out: &mut Vec<u8>) {
        out.push(b'"');
        out.extend(b"~".repeat(bytes - self.below(256)));
        self.characters(false, out);
        out.push(b'"');
    }

    fn value(&mut self, depth: usize, out: &mut Vec<u8>) {
        match self.below(16) {
            kind @ 8..15 if depth > 0 => {
                let is_object = kind >= 11;
                out.push(if is_object { b'{' } else { b'[' });
                for index in 0..self.below(5) {
                    if index > 0 {
                        out.extend(self.pick(&[",", ",", " ,\n", ",\t\r"]).bytes());
                    }
                    if is_object {
                        if self.one_in(4) {
                            self.string(out)
                        } else {
                            out.extend(self.pick(KEYS).bytes())
                        }
                        out.push(b':');
                    }
                    self.value(depth - 1, out);
                }
                out.push(if is_object { b'}' } else { b']' });
            }
            15 => {
                let levels = MAX_DEPTH + 1 - self.below(8);
                out.extend([b"[".repeat(levels), b"]".repeat(levels)].concat());
            }
            4..8 => self.string(out),
            _ => out.extend(self.pick(SCALARS).bytes()),
        }
    }
}

/// What follows the parenthesis that closes an open group.
fn after_group(template: &str) -> &str {
    let mut depth = 1;
    let end = template.bytes().position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth == 0
    });
    &template[end.expect("a group is closed") + 1..]
}
