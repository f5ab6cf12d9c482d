//! Setup's keys in config.json. All else in the file keeps its place and spelling.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::{Value, json};

use super::record::{self, Record};
use super::{Plan, change, launcher};
use crate::error::{Code, Error};
use crate::os::paths::Paths;
use crate::server::config::Config;

const OWN_KEYS: [&str; 3] = ["brokerCommand", "brokerArgs", "idPrefixes"];

/// Plans a config.json that names our launcher.
///
/// `in_force` may be pi's file. That stays as it is, and its keys move to the new one that will hide it.
pub fn plan_point(
    paths: &Paths,
    in_force: &Config,
    id_prefixes: Option<bool>,
    plan: &mut Plan,
) -> Result<(), Error> {
    let mut keys = vec![
        (
            "brokerCommand",
            Some(json!(launcher::path(paths).to_string_lossy())),
        ),
        ("brokerArgs", Some(json!(["broker"]))),
    ];
    if let Some(wanted) = id_prefixes
        && wanted != in_force.settings().id_prefixes
    {
        keys.push(("idPrefixes", Some(json!(wanted))));
    }
    let text = with_keys(in_force, &keys)?;
    let planned = Config::parse(&in_force.path, Some(text.clone().into()))?;
    if let Some(problem) = planned.extension_problems().first() {
        return Err(problem.code.error(format!(
            "{problem}. The extension ignores the whole file until that is fixed."
        )));
    }
    let settings: Vec<_> = keys
        .iter()
        .filter_map(|(key, value)| Some(format!("{key}: {}", value.as_ref()?)))
        .collect();
    plan.write_private(paths.config(), text.into(), &settings.join(", "))
}

/// Brings back the old file, or just the old values if the user has changed other keys since.
pub fn plan_restore(paths: &Paths, record: &Record, plan: &mut Plan) -> Result<(), Error> {
    let now = Config::read(&paths.config())?;
    if !launcher::is_named_in(&now) {
        return Ok(());
    }
    let before = before_setup(paths)?;
    let other_keys = |config: &Config| {
        let mut values = config.values.clone();
        values.retain(|key, _| !OWN_KEYS.contains(&key.as_str()));
        values
    };
    if other_keys(&now) != other_keys(&before) {
        let text = with_keys(
            &now,
            &OWN_KEYS.map(|key| (key, before.values.get(key).cloned())),
        )?;
        return plan.write_private(
            paths.config(),
            text.into(),
            "the broker's keys as they were",
        );
    }
    match before.bytes {
        Some(bytes) if record.had_config => plan.write_private(paths.config(), bytes, "as it was"),
        _ => plan.remove(paths.config()),
    }
}

/// The config as it was, less a broker that will not be there to start. A copy that is damaged counts as none.
fn before_setup(paths: &Paths) -> Result<Config, Error> {
    let path = record::backup_path(paths);
    let Ok(before) = Config::parse(&path, change::read(&path)?) else {
        return Config::parse(&path, None);
    };
    if !launcher::is_named_in(&before) && before.missing_broker_command().is_none() {
        return Ok(before);
    }
    let text = with_keys(&before, &[("brokerCommand", None), ("brokerArgs", None)])?;
    Config::parse(&path, Some(text.into()))
}

/// The config's text with each key set, or removed for `None`.
fn with_keys(config: &Config, keys: &[(&str, Option<Value>)]) -> Result<String, Error> {
    let text = if config.text.trim().is_empty() {
        "{}\n"
    } else {
        &config.text
    };
    let root = CstRootNode::parse(text, &ParseOptions::default()).map_err(|error| {
        Code::InvalidArgument.error(format!("{}: {error}", config.path.display()))
    })?;
    let object = root.object_value_or_set();
    for (key, value) in keys {
        if config.values.get(*key) == value.as_ref() {
            continue;
        }
        let mut found = object.properties();
        found.retain(|property| property.decoded_name().is_some_and(|name| name == *key));
        let Some(value) = value else {
            for property in found {
                property.remove();
            }
            continue;
        };
        // Of a repeated key, the last counts.
        if let Some(last) = found.last() {
            last.set_value(to_input(value));
        } else {
            object.append(key, to_input(value));
        }
    }
    Ok(root.to_string())
}

fn to_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_input).collect()),
        Value::Object(keys) => CstInputValue::Object(
            keys.iter()
                .map(|(key, value)| (key.clone(), to_input(value)))
                .collect(),
        ),
    }
}
