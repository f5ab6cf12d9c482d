//! Claude Code, Codex, Gemini CLI and opencode.

use super::Report;
use super::installation::is_current;
use crate::hosts::{Host, claude};
use crate::os::environment::Environment;
use crate::setup::package::Package;
use crate::setup::plugins::{self, codex};

pub fn check(env: &Environment, package: &Package, report: &mut Report) {
    for host in Host::ALL {
        if plugins::is_installed(host, env) {
            check_host(host, env, package, report);
        }
    }
}

fn check_host(host: Host, env: &Environment, package: &Package, report: &mut Report) {
    let topic = host.command();
    let title = host.title();
    let run_setup = format!("`intercom setup --host {topic}`");
    // Having a host is no promise to put it on the line.
    if !plugins::is_present(host, env, package) {
        return report.not_set_up(
            topic,
            title,
            format!("{title} is not set up. {run_setup} puts its sessions on the line."),
        );
    }
    match is_current(|plan| plugins::plan_write(host, env, package, plan)) {
        Ok(true) => {}
        Ok(false) => {
            let causes = "a file is missing or changed, the package has moved, or it names another directory than this shell does";
            let problem = format!("{title} has a setup that is out of date: {causes}.");
            return report.problem(topic, problem, format!("Run {run_setup}."));
        }
        Err(error) => {
            return report.problem(
                topic,
                error,
                format!("Correct the file, and run {run_setup}."),
            );
        }
    }
    let dir = host.config_dir(env);
    let project = std::env::current_dir().unwrap_or_default();
    if let Some((file, setting)) = plugins::hook_switch(host, env, &project) {
        let problem =
            format!("{title} runs no hooks, so mail does not reach its models by itself.");
        return report.problem(
            topic,
            problem,
            format!("Remove {setting} from {}.", file.display()),
        );
    }
    match host {
        Host::Codex => match codex::settings(&dir) {
            Ok(settings) if settings.is_disabled => {
                let fix = format!(
                    "Set `enabled = true` for intercom@intercom in {}.",
                    dir.join("config.toml").display()
                );
                return report.problem(topic, "The plugin is switched off in Codex.", fix);
            }
            Ok(settings) if !settings.are_hooks_trusted => {
                let problem = "Codex does not trust the plugin's hooks yet, so mail waits for the end of a turn.";
                return report.problem(
                    topic,
                    problem,
                    "Start codex, and trust the hooks when it asks.",
                );
            }
            _ => {}
        },
        Host::Claude => {
            if let Some(file) = claude::closing_setting(env, &project) {
                let cause = format!("crossSessionInbound in {}", file.display());
                return report.fine(
                    topic,
                    format!("{title} is set up. Idle sessions are not woken, because of {cause}."),
                );
            }
        }
        Host::Gemini | Host::Opencode => {}
    }
    report.fine(topic, format!("{title} is set up ({}).", dir.display()));
}
