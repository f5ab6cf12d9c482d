import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect } from "vitest";
import { eventually } from "./assertions.mjs";
import { jsonLines } from "./cli.mjs";
import { startServer } from "./mcp.mjs";
import { EXECUTABLE, fixturePath } from "./sandbox.mjs";

/** A session of a stand-in host: an MCP client, whose `hook(name, fields)` runs a hook and gives its answer, if any. */
export async function startHost(sandbox, { server, hook, project = "shop", id = randomUUID(), env, clientName }) {
  const cwd = join(sandbox.home, project);
  mkdirSync(cwd, { recursive: true });
  const control = join(sandbox.home, `${randomUUID().slice(0, 8)}.sock`);
  const session = await startServer(sandbox, [fixturePath("hook-host.mjs")], {
    command: process.execPath,
    cwd,
    clientName,
    env: { ...sandbox.env, ...env, HOST_SERVER: JSON.stringify([EXECUTABLE, ...server]), HOST_CONTROL: control },
  });
  session.id = id;
  session.hook = async (name, fields) => {
    const event = { hook_event_name: name, session_id: session.id, cwd, ...fields };
    const socket = connect(control).end(JSON.stringify({ args: hook, event }));
    const { stdout, ...end } = JSON.parse(await text(socket));
    expect(end).toEqual({ code: 0, stderr: "" });
    return jsonLines(stdout)[0];
  };
  /** What a hook's answer tells the model. */
  session.hears = async (name, fields) => {
    const answer = await session.hook(name, fields);
    return answer?.reason ?? answer?.hookSpecificOutput.additionalContext;
  };
  session.name = async () => (await session.call("list")).self.name;
  return session;
}

/** A session as the plugin of `intercom setup` runs it, once it has opened. */
export async function openSession(sandbox, host, options) {
  const session = await startHost(sandbox, { server: ["mcp", "--host", host], hook: ["hook", host], ...options });
  await session.hook("SessionStart");
  return session;
}

/** Claude Code's inbox socket. `next` gives the next text that was written to it. */
export async function startInboxSocket(sandbox) {
  const path = join(sandbox.home, "inbox.sock");
  const texts = [];
  const server = createServer(async (socket) => {
    const [auth, { message }] = jsonLines(await text(socket));
    if (auth.token === "secret") texts.push(message.content);
  });
  sandbox.defer(() => server.close());
  await once(server.listen(path), "listening");
  return {
    texts,
    env: { CLAUDE_CODE_MESSAGING_SOCKET: path, CLAUDE_CODE_MESSAGING_TOKEN: "secret" },
    next: () => eventually(() => expect(texts).not.toEqual([])).then(() => texts.shift()),
  };
}
