import { join, resolve } from "node:path";
import * as api from "../apis/anthropic-messages.mjs";
import { readJson, readText, writeJson } from "../files.mjs";
import { sendJson } from "../models.mjs";

const API_KEY = "scripted";
const statePath = (home) => join(home, ".claude.json");

export const claude = {
  name: "claude",
  api,
  clearCommand: "/clear",
  quitCommand: "/exit",
  permissionPrompt: /Do you want to proceed/,

  prepare(home) {
    writeJson(statePath(home), {
      hasCompletedOnboarding: true,
      hasSeenAutoDefaultNudge: true,
      theme: "dark",
      customApiKeyResponses: { approved: [API_KEY], rejected: [] },
      projects: {},
    });
    writeJson(join(home, ".claude/settings.json"), {
      permissions: { defaultMode: "default", allow: ["Bash(sleep:*)", "Bash(echo:*)", "Write", "Edit"] },
    });
    return { ANTHROPIC_API_KEY: API_KEY, DISABLE_AUTOUPDATER: "1", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" };
  },
  trust(home, dir) {
    const state = readJson(statePath(home));
    state.projects[dir] = { hasTrustDialogAccepted: true, hasCompletedProjectOnboarding: true };
    writeJson(statePath(home), state);
  },
  env: (url) => ({ ANTHROPIC_BASE_URL: url }),
  resumeArgs: ({ id }) => ["--resume", id],

  isReady: (screen) => /^─+.*\n❯/m.test(screen),
  currentId(_screen, home, pid) {
    // Claude Code may be half-way through writing the file.
    return readText(join(home, `.claude/sessions/${pid}.json`))?.match(/"sessionId":"([^"]+)"/)?.[1];
  },

  idInRequest: ({ headers }) => headers["x-claude-code-session-id"],
  answerSideRequest(request) {
    if (request.path.includes("/count_tokens")) sendJson(request.response, { input_tokens: 1 });
    else if (api.tools(request.body).length === 0) api.say(request, JSON.stringify({ title: "Test" }));
    else return false;
    return true;
  },

  shell: (command) => ["Bash", { command }],
  guardedShell: (command) => ["Bash", { command }],
  write: (path, content, project) => ["Write", { file_path: resolve(project, path), content }],
  replace: (path, old_string, new_string, project) => [
    "Edit",
    { file_path: resolve(project, path), old_string, new_string },
  ],
  // An MCP tool is deferred: a request names it in its text at most, and a model can call it all the same.
  intercom(tool, args, { body }) {
    const direct = `mcp__intercom__${tool}`;
    return [JSON.stringify(body).includes(direct) ? direct : `mcp__plugin_intercom_intercom__${tool}`, args];
  },
};
