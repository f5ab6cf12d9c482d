use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::testing::seeded;
use crate::wire::write::Json;

fn whole(input: &str) -> Scanned<Value<'_>> {
    parse(input, Scanner::value)
}

fn any_json() -> impl Strategy<Value = serde_json::Value> {
    let text = "[a-c\"\\\\/\n\u{1}é😀 ]{0,150}";
    let leaf = prop_oneof![
        Just(json!(null)),
        any::<bool>().prop_map(|value| json!(value)),
        any::<f64>().prop_map(|value| json!(value)),
        text.prop_map(|value| json!(value)),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(|items| json!(items)),
            prop::collection::btree_map(text, inner, 0..4).prop_map(|members| json!(members)),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn accepts_what_serde_json_accepts(
        value in any_json(),
        place in any::<prop::sample::Index>(),
        damage in "[\\[\\]{}\",:\\\\0eE.+\\-u \n]?",
        replaces in any::<bool>(),
    ) {
        let mut text: Vec<char> = value.to_string().chars().collect();
        let place = place.index(text.len());
        text.splice(place..place + usize::from(replaces), damage.chars());
        let text: String = text.into_iter().collect();

        let expected = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        prop_assert_eq!(whole(&text).is_ok(), expected);
        prop_assert_eq!(parse(&text, |scanner| scanner.fields(["a"])).is_ok(), expected);
        prop_assert_eq!(parse(&text, |scanner| scanner.list(|item| item.value().map(Some))).is_ok(), expected);
    }

    #[test]
    fn a_head_is_the_start_of_the_string(
        parts in prop::collection::vec(prop::sample::select(&["a", "u", "é", "😀", r"\\", r"\n", r"\u0001", r"\ud83d\ude00"][..]), 0..30),
        bytes in 0..80usize,
    ) {
        let spelled = format!("\"{}\"", parts.concat());
        let string = whole(&spelled).unwrap().string().unwrap();
        let text = serde_json::from_str::<String>(&spelled).unwrap();
        prop_assert_eq!(string.utf8_len(), text.len());

        let head = Json::of(string.head(bytes)).into_string();
        prop_assert!(text.starts_with(&serde_json::from_str::<String>(&head).unwrap()));
        prop_assert_eq!(string.head(bytes).is_cut(), head != spelled);
        prop_assert!((bytes.min(spelled.len() - 2).saturating_sub(12)..=bytes).contains(&(head.len() - 2)));
    }

    #[test]
    fn every_spelling_of_a_string_is_the_same_string(units in prop::collection::vec(
        prop_oneof![0..0x80u16, 0xD7FF..0xE001u16, any::<u16>()], 0..40,
    )) {
        let escaped = format!("\"{}\"", units.iter().map(|unit| format!("\\u{unit:04X}")).collect::<String>());
        let first = whole(&escaped).unwrap().string().unwrap();
        prop_assert_eq!(first.text().to_string(), String::from_utf16_lossy(&units));
        prop_assert_eq!(first.text(), crate::wire::Text::from_utf16(&units));
        prop_assert_eq!(first.text().to_utf16(), units);

        let rewritten = Json::of(first.text()).into_string();
        let second = whole(&rewritten).unwrap().string().unwrap();
        prop_assert_eq!(first.text(), second.text());
        prop_assert_eq!(first.canonical(), second.canonical());
    }
}

#[test]
fn any_depth_is_measured_without_overflowing_the_stack() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(300_000), "]".repeat(300_000));
    assert_eq!(
        parse(&deep, |scanner| scanner
            .fields(["a"])
            .map(|_| scanner.deepest())),
        Ok(300_001)
    );
}

#[test]
fn fields_follow_javascript() {
    let input = r#"{"a":1, "\u0061":"last", "b":null, "c":1e999}"#;
    let [a, b, c, d] = parse(input, |scanner| scanner.fields(["a", "b", "c", "d"])).unwrap();
    assert_eq!(a.text(), Some("last".into()));
    assert_eq!(b.optional(Value::text), None);
    assert_eq!(c.number(), None);
    assert_eq!(d.optional(Value::text), Some(None));
}
