//! The scanner against `JSON.parse`. Both sides describe each document, and the descriptions must be equal.

#![no_main]

use std::collections::BTreeMap;
use std::io::{Read as _, Write as _};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use intercom_fuzz::{Source, require_json, trace};
use intercom_native::wire::Text;
use intercom_native::wire::json::{self, Scanned, Scanner, Str, Value};
use intercom_native::wire::write::Json;

/// Deeper values count for the verdict only. `oracle.mjs` has the same number.
const MAX_LEVELS: usize = 8;
/// How far short of its allowance a head may stop: an escaped surrogate pair and part of a character.
const HEAD_SLACK: usize = 15;

/// It exits when its input closes.
static NODE: LazyLock<Mutex<Child>> = LazyLock::new(|| {
    let mut node = Command::new("node");
    node.args([
        "--input-type=module",
        "--eval",
        include_str!("../oracle.mjs"),
    ]);
    Mutex::new(
        node.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("node is on the PATH"),
    )
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut source = Source::new(data);
    let cut = source.below(256);
    let shift = source.below(64);
    let has_flaws = source.one_in(2);
    let mut inner = Vec::new();
    source.characters(has_flaws, &mut inner);
    let documents = [
        data.to_vec(),
        [b"\"", data, b"\""].concat(),
        [b"\"", &inner[..], b"\""].concat(),
        // The same string at another offset, and with input after it, which a vector may reach into.
        [
            b"[\"",
            &b"x".repeat(shift)[..],
            &inner,
            b"\",\"\\\\\\\"\",\n",
            &b" ".repeat(cut % 80),
            b"0]",
        ]
        .concat(),
        source.payload("<any>"),
    ];
    let mut ours = Vec::new();
    for document in &documents {
        trace(format_args!("document"), document);
        describe_document(&json::decode(document), cut, &mut ours);
        put("\n", &mut ours);
    }
    let theirs = ask_node(&documents);
    assert!(
        ours == theirs,
        "ours:\n{}\nnode's:\n{}",
        String::from_utf16_lossy(&ours),
        String::from_utf16_lossy(&theirs)
    );
});

fn ask_node(documents: &[Vec<u8>]) -> Vec<u16> {
    let sized = |bytes: &Vec<u8>| {
        [
            &u32::try_from(bytes.len()).unwrap().to_be_bytes()[..],
            bytes,
        ]
        .concat()
    };
    let mut node = NODE.lock().unwrap();
    let batch = documents.iter().map(sized).collect::<Vec<_>>().concat();
    node.stdin
        .as_mut()
        .unwrap()
        .write_all(&sized(&batch))
        .expect("node reads");
    let output = node.stdout.as_mut().unwrap();
    let mut size = [0; 4];
    output.read_exact(&mut size).expect("node answers");
    let mut answer = vec![0; u32::from_be_bytes(size) as usize];
    output.read_exact(&mut answer).expect("node answers");
    answer
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u16::from_le_bytes)
        .collect()
}

fn put(text: &str, out: &mut Vec<u16>) {
    out.extend(text.encode_utf16());
}

fn describe_document(text: &str, cut: usize, out: &mut Vec<u16>) {
    let skipped = json::parse(text, Scanner::value);
    let as_object = json::parse(text, |scanner| scanner.fields(["a"]));
    let as_list = json::parse(text, |scanner| scanner.list(|item| item.value().map(Some)));
    assert_eq!(
        [as_object.is_ok(), as_list.is_ok()],
        [skipped.is_ok(); 2],
        "the ways to scan disagree"
    );
    match skipped {
        Ok(value) => describe(value, 0, cut, out).expect("a value's own text is valid"),
        Err(_) => put("invalid", out),
    }
}

fn describe(value: Value<'_>, level: usize, cut: usize, out: &mut Vec<u16>) -> Scanned<()> {
    match value.raw().as_bytes()[0] {
        b'"' => describe_string(value.string().expect("a string"), cut, out),
        b't' | b'f' => put(&value.boolean().expect("a boolean").to_string(), out),
        b'n' => put(value.raw(), out),
        b'[' | b'{' if level == MAX_LEVELS => put("deep", out),
        b'[' => {
            put("[", out);
            for item in json::parse(value.raw(), |list| list.list(|item| item.value().map(Some)))?
                .expect("an array")
            {
                describe(item, level + 1, cut, out)?;
                put(",", out);
            }
            put("]", out);
        }
        b'{' => {
            let mut fields = BTreeMap::new();
            json::each_field(value.raw(), |key, value| {
                _ = fields.insert(Text::from_wtf8(key).to_utf16(), value)
            });
            put("{", out);
            for (key, field) in fields {
                if let Ok(key) = String::from_utf16(&key) {
                    assert_eq!(
                        value.fields([&key])[0].raw(),
                        field.raw(),
                        "the last value of a key counts"
                    );
                }
                put(&format!("{}:", key.len()), out);
                out.extend(key);
                describe(field, level + 1, cut, out)?;
                put(",", out);
            }
            put("}", out);
        }
        _ => put(
            &value
                .number()
                .map_or("infinite".into(), |number| format!("n{}", number.to_bits())),
            out,
        ),
    }
    Ok(())
}

fn describe_string(string: Str<'_>, cut: usize, out: &mut Vec<u16>) {
    let units = string.text().to_utf16();
    assert_eq!(
        Text::from_utf16(&units),
        string.text(),
        "a text has one encoding"
    );
    put(&format!("s{}:", units.len()), out);
    out.extend(&units);
    put(require_json(&string.canonical()), out);
    put(&string.utf8_len().to_string(), out);
    let written = string.raw().len() - 2;
    for bytes in [cut % (written + 1), written.saturating_sub(cut % 16)] {
        check_head(string, &units, bytes);
    }
}

fn check_head(string: Str<'_>, units: &[u16], bytes: usize) {
    let head = string.head(bytes);
    let written = string.raw().len() - 2;
    let spelled = Json::of(head);
    let kept = json::parse(require_json(spelled.as_bytes()), Scanner::value)
        .unwrap()
        .string()
        .unwrap();
    let size = kept.raw().len() - 2;
    let kept = kept.text().to_utf16();
    let splits_pair = matches!(
        (kept.last(), units.get(kept.len())),
        (Some(0xD800..0xDC00), Some(0xDC00..0xE000))
    );
    let fits = if written > bytes {
        (size..=size + HEAD_SLACK).contains(&bytes)
    } else {
        size == written
    };
    let is_right =
        fits && head.is_cut() == (written > bytes) && units.starts_with(&kept) && !splits_pair;
    assert!(
        is_right,
        "head({bytes}) of {} is {}",
        string.raw(),
        spelled.into_string()
    );
}
