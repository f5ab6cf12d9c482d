import { appendFileSync, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import * as api from "../apis/openai-responses.mjs";
import { readJson, writeText } from "../files.mjs";

const configPath = (home) => join(home, ".codex/config.toml");

// All terminals share one daemon, and so one model address. The status line says which thread is whose.
const config = (url) => `model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
approval_policy = "on-request"
sandbox_mode = "workspace-write"

[model_providers.scripted]
name = "Scripted"
base_url = "${url}/v1"
wire_api = "responses"
experimental_bearer_token = "test"

[analytics]
enabled = false

[features]
daemon_updates = false

[tui]
animations = false
status_line = ["session-id"]
`;

const idOnScreen = (screen) =>
  screen
    .split("\n")
    .slice(-3)
    .join("\n")
    .match(/^\s*([0-9a-f-]{36})\b/m)?.[1];

export const codex = {
  name: "codex",
  api,
  process: /^\S*\/vendor\/\S*\/codex(?! app-server)( |$)/,
  clearCommand: "/new",
  quitCommand: "/quit",
  permissionPrompt: /Would you like to run/,

  prepare(home, url) {
    writeText(configPath(home), config(url));
  },
  trust(home, dir) {
    appendFileSync(configPath(home), `\n[projects.${JSON.stringify(dir)}]\ntrust_level = "trusted"\n`);
  },
  daemons(home) {
    const dir = join(home, ".codex/app-server-daemon");
    const names = existsSync(dir) ? readdirSync(dir).filter((name) => name.endsWith(".pid")) : [];
    return names.map((name) => readJson(join(dir, name)).pid);
  },
  resumeArgs: ({ id }) => ["resume", id],

  idOnScreen,
  isReady: idOnScreen,
  answerQuestion(screen) {
    const choice = screen.match(/(\d)\. Trust all/);
    return choice && [choice[1], "Enter"];
  },

  ownerOf: ({ headers }) => headers["session-id"],
  answerSideRequest(request) {
    if (api.tools(request.body).length > 0 && !request.body.text?.format) return false;
    api.say(request, JSON.stringify({ title: "Test" }));
    return true;
  },

  shell: (cmd) => ["exec_command", { cmd, yield_time_ms: 30_000 }],
  guardedShell: (cmd) => ["exec_command", { cmd, sandbox_permissions: "require_escalated", justification: "May I?" }],
  write: (path, text) => ["apply_patch", patch(path, text)],
};

function patch(path, text) {
  const lines = text.replace(/\n$/, "").split("\n");
  return ["*** Begin Patch", `*** Add File: ${path}`, ...lines.map((line) => `+${line}`), "*** End Patch"].join("\n");
}
