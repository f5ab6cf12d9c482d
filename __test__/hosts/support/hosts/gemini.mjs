import { readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import * as api from "../apis/gemini.mjs";
import { readJson, readText, writeJson, writeText } from "../files.mjs";
import { sendJson } from "../models.mjs";

const POLICY = `[[rule]]
toolName = "run_shell_command"
commandPrefix = ["sleep", "echo"]
decision = "allow"
priority = 100

[[rule]]
toolName = ["write_file", "replace"]
decision = "allow"
priority = 100
`;

const idOnScreen = (screen) =>
  screen
    .split("\n")
    .at(-1)
    .match(/\b[0-9a-f]{8}\b/)?.[0];

/** The screen has only the start of an id. */
function fullId(home, start) {
  const dir = join(home, ".gemini/tmp");
  const record = readdirSync(dir, { recursive: true }).find((path) => path.endsWith(`-${start}.jsonl`));
  if (!record) throw new Error(`Gemini has no record of the session ${start}`);
  return JSON.parse(readText(join(dir, record)).split("\n")[0]).sessionId;
}

export const gemini = {
  name: "gemini",
  api,
  process: /^\S*node .*\/gemini(\.js)?( |$)/,
  clearCommand: "/clear",
  quitCommand: "/quit",
  permissionPrompt: /Allow execution of/,

  prepare(home) {
    writeJson(join(home, ".gemini/settings.json"), {
      // The clean-up at each start deletes the record of an open session that has had no prompt, which then cannot resume.
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false, sessionRetention: { enabled: false } },
      security: { auth: { selectedType: "gemini-api-key" } },
      privacy: { usageStatisticsEnabled: false },
      model: { name: "gemini-2.5-pro" },
      ui: { footer: { items: ["session-id"] } },
    });
    writeText(join(home, ".gemini/policies/user.toml"), POLICY);
    return { GEMINI_API_KEY: "scripted" };
  },
  trust(home, dir) {
    const path = join(home, ".gemini/trustedFolders.json");
    writeJson(path, { ...readJson(path), [dir]: "TRUST_FOLDER" });
  },
  env: (url) => ({ GOOGLE_GEMINI_BASE_URL: url }),
  resumeArgs: ({ id }, home) => ["--resume", fullId(home, id)],

  currentId: idOnScreen,
  isReady: (screen) => /Type your message/.test(screen) && idOnScreen(screen),
  // The input box comes up some seconds before the conversation, and a prompt sent in between goes without it.
  history: /^(✦| > (?!\s*Type your message))/m,
  holdsDraft: (screen) => /^ > (?!\s*Type your message)/m.test(screen.split("Shift+Tab to accept edits")[1] ?? ""),

  answerSideRequest(request) {
    if (request.path.includes(":countTokens")) sendJson(request.response, { totalTokens: 1 });
    else if (api.tools(request.body).length === 0) api.say(request, "{}");
    else return false;
    return true;
  },

  shell: (command) => ["run_shell_command", { command }],
  guardedShell: (command) => ["run_shell_command", { command }],
  write: (path, content, project) => ["write_file", { file_path: resolve(project, path), content }],
  replace: (path, old_string, new_string) => [
    "replace",
    { file_path: path, instruction: "Replace it", old_string, new_string },
  ],
};
