//! The files that make the extension load our modules.
//!
//! The extension imports `./x.js` where it ships only `x.ts`, so a real `x.js` beside that takes its place.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::change::{self, Plan};
use super::host::Extension;
use super::{MARK, is_generated};
use crate::error::{Code, Error};
use crate::os::spawn::LAUNCHER;

const LOADER: &str = "intercom-native.cjs";

/// One of the extension's modules that ours replace.
pub(super) struct Module {
    /// In the extension, without `.ts`.
    pub path: &'static str,
    /// The names that we provide for it.
    pub exports: &'static [&'static str],
    /// Its class, with the members that mean in ours what they mean in the reference's.
    pub class: Option<(&'static str, &'static [&'static str])>,
}

pub(super) static MODULES: [Module; 7] = [
    Module {
        path: "broker/client",
        exports: &["IntercomClient"],
        class: Some((
            "IntercomClient",
            &[
                "sessionId",
                "supervisorSessionId",
                "isConnected",
                "connect",
                "disconnect",
                "listSessions",
                "authorizeSupervisorChild",
                "send",
                "sendToSupervisor",
                "updatePresence",
                "updatePresenceAcked",
            ],
        )),
    },
    Module {
        path: "broker/spawn",
        exports: &[
            "spawnBrokerIfNeeded",
            "waitForBroker",
            "readBrokerLogTail",
            "describeBrokerLog",
        ],
        class: None,
    },
    Module {
        path: "session-target",
        exports: &[
            "resolveSessionTarget",
            "sessionTargetFailureReason",
            "resolveSessionTargetId",
        ],
        class: None,
    },
    Module {
        path: "group",
        exports: &[
            "DEFAULT_GROUP",
            "normalizeGroup",
            "validateRuntimeGroup",
            "resolveHomeGroup",
        ],
        class: None,
    },
    Module {
        path: "inbound-idle-queue",
        exports: &["InboundIdleQueue"],
        class: Some((
            "InboundIdleQueue",
            &[
                "size",
                "enqueue",
                "has",
                "remove",
                "drain",
                "claimOrdinarySourceTargets",
                "clear",
            ],
        )),
    },
    Module {
        path: "reply-tracker",
        exports: &["ReplyTracker"],
        class: Some((
            "ReplyTracker",
            &[
                "recordIncomingMessage",
                "queueTurnContext",
                "forgetIncomingMessage",
                "beginTurn",
                "endTurn",
                "reset",
                "resolveReplyTarget",
                "markReplied",
                "listPending",
            ],
        )),
    },
    Module {
        path: "terminal-ordering-barrier",
        exports: &[
            "SUBAGENT_TERMINAL_ORDERING_BARRIER_EVENT",
            "registerTerminalOrderingBarrier",
            "emitGlobalTerminalOrderingBarrier",
        ],
        class: None,
    },
];

/// Whether setup has left anything in this extension directory.
pub fn are_present(dir: &Path) -> bool {
    files(dir).any(|file| fs::read(file).is_ok_and(|contents| is_generated(&contents)))
}

/// Plans to add the files, which load the package in `root`.
pub fn plan_write(extension: &Extension, root: &Path, plan: &mut Plan) -> Result<(), Error> {
    let dir = &extension.dir;
    let mut add = |file: PathBuf, contents: String, what: &str| {
        if change::read(&file)?.is_some_and(|existing| !is_generated(&existing)) {
            return Err(Code::InvalidArgument.error(format!(
                "{} exists, and setup did not write it. `intercom setup --broker-only` switches the broker alone.",
                file.display()
            )));
        }
        plan.write(file, contents, 0o644, what)
    };

    let setup = json!({
        "entry": root.join("index.js").to_string_lossy(),
        "hostVersion": extension.version(),
        "idPrefixes": extension.has_id_prefixes(),
        "launcher": LAUNCHER,
    });
    let loader = include_str!("loader.cjs")
        .replace("$MARK", MARK)
        .replace("$SETUP", &format!("{setup:#}"));
    add(
        dir.join(LOADER),
        loader,
        &format!("loads {}", root.display()),
    )?;

    for Module {
        path: module,
        exports,
        ..
    } in &MODULES
    {
        if !dir.join(module).with_extension("ts").is_file() {
            continue;
        }
        let (up, name) = match module.split_once('/') {
            Some((_, name)) => ("..", name),
            None => (".", *module),
        };
        let line = format!(
            "import {{ native, original }} from \"{up}/{LOADER}\"; \
             export const {{ {} }} = native ?? original(await import(\"./{name}.ts\")); // {MARK}.\n",
            exports.join(", "),
        );
        add(
            dir.join(module).with_extension("js"),
            line,
            &format!("stands in for {name}.ts"),
        )?;
    }
    Ok(())
}

pub(super) fn plan_remove(dir: &Path, plan: &mut Plan) -> Result<(), Error> {
    for file in files(dir) {
        if change::read(&file)?.is_some_and(|contents| is_generated(&contents)) {
            plan.remove(file)?;
        }
    }
    Ok(())
}

/// The loader comes last, so that removing them in order never leaves a module without it.
fn files(dir: &Path) -> impl Iterator<Item = PathBuf> {
    MODULES
        .iter()
        .map(|module| dir.join(module.path).with_extension("js"))
        .chain([dir.join(LOADER)])
}
