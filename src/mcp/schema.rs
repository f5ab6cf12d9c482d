//! The tools as a model sees them. The schemas are flat, as some hosts take no references or type lists.

use std::time::Duration;

use rmcp::model::{Tool, ToolAnnotations};
use serde_json::{Value, json};

pub fn has_tool(name: &str) -> bool {
    tools(Duration::ZERO).iter().any(|tool| tool.name == name)
}

pub fn tools(max_wait: Duration) -> Vec<Tool> {
    let max_wait = max_wait.as_secs();
    let text = |description: &str| json!({"type": "string", "description": description});
    let to = text("A name or id from `list`, `*` for everyone, or `human` for the person");
    let said = text("What to say");
    let seconds = |default: u64| json!({"type": "number", "description": format!("How long to wait, up to {max_wait}; by default {default}")});
    let file = json!({"name": text("A file name or title"), "content": text("The text"), "language": text("For code")});
    let attachments = json!({"type": "array", "items": object(file, &["name", "content"])});
    let priority = json!({"type": "string", "enum": ["urgent", "normal", "fyi"], "description": "urgent interrupts; fyi wakes nobody"});
    let id = text("That message's id");
    vec![
        tool(
            "list",
            "List the agents that you can reach, with their status, directory and whom they wait for.",
            json!({"all": {"type": "boolean", "description": "Show every group, not only yours"}, "idle": text("First wait until this name is idle")}),
            &[],
        ),
        tool(
            "send",
            "Send a message without waiting for an answer. `held` means that the recipient is away and gets it when \
             it returns: do not send it again.",
            json!({
                "to": to, "text": said, "attachments": attachments, "priority": priority,
                "expiresInMs": {"type": "integer", "description": "Drop it if unread by then"},
                "replaces": text("The id of your unread message to withdraw"),
                "hold": {"type": "boolean", "description": "Hold it for a name that is not there yet"},
            }),
            &["to", "text"],
        ),
        tool(
            "ask",
            "Ask an agent and wait for its reply. If the status is `waiting`, the ask is still open: do not ask again, \
             but call `inbox` with its id as `replyTo`.",
            json!({"to": to, "text": said, "attachments": attachments, "waitSeconds": seconds(max_wait), "priority": priority}),
            &["to", "text"],
        ),
        tool(
            "reply",
            "Answer a message that you have received.",
            json!({"messageId": id, "text": said, "attachments": attachments}),
            &["messageId", "text"],
        ),
        tool(
            "inbox",
            "Get your unread messages, each once. It can wait for the next one, or for the reply to an ask.",
            json!({"waitSeconds": seconds(0), "replyTo": text("Get only the reply to the ask with this id")}),
            &[],
        ),
        tool(
            "join",
            "Move to another group, take another name, or join a pool. You can only reach agents in your group.",
            json!({"group": text("The group"), "name": text("A new name; mail for the old one stays behind"), "pool": text("Take jobs sent to this name when you are free; empty leaves")}),
            &[],
        ),
        tool(
            "status",
            "See whether a message is held, delivered, read, answered, withdrawn, expired or failed. Without an id, \
             list the unread ones.",
            json!({"messageId": id}),
            &[],
        ),
        tool(
            "cancel",
            "Take back a message of yours, unless it has been read.",
            json!({"messageId": id}),
            &["messageId"],
        ),
        tool(
            "claim",
            "Keep other agents from editing files until you release them. Without arguments, list all claims.",
            json!({"paths": {"type": "array", "items": text("A file, directory or glob")}, "reason": {"type": "string"}, "waitSeconds": seconds(0), "release": text("End your claim with this id, or `all`")}),
            &[],
        ),
    ]
}

fn tool(
    name: &'static str,
    description: &'static str,
    properties: Value,
    required: &[&str],
) -> Tool {
    let hints = ToolAnnotations::new()
        .read_only(name == "list" || name == "status")
        .destructive(false)
        .open_world(false);
    Tool::new(
        name,
        description,
        rmcp::model::object(object(properties, required)),
    )
    .annotate(hints)
}

fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}
