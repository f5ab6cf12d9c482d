//! Codex runs a plugin from a copy in its cache, if config.toml names it. These are the files and the keys that
//! `codex plugin marketplace add` and `codex plugin add` write.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::{Command, File, Part, VERSION};
use crate::error::{Code, Error};
use crate::hosts::names::NAME_VARIABLE;
use crate::hosts::{SERVER, TOOL_TIMEOUT};
use crate::os::environment::INTERCOM_DIR;
use crate::setup::MARK;
use crate::setup::change::{self, Plan};

/// The plugin's name, and its marketplace's.
const PLUGIN: &str = "intercom@intercom";
const MARKETPLACE_DIR: &str = "intercom-marketplace";

const EVENTS: [&str; 6] = [
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "Stop",
    "Interrupt",
];

/// Codex passes a server no other variables of ours.
const VARIABLES: [&str; 7] = [
    NAME_VARIABLE,
    INTERCOM_DIR,
    "CODEX_HOME",
    "ATOMIC_CODING_AGENT_DIR",
    "PI_CODING_AGENT_DIR",
    "ATOMIC_INTERCOM_GROUP",
    "PI_INTERCOM_GROUP",
];

/// What config.toml says of the plugin.
pub struct Settings {
    /// The user has switched it off.
    pub is_disabled: bool,
    /// The user has answered Codex's question about its hooks.
    pub are_hooks_trusted: bool,
}

pub(super) fn parts(command: &Command, config_dir: &Path) -> Vec<Part> {
    let marketplace = Path::new(MARKETPLACE_DIR);
    let launcher = File {
        path: marketplace.join("server.sh"),
        contents: include_str!("codex-server.sh").replace("$MARK", MARK),
        what: "starts the server",
    };
    let server = server(command, &config_dir.join(&launcher.path));
    let source = json!({"source": "local", "path": format!("./{SERVER}")});
    let catalog = json!({"name": SERVER, "plugins": [{"name": SERVER, "source": source}]});
    let mut original = plugin(&marketplace.join(SERVER), command, &server);
    let catalog_path = marketplace.join(".agents/plugins/marketplace.json");
    original.push(File::json(catalog_path, &catalog, "where Codex finds it"));
    original.push(launcher);
    let cache: PathBuf = ["plugins", "cache", SERVER, SERVER, VERSION]
        .iter()
        .collect();
    let mut copy = plugin(&cache, command, &server);
    for file in &mut copy {
        file.what = "Codex's copy";
    }
    vec![original, copy]
}

fn server(command: &Command, launcher: &Path) -> Value {
    let mut server = command.server();
    // Codex starts a server that is not required only at the first call of it, and the session would not be listed.
    if cfg!(unix) {
        let launcher = std::path::absolute(launcher).unwrap_or(launcher.into());
        let launcher = launcher.to_string_lossy();
        let args = [vec![&*launcher, &command.executable], command.server_args()].concat();
        server["command"] = "/bin/sh".into();
        server["args"] = json!(args);
        server["required"] = true.into();
    }
    server["tool_timeout_sec"] = TOOL_TIMEOUT.as_secs().into();
    server["default_tools_approval_mode"] = "approve".into();
    let mut passed = VARIABLES.to_vec();
    passed.retain(|name| server["env"].get(name).is_none());
    server["env_vars"] = json!(passed);
    server
}

fn plugin(dir: &Path, command: &Command, server: &Value) -> Part {
    let mut manifest = Command::manifest();
    manifest["mcpServers"] = "./.mcp.json".into();
    vec![
        File::json(
            dir.join(".codex-plugin/plugin.json"),
            &manifest,
            "the plugin",
        ),
        File::json(
            dir.join(".mcp.json"),
            &json!({"mcpServers": {SERVER: server}}),
            "its MCP server",
        ),
        File::json(
            dir.join("hooks/hooks.json"),
            &command.hooks(&EVENTS),
            "its hooks",
        ),
    ]
}

/// Reads the config.toml in Codex's directory.
pub fn settings(dir: &Path) -> Result<Settings, Error> {
    let config = Config::read(dir)?.document;
    let plugin = config.get("plugins").and_then(|it| it.get(PLUGIN));
    let hooks = config
        .get("hooks")
        .and_then(|it| it.get("state")?.as_table_like());
    Ok(Settings {
        is_disabled: plugin.and_then(|it| it.get("enabled")?.as_bool()) == Some(false),
        are_hooks_trusted: hooks.is_some_and(|it| it.iter().any(|(key, _)| is_our_hook(key))),
    })
}

pub(super) fn plan_enable(dir: &Path, plan: &mut Plan) -> Result<(), Error> {
    let mut config = Config::read(dir)?;
    let source = std::path::absolute(dir.join(MARKETPLACE_DIR)).map_err(Error::at("find", dir))?;
    let source = source.to_string_lossy();
    let marketplace = config.table("marketplaces", SERVER)?;
    marketplace.entry("source_type").or_insert("local".into());
    if marketplace.get("source").and_then(Item::as_str) != Some(&source) {
        marketplace.insert("source", (&*source).into());
    }
    config
        .table("plugins", PLUGIN)?
        .entry("enabled")
        .or_insert(true.into());
    config.plan_write(plan, "switches the plugin on")
}

pub(super) fn plan_forget(dir: &Path, plan: &mut Plan) -> Result<(), Error> {
    let mut config = Config::read(dir)?;
    let root = config.document.as_table_mut();
    remove(root, &["marketplaces"], &|key| key == SERVER);
    remove(root, &["plugins"], &|key| key == PLUGIN);
    remove(root, &["hooks", "state"], &is_our_hook);
    config.plan_write(plan, "without the plugin")
}

fn is_our_hook(key: &str) -> bool {
    key.strip_prefix(PLUGIN)
        .is_some_and(|rest| rest.starts_with(':'))
}

/// Removes our keys from the table at `path`, and the tables that this leaves empty. Returns whether there were any.
fn remove(table: &mut dyn TableLike, path: &[&str], is_ours: &dyn Fn(&str) -> bool) -> bool {
    let [first, rest @ ..] = path else {
        let keys: Vec<String> = table
            .iter()
            .map(|(key, _)| key.into())
            .filter(|key: &String| is_ours(key))
            .collect();
        for key in &keys {
            table.remove(key);
        }
        return !keys.is_empty();
    };
    let Some(inner) = table.get_mut(first).and_then(Item::as_table_like_mut) else {
        return false;
    };
    let had_ours = remove(inner, rest, is_ours);
    if had_ours && inner.is_empty() {
        table.remove(first);
    }
    had_ours
}

/// config.toml, with its comments and its layout.
struct Config {
    path: PathBuf,
    text: String,
    document: DocumentMut,
    /// What `document` prints as while it is unchanged.
    unchanged: String,
}

impl Config {
    fn read(dir: &Path) -> Result<Self, Error> {
        let path = dir.join("config.toml");
        let invalid = |cause: String| {
            Code::InvalidArgument.error(format!("{}: {}", path.display(), cause.trim_end()))
        };
        let bytes = change::read(&path)?.unwrap_or_default();
        let text = String::from_utf8(bytes).map_err(|cause| invalid(cause.to_string()))?;
        let document = text
            .parse::<DocumentMut>()
            .map_err(|cause| invalid(cause.to_string()))?;
        Ok(Self {
            unchanged: document.to_string(),
            path,
            text,
            document,
        })
    }

    /// The table `[parent.name]`, which is added if need be.
    fn table(&mut self, parent: &str, name: &str) -> Result<&mut dyn TableLike, Error> {
        let mut headless = Table::new();
        headless.set_implicit(true);
        let outer = self.document.entry(parent).or_insert(headless.into());
        let new = if outer.is_inline_table() {
            toml_edit::InlineTable::new().into()
        } else {
            toml_edit::table()
        };
        let table = outer
            .as_table_like_mut()
            .and_then(|outer| outer.entry(name).or_insert(new).as_table_like_mut());
        table.ok_or_else(|| {
            Code::InvalidArgument.error(format!(
                "{}: {parent}.{name} is not a table",
                self.path.display()
            ))
        })
    }

    fn plan_write(self, plan: &mut Plan, what: &str) -> Result<(), Error> {
        let mut text = self.document.to_string();
        if text == self.unchanged {
            return Ok(());
        }
        if text.is_empty() && !self.path.is_symlink() {
            return plan.remove(self.path);
        }
        // The parser keeps none of these three, and --undo is to leave the file as it was.
        if !self.text.is_empty() && !self.text.ends_with('\n') && text.ends_with('\n') {
            text.pop();
        }
        if self.text.contains("\r\n") {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        if self.text.starts_with('\u{feff}') {
            text.insert(0, '\u{feff}');
        }
        plan.write(self.path, text, 0o600, what)
    }
}
