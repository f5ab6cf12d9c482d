//! The plugins that bring our MCP server and hooks to Claude Code, Codex, Gemini CLI and opencode.

mod claude;
pub mod codex;
mod gemini;
mod opencode;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::change::{self, Plan};
use super::package::Package;
use super::{MARK, is_generated, shell_word};
use crate::error::{Code, Error};
use crate::hosts::{Host, SERVER};
use crate::os::environment::{Environment, INTERCOM_DIR};

/// The plugins only point at the executable, so their version need not follow the package's.
const VERSION: &str = "1.0.0";

/// One of a plugin's files.
struct File {
    /// From the host's directory.
    path: PathBuf,
    contents: String,
    what: &'static str,
}

/// Files that belong together. The first has [`MARK`] in it, and so says whose they all are.
type Part = Vec<File>;

/// How a plugin runs us.
struct Command {
    host: Host,
    executable: String,
    /// What follows a command's own arguments.
    options: Vec<String>,
    /// What `INTERCOM_DIR` said when setup ran.
    intercom_dir: Option<String>,
}

/// Whether the user has this host.
pub fn is_installed(host: Host, env: &Environment) -> bool {
    host.config_dir(env).is_dir() || is_on_path(host.command(), env)
}

/// Whether the user has a command of this name.
pub fn is_on_path(command: &str, env: &Environment) -> bool {
    which::which_in(command, env.get("PATH"), ".").is_ok()
}

/// Whether setup has given the host a plugin, whatever has become of that since.
pub fn is_present(host: Host, env: &Environment, package: &Package) -> bool {
    let dir = host.config_dir(env);
    let is_ours =
        |file: &File| std::fs::read(dir.join(&file.path)).is_ok_and(|it| is_generated(&it));
    parts(host, env, package)
        .iter()
        .any(|part| is_ours(&part[0]))
}

/// Plans to give the host a plugin that runs this package, in the intercom directory that `env` names.
pub fn plan_write(
    host: Host,
    env: &Environment,
    package: &Package,
    plan: &mut Plan,
) -> Result<(), Error> {
    let dir = host.config_dir(env);
    for part in parts(host, env, package) {
        let is_ours = change::read(&dir.join(&part[0].path))?.is_some_and(|it| is_generated(&it));
        for file in part {
            let path = dir.join(file.path);
            if !is_ours && change::read(&path)?.is_some_and(|it| it != file.contents.as_bytes()) {
                return Err(Code::InvalidArgument.error(format!(
                    "{} exists, and setup did not write it. Move it, and run setup again.",
                    path.display()
                )));
            }
            plan.write(path, file.contents, 0o644, file.what)?;
        }
    }
    if host == Host::Codex {
        codex::plan_enable(&dir, plan)?;
    }
    Ok(())
}

/// Plans to take the plugin away.
pub fn plan_remove(
    host: Host,
    env: &Environment,
    package: &Package,
    plan: &mut Plan,
) -> Result<(), Error> {
    let dir = host.config_dir(env);
    if host == Host::Codex {
        codex::plan_forget(&dir, plan)?;
    }
    for part in parts(host, env, package) {
        if change::read(&dir.join(&part[0].path))?.is_some_and(|it| is_generated(&it)) {
            for file in part.into_iter().rev() {
                plan.remove_with_dirs(dir.join(file.path), dir.parent().unwrap_or(&dir))?;
            }
        }
    }
    Ok(())
}

/// The file and the setting with which the user has switched off all hooks, if there is one.
pub fn hook_switch(
    host: Host,
    env: &Environment,
    project: &Path,
) -> Option<(PathBuf, &'static str)> {
    let (project_dir, pointer, off, setting) = match host {
        Host::Claude => (".claude", "/disableAllHooks", true, "disableAllHooks"),
        Host::Gemini => (
            ".gemini",
            "/hooksConfig/enabled",
            false,
            "hooksConfig.enabled",
        ),
        Host::Codex | Host::Opencode => return None,
    };
    let is_off = |file: &PathBuf| {
        let settings: Value =
            serde_json::from_slice(&std::fs::read(file).unwrap_or_default()).unwrap_or_default();
        settings.pointer(pointer) == Some(&json!(off))
    };
    let dirs = [project.join(project_dir), host.config_dir(env)];
    let file = dirs
        .into_iter()
        .map(|dir| dir.join("settings.json"))
        .find(is_off)?;
    Some((file, setting))
}

/// What the user will see next.
pub fn outlook(host: Host) -> &'static str {
    match host {
        Host::Claude | Host::Opencode => "New sessions join by themselves, and ask nothing.",
        Host::Codex => {
            "Its next start asks you to review the new hooks. Trust them, or mail waits for the end of a turn."
        }
        Host::Gemini => {
            "New sessions in trusted folders join by themselves. An idle one cannot be woken."
        }
    }
}

fn parts(host: Host, env: &Environment, package: &Package) -> Vec<Part> {
    let absolute = |dir: PathBuf| -> String {
        let dir = std::path::absolute(&dir).unwrap_or(dir);
        dir.to_string_lossy().into()
    };
    let intercom_dir = env.named_intercom_dir().map(absolute);
    // The option would override the variable.
    let options = match env.named_agent_dir().filter(|_| intercom_dir.is_none()) {
        Some(dir) => vec!["--agent-dir".into(), absolute(dir)],
        None => Vec::new(),
    };
    let command = Command {
        host,
        executable: package.executable.to_string_lossy().into(),
        options,
        intercom_dir,
    };
    match host {
        Host::Claude => claude::parts(&command),
        Host::Codex => codex::parts(&command, &host.config_dir(env)),
        Host::Gemini => gemini::parts(&command),
        Host::Opencode => opencode::parts(&command),
    }
}

impl File {
    fn json(path: PathBuf, value: &Value, what: &'static str) -> Self {
        Self {
            path,
            contents: format!("{value:#}\n"),
            what,
        }
    }
}

impl Command {
    /// What a plugin says of itself.
    fn manifest() -> Value {
        let description = format!("Lets coding agents find, message and ask each other. {MARK}.");
        json!({"name": SERVER, "version": VERSION, "description": description})
    }

    fn server_args(&self) -> Vec<&str> {
        let options = self.options.iter().map(String::as_str);
        ["mcp", "--host", self.host.command()]
            .into_iter()
            .chain(options)
            .collect()
    }

    fn hook_args(&self) -> Vec<&str> {
        let options = self.options.iter().map(String::as_str);
        ["hook", self.host.command()]
            .into_iter()
            .chain(options)
            .collect()
    }

    fn server(&self) -> Value {
        let mut server = json!({"command": self.executable, "args": self.server_args()});
        if let Some(variables) = self.variables() {
            server["env"] = variables;
        }
        server
    }

    /// What the server and the hooks need in their environment, whatever the host's has.
    fn variables(&self) -> Option<Value> {
        Some(json!({INTERCOM_DIR: self.intercom_dir.as_ref()?}))
    }

    /// A `hooks.json` for these events.
    fn hooks(&self, events: &[&str]) -> Value {
        let mut hook = json!({"type": "command", "command": self.hook_line()});
        // It would show the whole command while that runs.
        if self.host == Host::Gemini {
            hook["name"] = SERVER.into();
        }
        let hook = json!([{"hooks": [hook]}]);
        let events: Map<_, _> = events
            .iter()
            .map(|&event| (event.into(), hook.clone()))
            .collect();
        json!({"hooks": events})
    }

    /// Does nothing once the package is gone. Only Claude Code has a POSIX shell on Windows.
    fn hook_line(&self) -> String {
        let is_powershell = cfg!(windows) && self.host != Host::Claude;
        let quote = |word: &str| match is_powershell {
            true => format!("'{}'", word.replace('\'', "''")),
            false => shell_word(word),
        };
        let executable = quote(&self.executable);
        let args: Vec<_> = self.hook_args().into_iter().map(quote).collect();
        let args = args.join(" ");
        let setting = match self.intercom_dir.as_deref().map(quote) {
            Some(dir) if is_powershell => format!("$env:{INTERCOM_DIR} = {dir}; "),
            Some(dir) => format!("export {INTERCOM_DIR}={dir}; "),
            None => String::new(),
        };
        if is_powershell {
            return format!(
                "if (Test-Path -LiteralPath {executable}) {{ {setting}& {executable} {args} }}"
            );
        }
        format!("test -x {executable} || exit 0; {setting}exec {executable} {args}")
    }
}
