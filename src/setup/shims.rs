//! The files that make the extension load our modules.
//!
//! The extension imports `./x.js` where it ships only `x.ts`, so a real `x.js` beside that takes its place.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::change::{self, Plan};
use super::host::Extension;
use super::{MARK, is_generated, launcher};
use crate::error::{Code, Error};

const LOADER: &str = "intercom-native.cjs";

/// Each replaced module, with the names that we provide for it.
const MODULES: [(&str, &[&str]); 7] = [
    ("broker/client", &["IntercomClient"]),
    (
        "broker/spawn",
        &[
            "spawnBrokerIfNeeded",
            "waitForBroker",
            "readBrokerLogTail",
            "describeBrokerLog",
        ],
    ),
    (
        "session-target",
        &[
            "resolveSessionTarget",
            "sessionTargetFailureReason",
            "resolveSessionTargetId",
        ],
    ),
    (
        "group",
        &[
            "DEFAULT_GROUP",
            "normalizeGroup",
            "validateRuntimeGroup",
            "resolveHomeGroup",
        ],
    ),
    ("inbound-idle-queue", &["InboundIdleQueue"]),
    ("reply-tracker", &["ReplyTracker"]),
    (
        "terminal-ordering-barrier",
        &[
            "SUBAGENT_TERMINAL_ORDERING_BARRIER_EVENT",
            "registerTerminalOrderingBarrier",
            "emitGlobalTerminalOrderingBarrier",
        ],
    ),
];

/// Whether setup has left anything in this extension directory.
pub fn are_present(dir: &Path) -> bool {
    files(dir).any(|file| fs::read(file).is_ok_and(|contents| is_generated(&contents)))
}

/// Plans to add the files, which load the package in `root`.
pub fn plan_write(extension: &Extension, root: &Path, plan: &mut Plan) -> Result<(), Error> {
    let dir = &extension.dir;
    refuse_unknown_imports(dir)?;
    let mut add = |file: PathBuf, contents: String, what: &str| {
        if change::read(&file)?.is_some_and(|existing| !is_generated(&existing)) {
            return Err(unfit(format_args!(
                "{} exists, and setup did not write it",
                file.display()
            )));
        }
        plan.write(file, contents, 0o644, what)
    };

    let setup = json!({
        "entry": root.join("index.js").to_string_lossy(),
        "hostVersion": extension.version(),
        "idPrefixes": extension.has_id_prefixes(),
        "launcher": launcher::NAME,
    });
    let loader = include_str!("loader.cjs")
        .replace("$MARK", MARK)
        .replace("$SETUP", &format!("{setup:#}"));
    add(
        dir.join(LOADER),
        loader,
        &format!("loads {}", root.display()),
    )?;

    for (module, names) in MODULES {
        if !dir.join(module).with_extension("ts").is_file() {
            continue;
        }
        let (up, name) = match module.split_once('/') {
            Some((_, name)) => ("..", name),
            None => (".", module),
        };
        let line = format!(
            "import {{ native, original }} from \"{up}/{LOADER}\"; \
             export const {{ {} }} = native ?? original(await import(\"./{name}.ts\")); // {MARK}.\n",
            names.join(", "),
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
        .map(|(module, _)| dir.join(module).with_extension("js"))
        .chain([dir.join(LOADER)])
}

/// A newer extension may take a name from these modules that we lack, and would then fail at a tool call.
fn refuse_unknown_imports(dir: &Path) -> Result<(), Error> {
    for file in typescript_files(dir) {
        let source = fs::read_to_string(&file).map_err(Error::at("read", &file))?;
        for (imported, target) in value_imports(&source) {
            let target = path_clean::clean(file.with_file_name(target));
            let Some((_, provided)) = MODULES
                .iter()
                .find(|(module, _)| target == dir.join(module).with_extension("js"))
            else {
                continue;
            };
            if let Some(name) = imported.iter().find(|name| !provided.contains(name)) {
                return Err(unfit(format_args!(
                    "{} imports {name}, which this version lacks",
                    file.display()
                )));
            }
        }
    }
    Ok(())
}

/// The extension's sources. A directory that cannot be read has none.
fn typescript_files(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for sub in ["", "broker", "ui"] {
        if let Ok(entries) = fs::read_dir(dir.join(sub)) {
            files.extend(entries.flatten().map(|entry| entry.path()));
        }
    }
    files.retain(|file| file.extension().is_some_and(|kind| kind == "ts"));
    files
}

/// The names and the path of each `import { … } from "…"`, without types.
fn value_imports(source: &str) -> impl Iterator<Item = (Vec<&str>, &str)> {
    source.split("import {").skip(1).filter_map(|rest| {
        let (names, rest) = rest.split_once('}')?;
        let names = names
            .split(',')
            .filter_map(|name| name.split_whitespace().next())
            .filter(|name| *name != "type");
        let from = rest.trim_start().strip_prefix("from")?;
        let path = from.split(['"', '\'']).nth(1)?;
        Some((names.collect(), path))
    })
}

fn unfit(cause: std::fmt::Arguments<'_>) -> Error {
    Code::InvalidArgument.error(format!(
        "{cause}. `intercom setup --broker-only` switches the broker alone."
    ))
}
