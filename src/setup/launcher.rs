//! The script that config.json names as `brokerCommand`.
//!
//! It lives in the agent directory, so it outlasts the package and can say what to do when that has gone.

use std::path::{Path, PathBuf};

use super::package::Package;
use super::{MARK, Plan, shell_word};
use crate::error::Error;
use crate::os::paths::Paths;
use crate::os::spawn::LAUNCHER;
use crate::server::config::Config;

/// Where the script is. Absolute, as the extension runs it from a directory of its own.
pub fn path(paths: &Paths) -> PathBuf {
    let path = paths.dir().join(LAUNCHER);
    std::path::absolute(&path).unwrap_or(path)
}

/// Whether a `brokerCommand` is such a script.
pub fn is_named_by(command: &str) -> bool {
    Path::new(command).ends_with(LAUNCHER)
}

/// Whether this config starts the broker with such a script.
pub fn is_named_in(config: &Config) -> bool {
    config.broker_command().is_some_and(is_named_by)
}

/// Plans to write the script for this package.
pub fn plan_write(paths: &Paths, package: &Package, plan: &mut Plan) -> Result<(), Error> {
    let executable = package.executable.display().to_string();
    let advice = format!(
        "intercom-native is no longer at {executable}. Run `npm install -g intercom-native` and `intercom setup`, \
         or remove brokerCommand and brokerArgs from {}.",
        path(paths).with_file_name("config.json").display(),
    );
    // pi names its directory in its own variable, which Atomic's would override. Neither host knows INTERCOM_DIR.
    let dir = std::path::absolute(paths.agent_dir())
        .unwrap_or_default()
        .display()
        .to_string();
    let script = if cfg!(windows) {
        batch_script(&executable, &advice, &dir)
    } else {
        shell_script(&executable, &advice, &dir)
    };
    plan.write(path(paths), script, 0o700, &format!("runs {executable}"))
}

fn batch_script(executable: &str, advice: &str, dir: &str) -> String {
    let quote = |text: &str| format!("\"{}\"", text.replace('%', "%%"));
    let executable = quote(executable);
    let advice = quote(advice);
    let dir = quote(dir);
    let lines = [
        &format!("@rem {MARK}."),
        "@chcp 65001 >nul",
        "@set INTERCOM_DIR=",
        &format!("@if /i \"%PI_CODING_AGENT_DIR%\"=={dir} set ATOMIC_CODING_AGENT_DIR="),
        &format!("@if not exist {executable} (echo {advice} 1>&2 & exit /b 127)"),
        &format!("@{executable} broker --detach\r\n"),
    ];
    lines.join("\r\n")
}

fn shell_script(executable: &str, advice: &str, dir: &str) -> String {
    let executable = shell_word(executable);
    let advice = shell_word(advice);
    let dir = shell_word(dir);
    format!(
        "#!/bin/sh\n# {MARK}.\nunset INTERCOM_DIR\n\
         [ \"$PI_CODING_AGENT_DIR\" -ef {dir} ] && unset ATOMIC_CODING_AGENT_DIR\n\
         [ -f {executable} ] && exec {executable} broker --detach\n\
         printf '%s\\n' {advice} >&2\nexit 127\n"
    )
}
