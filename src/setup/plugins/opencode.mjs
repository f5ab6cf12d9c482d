// $MARK. `intercom setup --undo` removes it.
// opencode has no command hooks, so this runs `intercom hook` on its events, as other hosts do.
import { execFile, execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const setup = $SETUP;

/** The words of the user's command. A plugin runs in a worker, whose own arguments are others. */
function commandLine() {
  if (process.platform === "linux") return readFileSync("/proc/self/cmdline", "utf8").split(/[\0=]/);
  if (process.platform === "win32") return [];
  return execFileSync("ps", ["-o", "args=", "-p", `${process.pid}`], { encoding: "utf8" }).split(/[\s=]/);
}

export const Intercom = async ({ client, directory }) => {
  if (!existsSync(setup.executable)) return {};
  const words = commandLine();
  const disposal = new AbortController();
  const subagents = new Set();
  /** The conversation that the user is in, as far as opencode has said. Only that one gets mail. */
  let current = words.find((_, index) => ["-s", "--session"].includes(words[index - 1]));
  let lastHook = Promise.resolve();

  /** Resolves to the hook's answer, or to `{}`. */
  function runHook(event) {
    return new Promise((resolve) => {
      const options = { cwd: directory, maxBuffer: Infinity, signal: disposal.signal };
      const hook = execFile(setup.executable, setup.hookArgs, options, (error, answer) =>
        resolve(error || !answer ? {} : JSON.parse(answer)),
      );
      hook.stdin.on("error", () => {}).end(JSON.stringify(event));
    });
  }

  /** Hooks run one at a time, so that the server learns of events in their order. */
  function report(name, sessionID, tool) {
    const agent_id = sessionID === current ? undefined : sessionID;
    const event = { hook_event_name: name, session_id: current, agent_id, tool_name: tool };
    lastHook = lastHook.then(() => runHook(event));
    return lastHook;
  }

  /** Before the first prompt, that is the one that `--continue` has opened, or a new one. */
  async function conversation() {
    if (current === undefined && (words.includes("-c") || words.includes("--continue"))) {
      const sessions = (await client.session.list()).data.filter((session) => !session.parentID);
      current = sessions.sort((a, b) => b.time.updated - a.time.updated)[0]?.id;
    }
    const found = current && (await client.session.get({ path: { id: current } })).data;
    return (found || (await client.session.create()).data).id;
  }

  /** The turn has the agent and the model of the one before it: a plan must not turn into edits. */
  async function wake(text) {
    const id = await conversation();
    const last = (await client.session.messages({ path: { id }, query: { limit: 1 } })).data?.at(-1)?.info;
    const model = last && (last.model ?? { providerID: last.providerID, modelID: last.modelID });
    const parts = [{ type: "text", text }];
    await client.session.promptAsync({ path: { id }, body: { agent: last?.agent, model, parts } });
    await client.tui.publish({ body: { type: "tui.session.select", properties: { sessionID: id } } });
  }

  /** The hook ends at once while the server is not there. */
  async function waitForMail() {
    for (let pause = 100; !disposal.signal.aborted; pause = Math.min(pause + 20, 5000)) {
      const hint = (await runHook({ hook_event_name: "Wait" })).hookSpecificOutput?.additionalContext;
      if (hint) await wake(hint).catch(() => {});
      else await sleep(pause, undefined, { ref: false });
    }
  }

  report("SessionStart", current);
  if (!words.includes("run")) waitForMail();

  return {
    config: async (config) => {
      const server = { type: "local", command: [setup.executable, ...setup.serverArgs], timeout: setup.timeout };
      config.mcp = { ...config.mcp, intercom: { ...server, ...config.mcp?.intercom } };
    },
    "chat.message": async ({ sessionID }) => {
      if (subagents.has(sessionID)) return;
      if (sessionID !== current && (await client.session.get({ path: { id: sessionID } })).data?.parentID) {
        subagents.add(sessionID);
        return;
      }
      current = sessionID;
      report("UserPromptSubmit", sessionID);
    },
    "tool.execute.before": async ({ tool, sessionID }) => {
      const { decision, reason } = await report("PreToolUse", sessionID, tool);
      if (decision === "block") throw new Error(reason);
    },
    "tool.execute.after": async ({ tool, sessionID }, result) => {
      const mail = (await report("PostToolUse", sessionID, tool)).hookSpecificOutput?.additionalContext;
      if (!mail) return;
      if (Array.isArray(result.content)) result.content.push({ type: "text", text: mail });
      else result.output += `\n\n${mail}`;
    },
    event: async ({ event }) => {
      const names = { "permission.asked": "PermissionRequest", "permission.replied": "PermissionAnswer" };
      const name = event.type === "session.idle" ? "Idle" : names[event.type];
      if (name) report(name, event.properties.sessionID);
    },
    dispose: async () => disposal.abort(),
  };
};
