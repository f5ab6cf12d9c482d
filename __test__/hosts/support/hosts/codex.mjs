import { appendFileSync, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import * as api from "../apis/openai-responses.mjs";
import { readJson, writeText } from "../files.mjs";

const ESCALATION = { sandbox_permissions: "require_escalated", justification: "May I?" };
const configPath = (home) => join(home, ".codex/config.toml");

// All terminals share one daemon, and so one model address. The status line says which thread is whose.
const config = (url) => `model = "gpt-6.1-sol"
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
  clearCommand: "/clear",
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

  currentId: idOnScreen,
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

  shell: (cmd) => script("exec_command", { cmd, yield_time_ms: 30_000 }, "result.output"),
  guardedShell: (cmd) => script("exec_command", { cmd, ...ESCALATION }, "result.output"),
  write: (path, text) => patch(`*** Add File: ${path}`, text.replace(/\n$/, "").replace(/^/gm, "+")),
  replace: (path, before, after) => patch(`*** Update File: ${path}`, "@@", `-${before}`, `+${after}`),
  intercom: (tool, args) =>
    script(`mcp__intercom__${tool}`, args, 'result.content.map((part) => part.text).join("\\n")'),
};

/** Codex's models reach every tool through JavaScript. They get `shown`, an expression over the tool's `result`. */
function script(tool, input, shown) {
  const call = `const result = await tools.${tool}(${JSON.stringify(input)});`;
  return ["functions.exec", ['// @exec: {"yield_time_ms": 300000}', call, `text(${shown});`].join("\n")];
}

function patch(...lines) {
  return script("apply_patch", ["*** Begin Patch", ...lines, "*** End Patch"].join("\n"), "result");
}
