import { join, resolve } from "node:path";
import * as api from "../apis/chat-completions.mjs";
import { writeJson } from "../files.mjs";

export const opencode = {
  name: "opencode",
  api,
  clearCommand: "/new",
  quitCommand: "/exit",
  permissionPrompt: /Permission required/,

  prepare(home) {
    writeJson(join(home, ".config/opencode/opencode.json"), {
      $schema: "https://opencode.ai/config.json",
      autoupdate: false,
      model: "scripted/scripted",
      enabled_providers: ["scripted"],
      provider: {
        scripted: {
          npm: "@ai-sdk/openai-compatible",
          options: { baseURL: "{env:SCRIPTED_MODEL_URL}", apiKey: "scripted" },
          models: { scripted: { name: "Scripted" } },
        },
      },
      permission: { bash: { "touch *": "ask" } },
    });
    return { OPENCODE_DISABLE_MODELS_FETCH: "1", OPENCODE_DISABLE_LSP_DOWNLOAD: "1" };
  },
  env: (url) => ({ SCRIPTED_MODEL_URL: url }),
  resumeArgs: ({ id }) => ["--session", id],

  isReady: (screen) => /Build .*Scripted/.test(screen) && /ctrl\+p/.test(screen),
  isCleared: (screen) => /Ask anything/.test(screen),

  idInRequest: ({ headers }) => headers["x-parent-session-id"] ?? headers["x-session-affinity"],
  answerSideRequest(request) {
    if (api.tools(request.body).length > 0) return false;
    api.say(request, "Test");
    return true;
  },

  shell: (command) => ["bash", { command, description: "Run a command" }],
  guardedShell: (command) => opencode.shell(command),
  write: (path, content, project) => ["write", { filePath: resolve(project, path), content }],
  replace: (filePath, oldString, newString) => ["edit", { filePath, oldString, newString }],
};
