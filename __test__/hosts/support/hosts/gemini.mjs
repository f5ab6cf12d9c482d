import { join, resolve } from "node:path";
import * as api from "../apis/gemini.mjs";
import { readJson, writeJson } from "../files.mjs";
import { sendJson } from "../models.mjs";

const idOnScreen = (screen) =>
  screen
    .split("\n")
    .at(-1)
    .match(/\b[0-9a-f]{8}\b/)?.[0];

export const gemini = {
  name: "gemini",
  api,
  process: /^\S*node .*\/gemini(\.js)?( |$)/,
  clearCommand: "/clear",
  quitCommand: "/quit",
  permissionPrompt: /Allow execution of/,

  prepare(home) {
    writeJson(join(home, ".gemini/settings.json"), {
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
      security: { auth: { selectedType: "gemini-api-key" } },
      privacy: { usageStatisticsEnabled: false },
      model: { name: "gemini-2.5-pro" },
      tools: { allowed: ["run_shell_command(sleep)", "run_shell_command(echo)", "write_file"] },
      ui: { footer: { items: ["session-id"] } },
    });
    return { GEMINI_API_KEY: "scripted" };
  },
  trust(home, dir) {
    const path = join(home, ".gemini/trustedFolders.json");
    writeJson(path, { ...readJson(path), [dir]: "TRUST_FOLDER" });
  },
  env: (url) => ({ GOOGLE_GEMINI_BASE_URL: url }),
  resumeArgs: ({ id }) => ["--resume", id],

  idOnScreen,
  isReady: (screen) => /Type your message/.test(screen) && idOnScreen(screen),

  answerSideRequest(request) {
    if (request.path.includes(":countTokens")) sendJson(request.response, { totalTokens: 1 });
    else if (api.tools(request.body).length === 0) api.say(request, "{}");
    else return false;
    return true;
  },

  shell: (command) => ["run_shell_command", { command }],
  guardedShell: (command) => ["run_shell_command", { command }],
  write: (path, content, project) => ["write_file", { file_path: resolve(project, path), content }],
};
