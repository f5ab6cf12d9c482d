//! `intercom notify`, which the broker starts to tell the human of their new mail. It writes to the broker's log.

use std::io::stdin;
use std::time::Duration;

use notify_rust::Notification;
use serde_json::value::RawValue;

use super::broker::start_logging;
use super::common::exec;
use super::common::failure::Outcome;
use crate::driver::async_client::Message;
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::server::config::Config;
use crate::text::message::Heading;
use crate::text::printable;

const COMMAND_LIMIT: Duration = Duration::from_secs(30);
const BODY_CHARS: usize = 300;

/// Stdin has a `{from, message}` for each message.
pub fn run(env: &Environment) -> Outcome {
    start_logging(Paths::of(env).log());
    let alerts = serde_json::Deserializer::from_reader(stdin().lock()).into_iter::<Box<RawValue>>();
    let messages: Vec<_> = alerts
        .map_while(Result::ok)
        .filter_map(|alert| Message::of_alert(alert.get()))
        .collect();
    let config = Config::read(&Config::path_in_force(env)).ok();
    let Some(command) = config.as_ref().and_then(Config::notify_command) else {
        show_on_desktop(&messages);
        return Ok(());
    };
    super::runtime()?.block_on(async {
        for message in messages {
            let input = serde_json::json!(message).to_string() + "\n";
            if let Err(problem) = exec::run(command, input, COMMAND_LIMIT).await {
                tracing::warn!("notifyCommand: {problem:?}", problem = problem.message);
            }
        }
    });
    Ok(())
}

/// One notification stands for all that have come together.
fn show_on_desktop(messages: &[Message]) {
    let Some(message) = messages.iter().max_by_key(|it| it.expects_reply) else {
        return;
    };
    let Heading { kind, sender, .. } = Heading::of(message);
    let mut summary = format!("{kind} from {sender}");
    if messages.len() > 1 {
        summary += &format!(", and {} more", messages.len() - 1);
    }
    let mut body = printable(&message.text.chars().take(BODY_CHARS).collect::<String>());
    // Their notifications take markup.
    if cfg!(not(any(windows, target_os = "macos"))) {
        body = body
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
    }
    let mut notification = Notification::new();
    notification
        .appname("intercom")
        .summary(&summary)
        .body(&body);
    if let Err(problem) = notification.show() {
        tracing::warn!(
            "cannot tell the human of their mail: {problem}. Set notifyCommand in config.json"
        );
    }
}
