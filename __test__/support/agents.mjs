import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, vi } from "vitest";
import { gate, listed, output, startProgram } from "./cli.mjs";
import { startModels } from "./model.mjs";
import { numbered } from "./records.mjs";

const OFFLINE = { ATOMIC_OFFLINE: "1", ATOMIC_TELEMETRY: "0", PI_OFFLINE: "1", PI_TELEMETRY: "0" };
const MODELS = numbered(8, "model-");

/** Readies a real Atomic or pi in the sandbox, with these arguments for `intercom setup` if any. Returns the functions that start its agents. */
export async function prepareHost(sandbox, { command, flags = [], setup }) {
  const models = await startModels(sandbox);
  // Under the NODE_ENV that vitest sets, Atomic only pretends to run a subagent.
  Object.assign(sandbox.env, OFFLINE, { PI_CODING_AGENT_DIR: sandbox.agentDir, NODE_ENV: "production" });
  if (setup) await output(sandbox, ["setup", ...setup]);
  else mkdirSync(sandbox.agentDir, { recursive: true });
  const provider = { baseUrl: models.url, api: "openai-completions", apiKey: "unused" };
  const providers = { test: { ...provider, models: MODELS.map((id) => ({ id })) } };
  writeFileSync(join(sandbox.agentDir, "models.json"), JSON.stringify({ providers }));
  const unused = [...MODELS];

  function start(name, mode, options) {
    const model = unused.shift();
    const args = [...flags, "--offline", "--provider", "test", "--model", model, "--name", name, ...mode];
    const child = startProgram(sandbox, command, args, options);
    const order = (fields) => child.stdin.write(`${JSON.stringify(fields)}\n`);
    const nextCall = () => models.next(model);
    return {
      child,
      order,
      nextCall,
      calls: models.calls(model),
      kill: () => child.kill("SIGKILL") && child.exited,
      prompt(message = "work") {
        order({ type: "prompt", message, streamingBehavior: "followUp" });
        return nextCall();
      },
      /** Has the model run a tool that lasts until the result is called. That resolves with the next model call. */
      async runTool(call) {
        const { command, open } = gate(sandbox, `gate-${model}`);
        call.use("bash", { command });
        await awaitSession(name, { status: expect.stringContaining("tool:bash") });
        return () => {
          open();
          return nextCall();
        };
      },
    };
  }

  function awaitSession(name, fields = {}) {
    const check = async () =>
      expect(await listed(sandbox)).toContainEqual(expect.objectContaining({ name, ...fields }));
    return vi.waitFor(check, { interval: 100, timeout: 120_000 });
  }

  return {
    awaitSession,
    /** An agent with a UI, once it is on the line. It has had no prompt. */
    async open(name) {
      const agent = start(name, ["--mode", "rpc"], { input: null });
      await awaitSession(name, { pid: agent.child.pid });
      return agent;
    },
    /** An agent with a UI, which may join only when its model first uses the tool. */
    launch: (name) => start(name, ["--mode", "rpc"], { input: null }),
    /** An agent without a UI, which exits after this prompt. */
    print: (name, prompt) => start(name, ["-p", prompt]),
  };
}

/** A function that has the model call one tool after another, and gives each result. Its `say` ends the turn. */
export function converse(agent, first) {
  let call = first;
  async function use(tool, args) {
    call.use(tool, args);
    call = await agent.nextCall();
    return call.news;
  }
  return Object.assign(use, { say: () => call.say() });
}
