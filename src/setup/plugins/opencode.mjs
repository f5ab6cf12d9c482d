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
  /** The agent and the model of its last turn. A turn that mail starts has the same: a plan must not turn into edits. */
  let mode;
  /** The server knows of a turn that it has started itself, unless the conversation is new to it. */
  let wakingText;
  let reported;
  /** The tool calls of this turn. One that the user interrupts can end after the turn, and its result is dropped. */
  const calls = new Set();
  /** Those whose results have mail in them, and are not yet in the conversation. */
  const callsWithMail = new Set();
  let lastHook = Promise.resolve();

  /** Resolves to the hook's answer, or to `{}`. */
  function runHook(event) {
    return new Promise((resolve) => {
      const env = { ...process.env, ...setup.variables };
      const options = { cwd: directory, env, maxBuffer: Infinity, signal: disposal.signal };
      const hook = execFile(setup.executable, setup.hookArgs, options, (error, answer) =>
        resolve(error || !answer ? {} : JSON.parse(answer)),
      );
      hook.stdin.on("error", () => {}).end(JSON.stringify(event));
    });
  }

  /** Hooks run one at a time, so that the server learns of events in their order. */
  function report(name, sessionID, tool, tool_input) {
    const agent_id = sessionID === current ? undefined : sessionID;
    const event = { hook_event_name: name, session_id: current, agent_id, tool_name: tool, tool_input, cwd: directory };
    lastHook = lastHook.then(() => runHook(event));
    return lastHook;
  }

  /** Before the first prompt, the conversation is the one that was resumed, or a new one. */
  async function openConversation() {
    if (current === undefined && (words.includes("-c") || words.includes("--continue"))) {
      const sessions = (await client.session.list()).data.filter((session) => !session.parentID);
      current = sessions.sort((a, b) => b.time.updated - a.time.updated)[0]?.id;
    }
    current ??= (await client.session.create()).data.id;
    const last = (await client.session.messages({ path: { id: current }, query: { limit: 1 } })).data?.at(-1)?.info;
    const model = last && (last.model ?? { providerID: last.providerID, modelID: last.modelID });
    return { agent: last?.agent, model };
  }

  async function wake(text) {
    mode ??= await openConversation();
    wakingText = text;
    const body = { ...mode, parts: [{ type: "text", text }] };
    await client.session.promptAsync({ path: { id: current }, body, throwOnError: true });
    // The call to the model comes first.
    await sleep(200);
    await client.tui.publish({ body: { type: "tui.session.select", properties: { sessionID: current } } });
  }

  /** The hook ends at once while the server is not there. */
  async function waitForMail() {
    for (let pause = 100; !disposal.signal.aborted; pause = Math.min(pause + 20, 5000)) {
      const hint = (await runHook({ hook_event_name: "Wait" })).hookSpecificOutput?.additionalContext;
      if (hint) await wake(hint).catch(() => report("Idle", current));
      else await sleep(pause, undefined, { ref: false });
    }
  }

  report("SessionStart", current);
  if (!words.includes("run")) waitForMail();

  return {
    config: async (config) => {
      const server = { type: "local", command: [setup.executable, ...setup.serverArgs], timeout: setup.timeout };
      const environment = { ...setup.variables, ...config.mcp?.intercom?.environment };
      config.mcp = { ...config.mcp, intercom: { ...server, ...config.mcp?.intercom, environment } };
    },
    "chat.message": async ({ sessionID, agent, model, variant }, { message, parts }) => {
      if (subagents.has(sessionID)) return;
      if (sessionID !== current && (await client.session.get({ path: { id: sessionID } })).data?.parentID) {
        subagents.add(sessionID);
        return;
      }
      current = sessionID;
      mode = { agent, model, variant };
      if (wakingText && parts[0]?.text === wakingText && sessionID === reported) return;
      reported = sessionID;
      const text = (await report("UserPromptSubmit", sessionID)).hookSpecificOutput?.additionalContext;
      if (!text || parts.length === 0 || parts[0].text === text) return;
      parts.push({ id: `${parts.at(-1).id}0`, sessionID, messageID: message.id, type: "text", text, synthetic: true });
    },
    "tool.execute.before": async ({ tool, sessionID, callID }, { args } = {}) => {
      calls.add(callID);
      const { decision, reason } = await report("PreToolUse", sessionID, tool, args);
      if (decision === "block") throw new Error(reason);
    },
    "tool.execute.after": async ({ tool, sessionID, callID }, result) => {
      if (!calls.has(callID)) return;
      const mail = (await report("PostToolUse", sessionID, tool)).hookSpecificOutput?.additionalContext;
      if (!mail || !calls.has(callID)) return;
      callsWithMail.add(callID);
      if (Array.isArray(result.content)) result.content.push({ type: "text", text: mail });
      else result.output += `\n\n${mail}`;
    },
    event: async ({ event }) => {
      if (event.type === "session.deleted" && event.properties.info.id === current) {
        current = undefined;
        mode = undefined;
      }
      if (event.type === "session.idle" && event.properties.sessionID === current) {
        calls.clear();
        callsWithMail.clear();
      }
      const part = event.type === "message.part.updated" ? event.properties.part : undefined;
      if (part?.state?.status === "completed" && callsWithMail.delete(part.callID) && callsWithMail.size === 0) {
        report("ResultsKept", current);
      }
      const names = { "permission.asked": "PermissionRequest", "permission.replied": "PermissionAnswer" };
      const name = event.type === "session.idle" ? "Idle" : names[event.type];
      if (name) report(name, event.properties.sessionID);
    },
    dispose: async () => disposal.abort(),
  };
};
